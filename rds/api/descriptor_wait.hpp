// The wait of rds_poll, rds_epoll_wait and their kin under rds-run.
#pragma once

#include <poll.h>
#include <sys/epoll.h>

#include "rds/api/library.hpp"
#include "rds/io/signals.hpp"

namespace librds {

struct WaitLimits {
  static WaitLimits from_milliseconds(int timeout_ms, Cancellable cancellable) {
    return {timeout_ms < 0 ? Waiter::kForever : std::chrono::milliseconds(timeout_ms), cancellable};
  }

  Duration timeout{};
  Cancellable cancellable = Cancellable::kNo;
  const sigset_t* mask = nullptr;  // The signal mask during the sleep, as in ppoll
};

// poll.cpp and epoll.cpp
Result<int> poll_descriptors(std::span<pollfd> fds, const WaitLimits& limits);
Result<int> wait_for_epoll(int epoll, epoll_event* events, int count, const WaitLimits& limits);

// One call's wait. It holds the lane's lock for as long as it lives.
class DescriptorWait : Pinned {
 public:
  // Repeats `look` until that finds something, and drives the lane meanwhile. `sleep_set` gives the
  // descriptors to sleep on, with a spare place at the end.
  Result<int> run(Lane& lane, const WaitLimits& limits, auto look, auto sleep_set) {
    Result<int> ready = look();
    if (!ready.ok() || *ready > 0) return ready;
    const bool drives = !lane.context().nodes().empty();
    if (limits.timeout == Duration::zero()) {
      if (!drives) return 0;
      lane.look();
      lane.handle_empty_call();
      return look();
    }
    // Signals are blocked, because a handler that ran during the spin would go unnoticed, and the
    // call would then sleep.
    const sigset_t& own_mask = blocked_.emplace().mask_before();
    Waiter waiter(lane, limits.timeout, drives, limits.cancellable);
    for (;;) {
      const Waiter::Outcome outcome =
          waiter.wait(sleep_set(), limits.mask != nullptr ? *limits.mask : own_mask);
      if (outcome == Waiter::Outcome::kTimedOut) return 0;
      // The program has to hear of a handler even if something has become ready since.
      if (outcome == Waiter::Outcome::kInterrupted) return interruption(lane);
      ready = look();
      if (!ready.ok() || *ready > 0) return ready;
    }
  }

 private:
  std::optional<BlockedSignals> blocked_;  // It ends last, so that handlers run without the lock.
  std::lock_guard<LaneLock> lock_{Library::mutex()};
};

}  // namespace librds
