#include "rds/io/change_signal.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "rds/io/clock.hpp"

namespace librds {

void ChangeSignal::notify(Sleepers woken) {
  const auto bits = static_cast<std::uint32_t>(woken);
  count_.fetch_add(1);
  if ((sleepers_.load() & bits) == 0 || (sleepers_.fetch_and(~bits) & bits) == 0) return;
  // One that has seen the new count, and whose flag has just been cleared, must not go to sleep.
  count_.fetch_add(1);
  ::syscall(SYS_futex, &count_, FUTEX_WAKE_BITSET, INT_MAX, nullptr, nullptr, bits);
}

bool ChangeSignal::sleep(std::uint32_t seen, Time deadline, Sleepers among,
                         Cancellable cancellable) {
  const auto bits = static_cast<std::uint32_t>(among);
  sleepers_.fetch_or(bits);
  const timespec until = to_timespec(deadline.time_since_epoch());
  return sleep_in_system_call(cancellable, SYS_futex, &count_, FUTEX_WAIT_BITSET, seen,
                              deadline == kNever ? nullptr : &until, nullptr, bits) == 0 ||
         errno != EINTR;
}

}  // namespace librds
