#include "tests/sim/plan.hpp"

#include <algorithm>
#include <numeric>

namespace librds::sim {
namespace {

using namespace std::chrono_literals;

// In the order of Action.
constexpr std::array<unsigned, kActions> kUsualWeights{30, 6,  6, 3, 6, 3, 2, 2, 3,
                                                       4,  12, 4, 2, 3, 4, 1, 3, 1};

void choose_rdma_settings(Dice& dice, Settings& to) {
  to.protocol_version = dice.one_of<std::uint16_t>({0x0401, 0x0401, 0x0400, 0x0301, 0x0500});
  to.resolve_retries = dice.below(3);
  to.resolve_timeout = dice.one_of({50ms, 5000ms});
  to.ib_retry_count = dice.one_of<std::uint8_t>({1, 7});
  to.ib_max_send_wr = dice.one_of({4, 5, 16, 64});
  to.ib_max_recv_wr = dice.one_of({2, 4, 8, 16});
  to.ib_max_unsignaled_wr = dice.one_of({1, 3, 16});
  to.ib_pack = dice.chance(70);
}

}  // namespace

Plan::Plan(Dice& dice) {
  const unsigned hosts = dice.one_of({2, 2, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 6, 7, 8});
  const char* prefix = dice.chance(80) ? "10.0.0." : "fd00::";
  for (unsigned host = 1; host <= hosts; ++host) {
    addresses.push_back(*Address::parse(concat(prefix, host)));
  }
  const unsigned tcp_percent = dice.one_of({0, 0, 0, 100, 100, 50});
  const unsigned port_count = dice.between(1, 3);
  const unsigned own_path_percent = dice.one_of({0, 0, 50, 100});
  // Two of them share a bit of the folded congestion map.
  for (const std::uint16_t number : {4000, 4064, 65535}) {
    const bool is_tcp = !RDS_SIM_HAS_RDMA || dice.chance(tcp_percent);
    const std::uint8_t tos = is_tcp || dice.chance(80) ? 0 : 19;
    ports.push_back({number, is_tcp ? TransportKind::kTcp : TransportKind::kRdma, tos,
                     dice.chance(own_path_percent)});
  }
  ports.resize(port_count);

  actions = dice.between(20, dice.one_of({100, 200, 400}));
  for (std::size_t action = 0; action < kActions; ++action) {
    weights[action] = kUsualWeights[action] * dice.one_of({action == 0 ? 1 : 0, 1, 1, 3});
  }
  network_delay = dice.one_of<Duration>({20us, 200us, 2ms});
  pause = network_delay * dice.one_of({1, 4, 20});
  largest_message = dice.chance(1) ? 1 << 20 : dice.one_of({100, 1000, 5000, 20'000});
  heap_failure_percent = dice.one_of({0, 1, 3, 10});
  has_small_limits = dice.chance(50);
  has_peer_events = dice.chance(25);
  has_transfers = dice.chance(40);
  has_zerocopy = dice.chance(30);
}

bool Plan::uses(TransportKind kind) const {
  return std::ranges::count(ports, kind, &PortPlan::transport) > 0;
}

Action Plan::choose_action(Dice& dice) const {
  unsigned left = dice.below(std::accumulate(weights.begin(), weights.end(), 0U));
  std::size_t action = 0;
  while (left >= weights[action]) left -= weights[action++];
  return static_cast<Action>(action);
}

std::uint32_t Plan::choose_size(Dice& dice) const {
  if (largest_message == 1 << 20 && dice.chance(1)) return largest_message;
  const std::uint32_t largest = std::min(largest_message, 70'000U);
  switch (dice.below(10)) {
    case 0: return dice.one_of({0, 0, 1, 3});
    // Around the ends of a copied payload, a packed frame and a fragment.
    case 1: return std::min(dice.one_of({2048U, 4048U, 4096U, 8192U}) - 1, largest) + dice.below(3);
    case 2:
    case 3: return dice.below(largest + 1);
    default: return dice.between(4, 100);
  }
}

Settings Plan::choose_settings(Dice& dice) const {
  Settings to;
  to.transport = !uses(TransportKind::kRdma)  ? TransportMode::kTcp
                 : !uses(TransportKind::kTcp) ? TransportMode::kRdma
                                              : TransportMode::kAuto;
  to.startup_hold = dice.one_of({0ms, 5ms, 1000ms});
  to.ping_enable = dice.chance(90);
  to.reconnect_min_delay = dice.one_of({1ms, 1ms, 10ms});
  to.reconnect_max_delay = dice.one_of({300ms, 1000ms});
  to.max_unacked_packets = dice.one_of({0, 8, 8, 1000});
  to.max_unacked_bytes = dice.one_of({1000, 16 << 20});
  to.handshake_timeout = dice.one_of({300ms, 5000ms});
  to.forget = dice.one_of({1ms, 30ms, 2000ms, 600'000ms, 600'000ms});
  choose_rdma_settings(dice, to);
  // A connection with a TOS does not fall back to 3.1, so its ends need the same major version.
  const bool has_tos = std::ranges::any_of(ports, [](const PortPlan& port) { return port.tos; });
  if (has_tos && to.protocol_version >> 8 != 4) to.protocol_version = 0x0401;
  if (!has_small_limits) return to;

  // A node remembers four forgotten connections for each that it may have, which has to be enough.
  const std::size_t paths = std::ranges::any_of(ports, &PortPlan::owns_path) ? 4 : 1;
  const auto fewest_peers =
      static_cast<std::uint32_t>(addresses.size() * ports.size() * paths / 4 + 1);
  if (dice.chance(20)) to.max_peers = fewest_peers + dice.below(3);
  if (dice.chance(30)) to.max_handshakes = dice.between(1, 2);
  if (dice.chance(50)) to.max_pongs = dice.between(1, 3);
  if (dice.chance(60)) to.max_peer_bytes = dice.one_of({4096, 16 << 10, 64 << 10});
  if (dice.chance(30)) to.max_socket_messages = dice.one_of({1, 4, 16});
  return to;
}

PortOptions Plan::choose_options(Dice& dice, const PortPlan& port) const {
  PortOptions to{.tos = port.tos, .owns_path = port.owns_path};
  if (dice.chance(40)) to.send_limit = dice.one_of({2304, 16 << 10, 4 << 20});
  if (dice.chance(50)) to.receive_limit = dice.one_of({128, 1152, 8 << 10});
  if (dice.chance(15)) to.peer_send_limit = dice.one_of({1, 500, 10'000});
  if (has_peer_events && dice.chance(60)) to.peer_timeout_ms = dice.one_of({400, 3000});
  to.linger_ms = dice.one_of({0, 3, 1000});
  to.monitors_congestion = dice.chance(25);
  to.reports_errors = dice.chance(50);
  return to;
}

std::string describe(const Settings& settings) {
  return concat("version ", settings.protocol_version >> 8, ".", settings.protocol_version & 0xff,
                ", pack ", settings.ib_pack, ", send_wr ", settings.ib_max_send_wr, ", recv_wr ",
                settings.ib_max_recv_wr, ", forget_ms ", settings.forget.count(), ", handshake_ms ",
                settings.handshake_timeout.count(), ", peers ", settings.max_peers, ", handshakes ",
                settings.max_handshakes, ", peer_bytes ", settings.max_peer_bytes,
                ", socket_messages ", settings.max_socket_messages);
}

std::string describe(const PortOptions& options) {
  return concat("sndbuf ", options.send_limit, ", rcvbuf ", options.receive_limit, ", peer_sndbuf ",
                options.peer_send_limit, ", peer_events_ms ", options.peer_timeout_ms,
                ", linger_ms ", options.linger_ms, ", tos ", options.tos, ", own_path ",
                options.owns_path);
}

}  // namespace librds::sim
