// How long a new stream may take over its first frames.
//
// Each end sends an 8 KiB congestion map, so many handshakes on one slow link take far longer than
// RDS_HANDSHAKE_TIMEOUT_MS. Ending them would only start them all again. The limit therefore counts
// from the last progress.
#pragma once

#include "rds/base/settings.hpp"
#include "rds/base/types.hpp"

namespace librds::tcp {

// Less than a small TCP segment is a trickle, which earns no more time.
inline constexpr std::size_t kLeastProgress = 512;

// A crowded link loses packets, and TCP then pauses for many seconds.
inline Duration longest_pause(const Settings& settings, bool may_be_crowded) {
  constexpr int kTimeoutsOnCrowdedLink = 6;
  return settings.handshake_timeout * (may_be_crowded ? kTimeoutsOnCrowdedLink : 1);
}

// No amount of progress holds a handshake open beyond this.
inline Duration longest_handshake(const Settings& settings) {
  constexpr int kTimeoutsInAll = 24;
  return settings.handshake_timeout * kTimeoutsInAll;
}

}  // namespace librds::tcp
