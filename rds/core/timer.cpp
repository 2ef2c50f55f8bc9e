#include "rds/core/timer.hpp"

#include <algorithm>

namespace librds {

void Timer::start(Duration delay) {
  stop();
  deadline_ = queue_.now_ + std::max(delay, Duration{1});
  queue_.timers_.insert(*this);
}

void TimerQueue::fire_due() {
  while (next_deadline() <= now_) {
    Timer& timer = *timers_.begin();
    timer.stop();
    // The callback is copied, because the call may destroy the timer.
    const std::function<void()> callback = timer.callback_;
    callback();
  }
}

}  // namespace librds
