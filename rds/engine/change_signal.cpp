#include "rds/engine/change_signal.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "rds/engine/clock.hpp"

namespace librds {

void ChangeSignal::notify() {
  count_.fetch_add(1);
  if (has_sleepers_.load() != 0 && has_sleepers_.exchange(0) != 0) {
    ::syscall(SYS_futex, &count_, FUTEX_WAKE, INT_MAX);
  }
}

bool ChangeSignal::sleep(std::uint32_t seen, Time deadline) {
  has_sleepers_.store(1);
  const timespec until = to_timespec(deadline.time_since_epoch());
  return ::syscall(SYS_futex, &count_, FUTEX_WAIT_BITSET, seen,
                   deadline == kNever ? nullptr : &until, nullptr, FUTEX_BITSET_MATCH_ANY) == 0 ||
         errno != EINTR;
}

}  // namespace librds
