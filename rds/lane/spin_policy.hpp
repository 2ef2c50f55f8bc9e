// Whether a wait should begin by spinning. It is handed the time, and makes no system call.
#pragma once

#include <algorithm>

#include "rds/base/types.hpp"

namespace librds {

class SpinPolicy {
 public:
  // A thread that sleeps is woken ahead of busy processes, but one that spins has to queue behind
  // them, or uses up its control group's quota. So spins may lose only a small share of all time.
  bool has_time_to_lose(Time now) const {
    return loss_made_up_at_ - now < kLossAtOnce * kTimePerLoss;
  }
  bool allows_spin(Time now) const {
    return slow_waits_ < kSlowWaitsBeforeNoSpin && has_time_to_lose(now);
  }

  // A spin's look came `gap` after the one before.
  void handle_look(Time now, Duration gap) {
    if (gap < kShortestLoss) return;
    loss_made_up_at_ = std::max(loss_made_up_at_, now) + std::min(gap, kLongestLoss) * kTimePerLoss;
  }

  // Spinning stops when waits keep outlasting it, until one is short again.
  void handle_wait(bool outlasted_spin) {
    slow_waits_ = outlasted_spin ? std::min(slow_waits_ + 1, kSlowWaitsBeforeNoSpin) : 0;
  }

 private:
  static constexpr unsigned kSlowWaitsBeforeNoSpin = 4;
  // A shorter gap is an interrupt, or a peer's turn on the same core. This is a time slice.
  static constexpr Duration kShortestLoss = std::chrono::microseconds(700);
  // A longer gap is a stop, such as a debugger's.
  static constexpr Duration kLongestLoss = std::chrono::milliseconds(100);
  // A quiet machine loses this much now and then, which must not end the spinning.
  static constexpr Duration kLossAtOnce = std::chrono::milliseconds(10);
  static constexpr int kTimePerLoss = 25;

  unsigned slow_waits_ = 0;
  Time loss_made_up_at_;
};

}  // namespace librds
