#include <algorithm>
#include <set>

#include "tests/rdma/fake/network.hpp"
#include "tests/sim/medium.hpp"
#include "transport/rdma/transport.hpp"

namespace librds::sim {
namespace {

using namespace std::chrono_literals;
namespace fake = rdma::fake;

class RdmaAttachment final : public Attachment {
 public:
  RdmaAttachment(Context& context, fake::Host& host)
      : host_(host),
        transport_(std::make_unique<rdma::RdmaTransport>(context, host.make_fabric())) {
    context.add_transport(TransportKind::kRdma, *transport_);
  }

  bool poll() override { return transport_->poll(); }
  bool prepare_to_sleep() override { return transport_->prepare_to_sleep(); }

  void check_at_rest(std::size_t connections) const override {
    const fake::Resources& held = host_.resources;
    require(held.queue_pairs <= connections && held.ids <= 1 + 2 * connections &&
                held.shared_queues <= 1 + connections,
            "RDMA resources have piled up at ", host_.address(), ": ", held.queue_pairs,
            " queue pairs, ", held.ids, " ids and ", held.shared_queues, " shared queues for ",
            connections, " connections");
  }

  void release() override {
    transport_.reset();
    host_.faults.cm_loss_chance = 0;
    require(host_.resources == fake::Resources{}, host_.address(), " has leaked RDMA resources");
    for (const std::string& misuse : host_.network().violations()) throw Violation(misuse);
  }

 private:
  fake::Host& host_;
  std::unique_ptr<rdma::RdmaTransport> transport_;
};

class RdmaMedium final : public Medium {
 public:
  explicit RdmaMedium(World& world) : world_(world), dice_(world.dice), network_(dice_.roll()) {
    network_.latency = world.plan.network_delay / 2;
    for (const Address& address : world.plan.addresses) {
      fake::Host& host = *hosts_.emplace_back(&network_.add_host(address));
      if (dice_.chance(25)) host.limits.shared_queue_depth = 0;
      if (dice_.chance(10)) host.limits.has_atomics = false;
      if (dice_.chance(10)) host.limits.completions = 128;
      host.service_level = dice_.chance(10) ? 3 : 0;
      if (dice_.chance(50)) set_delays(host.faults);
    }
  }

  std::unique_ptr<Attachment> attach(Context& context, const Address& address) override {
    return std::make_unique<RdmaAttachment>(context, *network_.find_host(address));
  }

  void advance() override {
    if (network_.now() == world_.now && network_.next_time() > world_.now) return;
    const std::uint64_t before = count_retries();
    network_.run_until(world_.now);
    // A sender retries a stalled receiver thousands of times, and the hosts need not watch each.
    stride_ = count_retries() == before ? 0ms : std::min<Duration>(2 * stride_ + 50us, 50ms);
  }

  Time next_event() const override { return std::max(network_.next_time(), world_.now + stride_); }

  void partition(const Address& a, const Address& b, bool is_apart) override {
    if (is_apart) blocked_.emplace(a, b);
    if (is_apart && dice_.chance(70)) blocked_.emplace(b, a);
    if (!is_apart) {
      blocked_.erase({a, b});
      blocked_.erase({b, a});
    }
    network_.heal();
    for (const auto& [from, to] : blocked_) {
      network_.block(*network_.find_host(from), *network_.find_host(to));
    }
  }

  void vanish(const Address& address) override {
    network_.find_host(address)->faults.cm_loss_chance = 1;
  }

  void inject_fault(const Address& a, const Address& /*b*/) override {
    fake::Host& host = *network_.find_host(a);
    if (dice_.chance(40)) host.restore_device();
    switch (dice_.below(16)) {
      case 0:
        world_.trace("FAULT rdma: the queue pairs of ", a, " break");
        return host.break_queue_pairs();
      case 1: world_.trace("FAULT rdma: the device of ", a, " goes"); return host.remove_device();
      case 2:
      case 3: return fail_call(host);
      case 4:
      case 5:
      case 6: return inject_event(host);
      case 7:
      case 8: return change_habits(host);
      case 9: world_.trace("FAULT rdma: the address ", a, " may move"); return move_address(host);
      case 10:
        world_.trace("FAULT rdma: a shared queue of ", a, " breaks");
        return host.break_shared_queue(dice_.chance(50));
      default:
        host.faults.break_after = dice_.below(dice_.one_of({3, 10, 40}));
        world_.trace("FAULT rdma: a queue pair of ", a, " breaks after ", *host.faults.break_after,
                     " more requests");
    }
  }

  void heal() override {
    for (fake::Host* host : hosts_) {
      host->faults = {};
      host->restore_device();
      for (int call = 0; call < fake::kCalls; ++call) {
        host->fail_next(static_cast<fake::Call>(call), 0, 0);
      }
    }
  }

  void delay_last_words() override {
    for (fake::Host* host : hosts_) host->faults.ignores_disconnects = true;
  }

 private:
  std::uint64_t count_retries() const {
    std::uint64_t retries = 0;
    for (const fake::Host* host : hosts_) retries += host->statistics.receiver_not_ready;
    return retries;
  }

  void set_delays(fake::Faults& faults) {
    for (Duration* delay :
         {&faults.event_delay, &faults.receive_completion_delay, &faults.send_completion_delay}) {
      *delay = world_.plan.network_delay * dice_.one_of({0, 1, 10});
    }
  }

  void move_address(fake::Host& host) {
    const std::uint8_t port = dice_.between(1, 2);
    host.move_address(port, dice_.chance(50));
  }

  void fail_call(fake::Host& host) {
    const auto call = static_cast<fake::Call>(dice_.below(fake::kCalls));
    const int code = dice_.one_of({ENOMEM, EIO});
    world_.trace("FAULT rdma: ", name_of(call), " fails at ", host.address(), " with errno ", code);
    host.fail_next(call, code, dice_.between(1, 3));
  }

  // Any event on any id, whether or not a real connection manager would raise it there.
  void inject_event(fake::Host& host) {
    using Kind = rdma::Event::Kind;
    const std::vector<rdma::CmId*> ids = host.ids();
    auto kind = static_cast<Kind>(dice_.below(static_cast<int>(Kind::kOther) + 1));
    if (kind == Kind::kConnectRequest) kind = Kind::kRejected;
    if (ids.empty()) return;
    const int status = kind == Kind::kRejected
                           ? dice_.one_of({rdma::kRejectTimeout, rdma::kRejectNoListener,
                                           rdma::kRejectStale, rdma::kRejectConsumer, 1})
                           : dice_.one_of({0, -ETIMEDOUT});
    const std::int32_t value = dice_.one_of({0, 1, -1, -EOPNOTSUPP, 0x04010020});
    const std::size_t index = dice_.below(ids.size());
    world_.trace("FAULT rdma: ", name_of(kind), " with status ", status, " on id ", index + 1,
                 " of ", ids.size(), " at ", host.address());
    host.inject(*ids[index], kind, status, std::as_bytes(std::span(&value, 1)));
  }

  void change_habits(fake::Host& host) {
    fake::Faults& faults = host.faults = {};
    set_delays(faults);
    const auto adopts = [&](const char* habit) {
      if (!dice_.chance(12)) return false;
      world_.trace("FAULT rdma: ", host.address(), " ", habit);
      return true;
    };
    world_.trace("FAULT rdma: ", host.address(), " has new delays and habits");
    if (adopts("fails calls at random")) faults.call_failure_chance = 0.03;
    if (adopts("fails to resolve at random")) faults.resolve_error_chance = 0.4;
    if (adopts("loses CM messages")) faults.cm_loss_chance = 0.3;
    if (adopts("breaks queue pairs at random")) faults.break_chance = 0.03;
    faults.never_resolves = adopts("never resolves");
    faults.ignores_disconnects = adopts("ignores disconnects");
    faults.never_flushes = adopts("never flushes");
  }

  World& world_;
  Dice& dice_;
  fake::Network network_;
  std::vector<fake::Host*> hosts_;
  std::set<std::pair<Address, Address>> blocked_;
  Duration stride_{};
};

}  // namespace

std::unique_ptr<Medium> make_rdma_medium(World& world) {
  return std::make_unique<RdmaMedium>(world);
}

}  // namespace librds::sim
