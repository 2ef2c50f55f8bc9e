#include "rds/lane/lane_lock.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace librds {

// Both keep errno, as libc's mutex does.

[[gnu::noinline]] void LaneLock::sleep_until_locked() {
  const int errno_before = errno;
  ++waiting_;
  while (state_.exchange(kContended, std::memory_order_acquire) != kFree) {
    ::syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, kContended, nullptr);
  }
  --waiting_;
  errno = errno_before;
}

[[gnu::noinline]] void LaneLock::wake_one() {
  const int errno_before = errno;
  ::syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
  errno = errno_before;
}

}  // namespace librds
