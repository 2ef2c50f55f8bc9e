// The fabric on rdma-core: finding devices, noticing their removal, and reading events.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "transport/rdma/address_events.hpp"
#include "transport/rdma/system_id.hpp"
#include "transport/rdma/system_verbs.hpp"
#include "transport/rdma/transport.hpp"
#include "transport/transports.hpp"

namespace librds::rdma {
namespace {

constexpr std::chrono::seconds kPresenceInterval{2};

bool is_loopback(const Address& address) {
  if (address.is_ipv4()) return ntohl(address.ipv4().s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  return address == Address::from(in6addr_loopback);
}

// This asks sysfs, because the first call of libibverbs loads drivers and may write to stderr.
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

// Unless the kernel copies pinned pages at a fork, the parent's next write cuts a page off from the
// device. libibverbs can keep such pages from the child instead, if it is told before its first
// use.
bool make_forks_safe() {
  // This function is looked up at run time, because it came only with rdma-core 35.
  const auto ask = reinterpret_cast<int (*)()>(::dlsym(RTLD_DEFAULT, "ibv_is_fork_initialized"));
  constexpr int kForkIsUnsafe = 0;
  return (ask != nullptr && ask() != kForkIsUnsafe) || ibv_fork_init() == 0;
}

Status not_on_a_device(const Address& address, std::string_view cause) {
  return {EADDRNOTAVAIL,
          concat(address, " is not on an RDMA device: ", cause, ", or set RDS_TRANSPORT=tcp")};
}

bool is_shortage(int code) { return code == EMFILE || code == ENFILE || code == ENOMEM; }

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
    // closes that of the machine's only device. So this closes the context's files. It puts
    // /dev/null at their numbers, because librdmacm may close those later.
    const UniqueFd nothing =
        open_descriptor([] { return ::open("/dev/null", O_RDWR | O_CLOEXEC); });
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
      : context_(context), reactor_(reactor), channel_(context, reactor), addresses_(reactor) {}

  Result<DevicePort> find_port(const Address& address) override {
    const auto id = bind_to_device(address);
    if (!id.ok()) return id.status();
    return DevicePort{(*id)->route().device, (*id)->port_number()};
  }

  Result<std::unique_ptr<Device>> open_device(const Address& address) override {
    auto id = bind_to_device(address);
    if (!id.ok()) return id.status();
    if (!make_forks_safe()) {
      context_.log().warning(
          "on this kernel a fork can damage RDMA traffic, and the program has used libibverbs too "
          "early for librds to prevent that; set RDMAV_FORK_SAFE=1 if the program forks");
    }
    auto device = std::make_unique<AnchoredDevice>(context_, reactor_, std::move(*id));
    if (const Status status = device->open(*device->cm_context().device); !status.ok())
      return status;
    devices_.push_back(*device);
    if (const Status status = addresses_.open(); !status.ok()) {
      context_.log().warning(status.text(), ", so one that moves may not be followed");
    }
    return {std::move(device)};
  }

  Result<std::unique_ptr<CmId>> create_id() override {
    auto id = create_system_id();
    if (!id.ok()) return id.status();
    return {std::move(*id)};
  }

  bool has_events() const override {
    return channel_.has_events() || addresses_.has_events() ||
           std::ranges::any_of(devices_, &AnchoredDevice::has_events);
  }

  bool next_event(Event& event) override {
    for (AnchoredDevice& device : devices_) {
      if (device.next_event(event)) return true;
    }
    if (addresses_.next_event(event)) return true;
    if (!channel_.next_event(event)) return false;
    if (event.kind != Event::Kind::kDeviceRemoval || event.id == nullptr) return true;
    for (AnchoredDevice& device : devices_) {
      if (&device.cm_context() != static_cast<SystemId*>(event.id)->verbs()) continue;
      device.handle_removal();
      event.device = &device;
    }
    return true;
  }

 private:
  Result<std::unique_ptr<SystemId>> create_system_id() {
    auto id = std::make_unique<SystemId>(channel_);
    if (const Status status = id->create(); !status.ok()) return status;
    return id;
  }

  Result<std::unique_ptr<SystemId>> bind_to_device(const Address& address) {
    if (is_loopback(address)) {
      return not_on_a_device(address, "no loopback address is; bind one that `rdma link` shows");
    }
    // Binding makes librdmacm open the device.
    const StandardNumbersReserved reserved;
    if (!machine_has_devices()) {
      return not_on_a_device(address,
                             "this machine has none; load its driver and ib_uverbs, add a software "
                             "one (rdma link add rxe0 type rxe netdev eth0)");
    }
    if (Status status = channel_.open(); !status.ok()) {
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

  Context& context_;
  Reactor& reactor_;
  CmChannel channel_;
  AddressEvents addresses_;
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
