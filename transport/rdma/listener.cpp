#include "transport/rdma/listener.hpp"

#include <vector>

#include "rds/base/allocation.hpp"
#include "transport/rdma/connect_data.hpp"
#include "transport/rdma/link.hpp"
#include "transport/rdma/shortage.hpp"
#include "transport/rdma/transport.hpp"

namespace librds::rdma {
namespace {

constexpr std::chrono::milliseconds kListenPause{250};
// One move of an address raises several events, so the check of its port waits this long.
constexpr std::chrono::milliseconds kSettlingTime{20};
// An unanswered disconnect holds its id for over a minute, and a peer could cause any number.
constexpr std::size_t kMostDisconnecting = 256;
// Regions may overlap, so the nearest one need not be the one that holds a piece.
constexpr int kRegionsTried = 8;

}  // namespace

// When the device goes, a region keeps its key, but the key reaches no memory from then on.
class RdmaListener::Region final : public Registration {
 public:
  Region(RdmaListener& listener, std::unique_ptr<MemoryRegion> memory, const std::byte* start)
      : listener_(listener), start_(start), key_(memory->remote_key()), memory_(std::move(memory)) {
    listener_.regions_.emplace(key_, this);
  }
  ~Region() override {
    listener_.regions_.erase(key_);
    listener_.keys_by_start_.erase({start_, key_});
  }

  std::uint32_t key() const override { return key_; }
  const MemoryRegion* memory() const { return memory_.get(); }
  void revoke() { memory_.reset(); }

 private:
  RdmaListener& listener_;
  const std::byte* start_;
  std::uint32_t key_;
  std::unique_ptr<MemoryRegion> memory_;
};

RdmaListener::RdmaListener(RdmaTransport& transport, Node& node)
    : transport_(transport),
      node_(node),
      listen_timer_(node.context().timers(), [this] { id_ ? check_port() : listen_again(); }) {}

RdmaListener::~RdmaListener() { attempts_.clear_and_dispose(std::default_delete<Attempt>()); }

Status RdmaListener::start() {
  const auto port = transport_.fabric().find_port(node_.address());
  if (!port.ok()) return port.status();
  auto adapter = transport_.open_adapter(node_.address(), port->device);
  if (!adapter.ok()) return adapter.status();
  auto id = transport_.fabric().create_id();
  if (!id.ok()) return id.status();
  const Endpoint local{node_.address(), service_port(node_.address())};
  if (Status status = (*id)->listen(local); !status.ok()) {
    if (status.code() != EADDRINUSE) return status;
    return {EADDRINUSE,
            concat("RDMA port ", local.port, " of ", local.address,
                   " is taken, by the kernel's rds_rdma module or by another RDS stack; unload the "
                   "module (modprobe -r rds_rdma), or set RDS_TRANSPORT=tcp")};
  }
  if (*adapter != adapter_) release_adapter();
  adapter_ = std::move(*adapter);
  port_ = *port;
  id_ = std::move(*id);
  id_->target = this;
  status_ = {};
  return {};
}

void RdmaListener::listen_again() {
  const Status status = or_no_memory([&] { return start(); });
  if (status.ok()) {
    node_.context().log().info(node_.address(), " is listening on ", adapter_->device().name());
    for (const auto& [key, connection] : node_.connections()) {
      if (key.transport == TransportKind::kRdma) connection->connect_soon();
    }
    return;
  }
  // Until the device is back, its loss remains the best explanation.
  if (status.code() != EADDRNOTAVAIL) status_ = status;
  listen_timer_.start(kListenPause);
}

void RdmaListener::handle_address_change(const std::optional<Address>& removed) {
  if (!id_) return;
  if (removed == node_.address()) return stop_listening("the address has left its interface");
  if (!listen_timer_.running()) listen_timer_.start(kSettlingTime);
}

void RdmaListener::check_port() {
  const auto port = or_no_memory([&] { return transport_.fabric().find_port(node_.address()); });
  if (!port.ok() && port.status().code() != EADDRNOTAVAIL) return listen_timer_.start(kListenPause);
  if (!port.ok() || *port != port_) stop_listening("the address has moved to another port");
}

void RdmaListener::stop_listening(std::string_view reason) {
  status_ = {ENETDOWN, reason};
  id_.reset();
  for (Attempt& attempt : attempts_) {
    attempt.drop(reason);
    attempt.close();
  }
  listen_timer_.start(kListenPause);
}

void RdmaListener::handle_device_lost(std::string_view reason) {
  stop_listening(reason);
  release_adapter();
}

void RdmaListener::release_adapter() {
  for (const auto& [key, region] : regions_) region->revoke();
  adapter_.reset();
}

std::unique_ptr<Link> RdmaListener::make_link(Connection& connection) {
  return std::make_unique<RdmaLink>(*this, connection);
}

Result<std::unique_ptr<Registration>> RdmaListener::register_memory(MutableBytes memory,
                                                                    std::uint32_t offset) {
  if (!adapter_) return Status(ENODEV, status_.text());
  // A device that has come back can repeat a key that the program still holds from before.
  std::vector<std::unique_ptr<MemoryRegion>> repeats;
  while (true) {
    auto region = adapter_->device().register_memory(memory, MemoryRegion::Access::kRemote, offset);
    if (!region.ok()) return region.status();
    if (!regions_.contains((*region)->remote_key())) {
      auto made = std::make_unique<Region>(*this, std::move(*region), memory.data());
      if (node_.context().settings().ib_reuse_keys)
        keys_by_start_.emplace(memory.data(), made->key());
      return {std::move(made)};
    }
    repeats.push_back(std::move(*region));
  }
}

std::optional<LocalKey> RdmaListener::find_local_key(MutableBytes memory) const {
  auto next = keys_by_start_.upper_bound({memory.data(), UINT32_MAX});
  for (int tried = 0; tried < kRegionsTried && next != keys_by_start_.begin(); ++tried) {
    const std::uint32_t key = (--next)->second;
    const MemoryRegion* region = regions_.at(key)->memory();
    if (region == nullptr) continue;
    const LocalKey local = region->local_key();
    // A freed region is kept a little longer, while the program may have mapped other pages there.
    const std::uint64_t address = reinterpret_cast<std::uintptr_t>(memory.data()) - local.origin;
    if (node_.regions().find(key, address, memory.size())) return local;
  }
  return std::nullopt;
}

Attempt* RdmaListener::add_attempt(RdmaLink& link) {
  if (!try_allocating([&] { attempts_.push_back(*new Attempt(*this, link)); })) return nullptr;
  return &attempts_.back();
}

void RdmaListener::remove_attempt(Attempt& attempt) { delete &attempt; }

void RdmaListener::handle_disconnecting(Attempt& attempt) {
  if (disconnecting_.size() == kMostDisconnecting) disconnecting_.front().close();
  disconnecting_.push_back(attempt);
}

}  // namespace librds::rdma
