// The fabric on rdma-core: finding devices, noticing their removal, and reading events.
#include <dirent.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "rds/base/allocation.hpp"
#include "rds/engine/transports.hpp"
#include "transport/rdma/connect_data.hpp"
#include "transport/rdma/system_id.hpp"
#include "transport/rdma/system_verbs.hpp"
#include "transport/rdma/transport.hpp"

namespace librds::rdma {
namespace {

constexpr std::chrono::seconds kPresenceInterval{2};

bool is_loopback(const Address& address) {
  if (address.is_ipv4()) return ntohl(address.ipv4().s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  return address == Address::from(in6addr_loopback);
}

// Asked before libibverbs is, which on its first call loads drivers and may write to stderr.
bool machine_has_devices() {
  DIR* folder = ::opendir("/sys/class/infiniband_verbs");
  if (folder == nullptr) return false;
  const dirent* entry = ::readdir(folder);
  while (entry != nullptr && !std::string_view(entry->d_name).starts_with("uverbs")) {
    entry = ::readdir(folder);
  }
  const bool found = entry != nullptr;
  ::closedir(folder);
  return found;
}

Status not_on_a_device(const Address& address, std::string_view cause) {
  return {EADDRNOTAVAIL,
          concat(address, " is not on an RDMA device: ", cause, ", or set RDS_TRANSPORT=tcp")};
}

bool is_shortage(int code) { return code == EMFILE || code == ENFILE || code == ENOMEM; }

Event::Kind kind_of(rdma_cm_event_type type) {
  switch (type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED: return Event::Kind::kAddressResolved;
    case RDMA_CM_EVENT_ADDR_ERROR: return Event::Kind::kAddressError;
    case RDMA_CM_EVENT_ROUTE_RESOLVED: return Event::Kind::kRouteResolved;
    case RDMA_CM_EVENT_ROUTE_ERROR: return Event::Kind::kRouteError;
    case RDMA_CM_EVENT_CONNECT_REQUEST: return Event::Kind::kConnectRequest;
    case RDMA_CM_EVENT_CONNECT_RESPONSE: return Event::Kind::kConnectResponse;
    case RDMA_CM_EVENT_ESTABLISHED: return Event::Kind::kEstablished;
    case RDMA_CM_EVENT_REJECTED: return Event::Kind::kRejected;
    case RDMA_CM_EVENT_CONNECT_ERROR: return Event::Kind::kConnectError;
    case RDMA_CM_EVENT_UNREACHABLE: return Event::Kind::kUnreachable;
    case RDMA_CM_EVENT_DISCONNECTED: return Event::Kind::kDisconnected;
    case RDMA_CM_EVENT_TIMEWAIT_EXIT: return Event::Kind::kTimewaitExit;
    case RDMA_CM_EVENT_ADDR_CHANGE: return Event::Kind::kAddressChange;
    case RDMA_CM_EVENT_DEVICE_REMOVAL: return Event::Kind::kDeviceRemoval;
    default: return Event::Kind::kOther;
  }
}

// Holds an id that is bound to the device. It hears of the device's removal, and it keeps alive
// the context that librdmacm has opened. A forked child keeps that context, which has none of our
// objects, because its copy of librdmacm goes on using the descriptors' numbers.
class AnchoredDevice final : public VerbsDevice, public ListHook<> {
 public:
  AnchoredDevice(Context& context, Reactor& reactor, std::unique_ptr<SystemId> anchor)
      : VerbsDevice(reactor),
        anchor_(std::move(anchor)),
        presence_timer_(context.timers(), [this] { check_presence(); }) {
    presence_timer_.start(kPresenceInterval);
  }

  ~AnchoredDevice() override {
    if (!removed_) return;
    // The removal of a software device waits until every context is closed, and librdmacm never
    // closes that of the machine's only device. It does close these numbers later, so they stay.
    const UniqueFd nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
    for (const int fd : {cm_context().cmd_fd, cm_context().async_fd}) {
      ::dup3(nothing.get(), fd, O_CLOEXEC);
    }
  }

  ibv_context& cm_context() const { return *anchor_->verbs(); }
  void handle_removal() { removed_ = true; }

 private:
  // If rdma_cm was loaded before ib_uverbs, no event tells of a removal until it has finished.
  void check_presence() {
    removed_ |= ::access(cm_context().device->dev_path, F_OK) != 0 && errno == ENOENT;
    if (removed_) return report_loss("was removed");
    presence_timer_.start(kPresenceInterval);
  }

  std::unique_ptr<SystemId> anchor_;
  bool removed_ = false;
  Timer presence_timer_;
};

class SystemFabric final : public Fabric {
 public:
  SystemFabric(Context& context, Reactor& reactor)
      : context_(context),
        reactor_(reactor),
        watch_(reactor, [this](std::uint32_t) { readable_ = true; }) {}

  Result<DeviceName> find_device(const Address& address) override {
    const auto id = bind_to_device(address);
    if (!id.ok()) return id.status();
    return (*id)->route().device;
  }

  Result<std::unique_ptr<Device>> open_device(const Address& address) override {
    auto id = bind_to_device(address);
    if (!id.ok()) return id.status();
    auto device = std::make_unique<AnchoredDevice>(context_, reactor_, std::move(*id));
    if (const Status status = device->open(*device->cm_context().device); !status.ok())
      return status;
    devices_.push_back(*device);
    return {std::move(device)};
  }

  Result<std::unique_ptr<CmId>> create_id() override {
    auto id = create_system_id();
    if (!id.ok()) return id.status();
    return {std::move(*id)};
  }

  bool has_events() const override {
    return readable_ || std::ranges::any_of(devices_, &AnchoredDevice::has_events);
  }

  bool next_event(Event& event) override {
    for (AnchoredDevice& device : devices_) {
      if (device.next_event(event)) return true;
    }
    readable_ = readable_ && rdma_get_cm_event(channel_.get(), &fetched_) == 0;
    if (readable_) translate(*fetched_, event);
    return readable_;
  }

  void acknowledge_event() override {
    if (fetched_ != nullptr) rdma_ack_cm_event(std::exchange(fetched_, nullptr));
  }

 private:
  Status open_channel() {
    Owned<rdma_event_channel, rdma_destroy_event_channel> channel(rdma_create_event_channel());
    if (!channel) return system_failure("cannot open /dev/infiniband/rdma_cm");
    Status status = make_nonblocking(channel->fd);
    if (status.ok()) status = watch_.start(channel->fd, EPOLLIN);
    if (!status.ok()) return status;
    mark_ = CloseOnFork(channel->fd);
    channel_ = std::move(channel);
    return {};
  }

  Result<std::unique_ptr<SystemId>> create_system_id() {
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) != 0) {
      return system_failure("cannot create an RDMA id");
    }
    return std::make_unique<SystemId>(SystemId::Native(id));
  }

  Result<std::unique_ptr<SystemId>> bind_to_device(const Address& address) {
    if (is_loopback(address)) {
      return not_on_a_device(address, "no loopback address is; bind one that `rdma link` shows");
    }
    if (!machine_has_devices()) {
      return not_on_a_device(address,
                             "this machine has none; load its driver and ib_uverbs, add a software "
                             "one (rdma link add rxe0 type rxe netdev eth0)");
    }
    if (Status status = channel_ ? Status() : open_channel(); !status.ok()) {
      if (is_shortage(status.code())) return status;
      return not_on_a_device(
          address, concat("none can be used (", status.text(),
                          "); load rdma_ucm, install ibverbs-providers and allow /dev/infiniband"));
    }
    auto id = create_system_id();
    if (!id.ok()) return id;
    Status status = (*id)->bind({address});
    if (is_shortage(status.code())) return status;
    if (!status.ok() || (*id)->verbs() == nullptr) {
      return not_on_a_device(address, "bind an address of an interface that `rdma link` shows");
    }
    if ((*id)->verbs()->device->transport_type != IBV_TRANSPORT_IB) {
      return not_on_a_device(address, "iWARP cannot carry RDS; use InfiniBand or RoCE");
    }
    return id;
  }

  void translate(const rdma_cm_event& from, Event& to) {
    to.kind = kind_of(from.event);
    to.status = from.status;
    if (to.kind == Event::Kind::kConnectRequest) {
      SystemId::Native request(from.id);
      if (!try_allocating([&] { to.request = std::make_unique<SystemId>(std::move(request)); })) {
        SystemId(std::move(request)).reject(encode(Refusal::kNotNow));
        to.kind = Event::Kind::kOther;
      }
      to.id = static_cast<SystemId*>(from.listen_id->context);
    } else {
      to.id = static_cast<SystemId*>(from.id->context);
    }
    if (const rdma_conn_param& connection = from.param.conn;
        to.kind != Event::Kind::kOther && connection.private_data != nullptr) {
      to.data_size = connection.private_data_len;
      std::memcpy(to.data.data(), connection.private_data, to.data_size);
    }
    if (to.kind != Event::Kind::kDeviceRemoval) return;
    for (AnchoredDevice& device : devices_) {
      if (&device.cm_context() != from.id->verbs) continue;
      device.handle_removal();
      to.device = &device;
    }
  }

  Context& context_;
  Reactor& reactor_;
  Owned<rdma_event_channel, rdma_destroy_event_channel> channel_;
  CloseOnFork mark_;
  Watch watch_;
  bool readable_ = false;
  rdma_cm_event* fetched_ = nullptr;
  List<AnchoredDevice> devices_;
};

}  // namespace
}  // namespace librds::rdma

namespace librds {

std::unique_ptr<Transport> make_rdma_transport(Context& context, Reactor& reactor) {
  auto transport = std::make_unique<rdma::RdmaTransport>(
      context, std::make_unique<rdma::SystemFabric>(context, reactor));
  reactor.add(*transport);
  return transport;
}

}  // namespace librds
