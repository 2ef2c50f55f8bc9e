// What a seed decides before its run begins.
#pragma once

#include <array>
#include <vector>

#include "rds/base/settings.hpp"
#include "rds/core/port.hpp"
#include "tests/sim/dice.hpp"

namespace librds::sim {

enum class Action : std::uint8_t {
  kSend,
  kSendBurst,
  kSendBothWays,
  kPing,
  kRead,
  kChangePace,
  kReconfigure,
  kCancel,
  kCloseOrBind,
  kDropLink,
  kNetworkFault,
  kPartition,
  kStall,
  kFailAllocations,
  kExhaustHeap,
  kMoveAddress,
  kRestart,
  kLongWait,
};
inline constexpr std::size_t kActions = static_cast<std::size_t>(Action::kLongWait) + 1;

// A port has the same transport, TOS and RDS_OWN_PATH on every host and in every life. All that
// goes from one endpoint to another therefore shares a connection, and has one order.
struct PortPlan {
  std::uint16_t number;
  TransportKind transport;
  std::uint8_t tos;
  bool owns_path;
};

struct Plan {
  explicit Plan(Dice& dice);

  bool uses(TransportKind kind) const;
  Action choose_action(Dice& dice) const;
  std::uint32_t choose_size(Dice& dice) const;
  // Each life of a host, and each socket, gets its own.
  Settings choose_settings(Dice& dice) const;
  PortOptions choose_options(Dice& dice, const PortPlan& port) const;

  std::vector<Address> addresses;
  std::vector<PortPlan> ports;
  unsigned actions = 0;
  // A run leaves out many kinds of action, so that the others reach states that they would spoil.
  std::array<unsigned, kActions> weights{};
  Duration network_delay{};
  Duration pause{};  // The longest between two actions, as a rule.
  std::uint32_t largest_message = 0;
  unsigned heap_failure_percent = 0;  // Throughout the storm
  bool has_small_limits = false;
  bool has_peer_events = false;
  bool has_transfers = false;
  bool has_zerocopy = false;
};

std::string describe(const Settings& settings);
std::string describe(const PortOptions& options);

}  // namespace librds::sim
