#include "rds/lane/lane_lock.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "rds/io/clock.hpp"
#include "rds/io/process.hpp"

namespace librds {

namespace {

using namespace std::chrono_literals;

// Each look costs the holder a cache miss.
constexpr Duration kTimeBetweenLockLooks = 300ns;
// A holder that takes longer has probably lost its processor.
constexpr Duration kLongestLockSpin = 40us;
// Busy threads could otherwise pass the lock between them for ever.
constexpr unsigned kMostWakesLeftToOthers = 64;

}  // namespace

bool LaneLock::spin_until_locked() {
  const int most = most_spinners_.load(std::memory_order_relaxed);
  if (spinners_.load(std::memory_order_relaxed) >= most) return false;
  ++spinners_;
  bool is_locked = false;
  for (Time now = clock_now(), end = now + kLongestLockSpin; now < end;) {
    is_locked = !is_held() && take_if_free();
    if (is_locked) break;
    for (const Time next_look = now + kTimeBetweenLockLooks; now < next_look; now = clock_now()) {
      relax_processor();
    }
  }
  --spinners_;
  return is_locked;
}

void LaneLock::note_change_of_hands() {
  const Flag* own = &held_here_;
  was_contended_ |=
      holders_flag_ != own && holders_flag_ != backgrounds_flag_ && own != backgrounds_flag_;
}

void LaneLock::take_over_wake() {
  if (is_wake_owed_ && is_wake_owed_.exchange(false)) state_ = kContended;
}

// This and wake_one keep errno, as libc's mutex does.
[[gnu::noinline]] void LaneLock::wait_until_locked() {
  const int errno_before = errno;
  ++waiting_;
  bool has_slept = false;
  for (; !spin_until_locked(); has_slept = true) {
    if (state_.exchange(kContended) == kFree) {
      note_acquired(this);
      break;
    }
    ::syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, kContended, nullptr);
  }
  // Others may still be asleep.
  if (has_slept) state_ = kContended;
  --waiting_;
  take_over_wake();
  note_change_of_hands();
  errno = errno_before;
}

// A sleeper would only take a processor from threads that are about to want the lock. So the wake
// is left to those: this sets the flag and then reads their counts, and they do the reverse.
[[gnu::noinline]] void LaneLock::wake_one() {
  is_wake_owed_ = true;
  const int most = most_spinners_.load(std::memory_order_relaxed);
  const bool may_leave = spinners_ > 0 || (most > 0 && stepped_aside_ >= most);
  if (may_leave && ++wakes_left_to_others_ % kMostWakesLeftToOthers != 0) return;
  is_wake_owed_ = false;
  const int errno_before = errno;
  ::syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
  errno = errno_before;
}

SteppedAside::SteppedAside(LaneLock& lock) : lock_(lock) {
  ++lock_.stepped_aside_;
  lock_.release();
}

SteppedAside::~SteppedAside() {
  --lock_.stepped_aside_;
  if (!lock_.take_if_free()) lock_.wait_until_locked();
  lock_.take_over_wake();
  lock_.note_change_of_hands();
  lock_.holders_flag_ = &LaneLock::held_here_;
}

}  // namespace librds
