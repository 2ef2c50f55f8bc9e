#include "rds/core/backoff.hpp"

#include <algorithm>
#include <cassert>

namespace librds {
namespace {

// With nothing to send, a connection tries to connect this many times less often.
constexpr int kIdleBackoffFactor = 16;
// The mean wait is half of the ceiling. So however many they are, lost peers get 500 attempts a
// second, and each other crowd 200.
constexpr std::chrono::milliseconds kCeilingPerLostPeer{4};
constexpr std::chrono::milliseconds kCeilingPerOtherPeer{10};

}  // namespace

void Backoff::join(Crowd crowd) {
  leave_crowd();
  crowd_ = crowd;
  ++sizes_[static_cast<int>(crowd)];
}

void Backoff::leave_crowd() {
  if (crowd_) --sizes_[static_cast<int>(*crowd_)];
  crowd_.reset();
}

Duration Backoff::ceiling_of_crowd() const {
  assert(crowd_);
  return sizes_[static_cast<int>(*crowd_)] *
         (crowd_ == Crowd::kLost ? kCeilingPerLostPeer : kCeilingPerOtherPeer);
}

bool Backoff::is_hurried() const {
  return crowd_ && crowd_ != Crowd::kIdle && ceiling_of_crowd() <= std::chrono::seconds(1);
}

Duration Backoff::next_delay(std::uint64_t random) {
  const Duration highest =
      settings_.reconnect_max_delay * (crowd_ == Crowd::kIdle ? kIdleBackoffFactor : 1);
  const Duration own = std::min(ceiling_, highest);
  // The crowd counts only after the quick attempts, which find a peer that is just starting.
  const bool has_tried_enough = ceiling_ >= settings_.reconnect_max_delay;
  const Duration ceiling = has_tried_enough ? std::max(own, ceiling_of_crowd()) : own;
  ceiling_ = 2 * own;
  return Duration(random % ceiling.count());
}

}  // namespace librds
