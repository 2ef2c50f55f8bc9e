// rds_epoll_wait. The descriptors show the sockets' states by themselves, so this only adds the
// driving of the lane while it waits.
#include <sys/epoll.h>
#include <sys/syscall.h>

#include "rds/api/calls.hpp"

namespace librds {
namespace {

// Not epoll_wait(), which a preloaded wrapper may have replaced.
Result<int> take_events(int epoll, epoll_event* events, int count, int timeout_ms = 0,
                        Cancellable cancellable = Cancellable::kNo) {
  const long ready = sleep_in_system_call(cancellable, SYS_epoll_pwait, epoll, events, count,
                                          timeout_ms, nullptr, 0);
  if (ready < 0) return system_failure("epoll_wait failed");
  return static_cast<int>(ready);
}

}  // namespace

Result<int> wait_for_epoll(int epoll, epoll_event* events, int count, int timeout_ms,
                           Cancellable cancellable) {
  std::unique_lock lock(Library::mutex());
  Library* library = Library::current();
  if (library == nullptr || library->table().sockets().empty()) {
    lock.unlock();
    return take_events(epoll, events, count, timeout_ms, cancellable);
  }
  Result<int> ready = take_events(epoll, events, count);
  if (!ready.ok() || *ready > 0) return ready;
  Lane& lane = library->lane();
  const bool drives = !lane.context().nodes().empty();
  if (timeout_ms == 0) {
    if (!drives) return 0;
    lane.step();
    lane.handle_empty_call();
    return take_events(epoll, events, count);
  }
  Waiter waiter(lane, timeout_ms < 0 ? Waiter::kForever : std::chrono::milliseconds(timeout_ms),
                drives, cancellable);
  for (;;) {
    // An epoll set is readable while it has events, and looking at that consumes none.
    std::array<pollfd, 2> sleep_set{{{epoll, POLLIN, 0}, {-1, 0, 0}}};
    const Waiter::Outcome outcome = waiter.wait(sleep_set);
    if (outcome == Waiter::Outcome::kTimedOut) return 0;
    ready = take_events(epoll, events, count);
    if (!ready.ok() || *ready > 0) return ready;
    if (outcome == Waiter::Outcome::kInterrupted) return interruption(lane);
  }
}

}  // namespace librds
