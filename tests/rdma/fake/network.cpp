#include "tests/rdma/fake/network.hpp"

#include <algorithm>
#include <array>

#include "tests/rdma/fake/cm.hpp"
#include "tests/rdma/fake/verbs.hpp"
#include "tests/support/whose_code.hpp"

namespace librds::rdma::fake {

const char* name_of(Call call) {
  static constexpr std::array<const char*, kCalls> kNames{"find_port",
                                                          "open_device",
                                                          "create_id",
                                                          "listen",
                                                          "resolve_address",
                                                          "set_service_type",
                                                          "resolve_route",
                                                          "copy_route",
                                                          "prepare",
                                                          "connect",
                                                          "establish",
                                                          "accept",
                                                          "disconnect",
                                                          "register_memory",
                                                          "create_completion_queue",
                                                          "create_shared_queue",
                                                          "create_queue_pair",
                                                          "post_send",
                                                          "post_receive"};
  return kNames[static_cast<int>(call)];
}

class FakeFabric final : public Fabric {
 public:
  explicit FakeFabric(Host& host) : host_(host) {}

  Result<DevicePort> find_port(const Address& address) override {
    const test::TestCode test_code;
    if (Status status = host_.attempt(Call::kFindPort); !status.ok()) return status;
    if (address == host_.address() && host_.has_device())
      return DevicePort{kDeviceName, host_.port_};
    return Status(EADDRNOTAVAIL, concat(address, " is not on an RDMA device"));
  }

  Result<std::unique_ptr<Device>> open_device(const Address& /*address*/) override {
    const test::TestCode test_code;
    if (Status status = host_.attempt(Call::kOpenDevice); !status.ok()) return status;
    host_.removing_ = false;
    return {std::make_unique<FakeDevice>(host_)};
  }

  Result<std::unique_ptr<CmId>> create_id() override {
    const test::TestCode test_code;
    if (Status status = host_.attempt(Call::kCreateId); !status.ok()) return status;
    return {std::make_unique<FakeId>(host_)};
  }

  bool has_events() const override {
    return !host_.events_.empty() && host_.events_.begin()->first <= host_.network().now();
  }

  bool next_event(Event& event) override {
    const test::TestCode test_code;
    if (!has_events()) return false;
    event = std::move(host_.events_.extract(host_.events_.begin()).mapped());
    return true;
  }

 private:
  Host& host_;
};

Host::Host(Network& network, const Address& address) : network_(network), address_(address) {}

Host::~Host() = default;

std::unique_ptr<Fabric> Host::make_fabric() {
  const test::TestCode test_code;
  return std::make_unique<FakeFabric>(*this);
}

void Host::fail_next(Call call, int code, unsigned count, unsigned skip) {
  failures_[call] = {code, count, skip};
}

Status Host::attempt(Call call, const std::string& detail) {
  if (trace && call <= Call::kDisconnect) {
    trace(concat(name_of(call), detail.empty() ? "" : " ", detail));
  }
  int code =
      network_.chance(faults.call_failure_chance) ? (network_.chance(0.5) ? ENOMEM : EIO) : 0;
  Failure& failure = failures_[call];
  if (failure.skip > 0) {
    --failure.skip;
  } else if (failure.count > 0) {
    --failure.count;
    code = failure.code;
  }
  return code == 0 ? Status() : Status(code, concat(name_of(call), ": ", errno_text(code)));
}

void Host::break_queue_pairs() {
  for (const auto& [number, queue_pair] : queue_pairs_) queue_pair->break_down();
}

void Host::break_shared_queue(bool is_for_receives) {
  if (!queue_pairs_.empty()) queue_pairs_.begin()->second->break_shared_queue(is_for_receives);
}

bool Host::has_device() const { return wants_device_ && (!removing_ || devices_.empty()); }

void Host::remove_device() {
  if (!std::exchange(wants_device_, false) || std::exchange(removing_, true)) return;
  for (const auto& [serial, id] : ids_) id->handle_device_removal();
  for (const FakeDevice* device : devices_) {
    Time earliest;
    queue_event({.kind = Event::Kind::kDeviceRemoval, .device = device}, earliest);
  }
  for (const auto& [number, queue_pair] : queue_pairs_) queue_pair->stop();
}

void Host::move_address(std::uint8_t to_port, bool leaves_interface) {
  if (std::exchange(port_, to_port) != to_port || leaves_interface) {
    for (const auto& [number, queue_pair] : queue_pairs_) queue_pair->lose_peer();
  }
  if (leaves_interface) {
    for (const auto& [serial, id] : ids_) id->stop_hearing_requests();
  }
  Time earliest;
  queue_event({.kind = Event::Kind::kAddressChange,
               .removed = leaves_interface ? std::optional(address_) : std::nullopt},
              earliest);
}

std::vector<CmId*> Host::ids() const {
  std::vector<CmId*> all;
  all.reserve(ids_.size());
  for (const auto& [serial, id] : ids_) all.push_back(id);
  return all;
}

CmId* Host::listening_id() const {
  for (const auto& [serial, id] : ids_) {
    if (id->is_listening()) return id;
  }
  return nullptr;
}

void Host::inject(CmId& id, Event::Kind kind, int status, Bytes private_data) {
  static_cast<FakeId&>(id).raise(kind, status, private_data);
}

void Host::queue_event(Event event, Time& earliest) {
  earliest = network_.later(faults.event_delay, earliest);
  events_.emplace(earliest, std::move(event));
}

void Host::discard_events(const std::function<bool(const Event&)>& matches) {
  // Destroyed afterwards, because a request's id discards its own events as it goes.
  std::vector<Event> discarded;
  for (auto next = events_.begin(); next != events_.end();) {
    const auto each = next++;
    if (matches(each->second)) discarded.push_back(std::move(events_.extract(each).mapped()));
  }
}

Host& Network::add_host(const Address& address) {
  return *(hosts_[address] = std::make_unique<Host>(*this, address));
}

Host* Network::find_host(const Address& address) const {
  const auto found = hosts_.find(address);
  return found == hosts_.end() ? nullptr : found->second.get();
}

void Network::run_until(Time time) {
  while (!due_.empty() && next_time() <= time) {
    const auto next = due_.extract(due_.begin());
    now_ = std::max(now_, next.key());
    if (next.mapped()) next.mapped()();
  }
  now_ = std::max(now_, time);
}

void Network::partition(const Host& a, const Host& b) {
  block(a, b);
  block(b, a);
}

bool Network::passes(const Host& from, const Host& to) const {
  return from.has_device() && to.has_device() && !blocked_.contains({from.address(), to.address()});
}

Time Network::later(Duration delay, Time earliest) {
  const Duration extra(delay > Duration::zero() ? below(delay.count() + 1) : 0);
  const Time time = std::max(now_ + extra, earliest);
  if (!due_.contains(time)) at(time, nullptr);
  return time;
}

bool Network::chance(double probability) {
  constexpr std::uint64_t kSteps = 1 << 30;
  return probability > 0 && static_cast<double>(below(kSteps)) < probability * kSteps;
}

}  // namespace librds::rdma::fake
