#include "rds/core/node.hpp"
#include "tests/sim/medium.hpp"
#include "tests/tcp/fake_crowd.hpp"
#include "tests/tcp/fake_network.hpp"
#include "transport/tcp/transport.hpp"

namespace librds::sim {
namespace {

class TcpAttachment final : public Attachment {
 public:
  TcpAttachment(Context& context, const std::shared_ptr<tcp::FakeHost>& host, std::uint64_t seed)
      : context_(context), host_(host), transport_(tcp::make_transport(context, host)) {
    context.add_transport(TransportKind::kTcp, *transport_);
    if (seed % 3 == 0) crowd_.emplace(*transport_, seed);
  }

  bool poll() override {
    const bool worked = host_->poll();
    if (!crowd_) return worked;
    if (++polls_ % 4 == 0) feign_contention();
    return crowd_->step() || worked;
  }

  void check_at_rest(std::size_t connections) const override {
    // The listener; and for each connection a stream, and perhaps a knock.
    require(host_->open_sockets() <= 1 + 2 * connections, "TCP sockets have piled up");
  }

  void release() override {
    transport_.reset();
    require(host_->open_sockets() == 0, host_->open_sockets(), " TCP sockets have leaked");
  }

 private:
  // A run has too few messages for its links to be found busy often enough for a PathRelief.
  void feign_contention() {
    for (const auto& [address, node] : context_.nodes()) {
      for (const auto& [key, connection] : node->connections()) {
        if (key.transport != TransportKind::kTcp) continue;
        for (int i = 0; i < 32; ++i) connection->handle_busy_link();
      }
    }
  }

  Context& context_;
  unsigned polls_ = 0;
  std::shared_ptr<tcp::FakeHost> host_;
  std::unique_ptr<Transport> transport_;
  std::optional<tcp::FakeCrowd> crowd_;
};

class TcpMedium final : public Medium {
 public:
  explicit TcpMedium(World& world) : world_(world), seed_(world.dice.roll()), network_(seed_) {
    const bool has_large_messages = world.plan.largest_message > 20'000;
    network_.conditions = {.min_delay = world.plan.network_delay / world.dice.one_of({1, 10}),
                           .max_delay = world.plan.network_delay,
                           .buffer_size = has_large_messages
                                              ? 256U << 10
                                              : world.dice.one_of({3000U, 20'000U, 1U << 18}),
                           .short_percent = world.dice.one_of({0U, 10U, 40U})};
    buffer_size_ = network_.conditions.buffer_size;
  }

  std::unique_ptr<Attachment> attach(Context& context, const Address& address) override {
    hosts_[address] = std::make_shared<tcp::FakeHost>(network_, std::vector{address});
    return std::make_unique<TcpAttachment>(context, hosts_[address], seed_++);
  }

  void advance() override { network_.advance_to(world_.now); }
  Time next_event() const override { return network_.next_event(); }
  void partition(const Address& a, const Address& b, bool is_apart) override {
    network_.partition(a, b, is_apart);
  }
  void vanish(const Address& address) override { network_.vanish(address); }
  void set_muted(bool is_muted) override {
    network_.conditions.buffer_size = is_muted ? 0 : buffer_size_;
  }

  void inject_fault(const Address& a, const Address& b) override {
    Dice& dice = world_.dice;
    tcp::FakeHost& host = *hosts_.at(a);
    switch (dice.below(10)) {
      case 0:
      case 1: world_.trace("FAULT tcp: reset between ", a, " and ", b); return network_.reset(a, b);
      case 2: {
        const bool refuses = dice.chance(40);
        world_.trace("FAULT tcp: ", a, refuses ? " refuses" : " takes", " connections");
        return network_.refuse(a, refuses);
      }
      case 3:
        host.max_sockets = dice.chance(40) ? host.open_sockets() : SIZE_MAX;
        return world_.trace("FAULT tcp: ", a, " may have ", host.max_sockets, " descriptors");
      case 4:
        host.failing_watches = dice.between(1, 3);
        return world_.trace("FAULT tcp: ", host.failing_watches, " watches fail at ", a);
      default: {
        const std::size_t count = dice.between(1, dice.one_of({100, 1000, 20'000}));
        world_.trace("FAULT tcp: cut after ", count, " more bytes from ", a, " to ", b);
        return network_.cut_after(a, b, count);
      }
    }
  }

  void heal() override {
    for (const auto& [address, host] : hosts_) {
      network_.refuse(address, false);
      host->max_sockets = SIZE_MAX;
      host->failing_watches = 0;
    }
  }

 private:
  World& world_;
  std::uint64_t seed_;
  tcp::FakeNetwork network_;
  std::size_t buffer_size_ = 0;
  std::map<Address, std::shared_ptr<tcp::FakeHost>> hosts_;
};

}  // namespace

std::unique_ptr<Medium> make_tcp_medium(World& world) { return std::make_unique<TcpMedium>(world); }

}  // namespace librds::sim
