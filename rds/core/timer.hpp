// Deadlines on a clock that the core is handed.
#pragma once

#include <boost/intrusive/set.hpp>
#include <functional>

#include "rds/base/types.hpp"

namespace librds {

class TimerQueue;

// Calls back once for each start. The callback may destroy its own timer as its last act.
class Timer : Pinned,
              public boost::intrusive::set_base_hook<
                  boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  Timer(TimerQueue& queue, std::function<void()> callback)
      : queue_(queue), callback_(std::move(callback)) {}

  // Replaces any earlier deadline.
  void start(Duration delay);
  void stop() { unlink(); }
  bool running() const { return is_linked(); }
  Time deadline() const { return running() ? deadline_ : kNever; }

  friend bool operator<(const Timer& a, const Timer& b) { return a.deadline_ < b.deadline_; }

 private:
  friend class TimerQueue;

  TimerQueue& queue_;
  std::function<void()> callback_;
  Time deadline_;
};

class TimerQueue : Pinned {
 public:
  const Time& now() const { return now_; }
  void set_now(Time now) { now_ = now; }
  Time next_deadline() const { return timers_.empty() ? kNever : timers_.begin()->deadline_; }
  // Fires what is due. A timer started meanwhile waits for the clock to move.
  void fire_due();

 private:
  friend class Timer;

  Time now_;
  boost::intrusive::multiset<Timer, boost::intrusive::constant_time_size<false>> timers_;
};

}  // namespace librds
