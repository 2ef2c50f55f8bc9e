#include "rds/io/change_signal.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "rds/io/clock.hpp"

namespace librds {
namespace {

constexpr auto kReceiverBit = static_cast<std::uint32_t>(ChangeSignal::Sleepers::kReceivers);

// Counts a sleeper until its sleep ends, even if that is by the thread's cancellation.
class CountedSleep : Pinned {
 public:
  CountedSleep(std::atomic<std::uint32_t>& count, std::uint32_t weight)
      : count_(count), weight_(weight) {
    count_ += weight_;
  }
  ~CountedSleep() { count_ -= weight_; }

 private:
  std::atomic<std::uint32_t>& count_;
  std::uint32_t weight_;
};

}  // namespace

void ChangeSignal::notify(Sleepers woken) {
  count_.fetch_add(1);
  if (woken == Sleepers::kOthersAndOneReceiver) {
    const bool has_woken_one =
        sleeping_receivers_.load() > 1 && (sleepers_.load() & kReceiverBit) != 0 &&
        ::syscall(SYS_futex, &count_, FUTEX_WAKE_BITSET, 1, nullptr, nullptr, kReceiverBit) == 1;
    woken = has_woken_one ? Sleepers::kOthers : Sleepers::kAll;
  }
  const auto bits = static_cast<std::uint32_t>(woken);
  if ((sleepers_.load() & bits) == 0 || (sleepers_.fetch_and(~bits) & bits) == 0) return;
  // A sleeper that has seen the new count, and whose flag has just been cleared, must not go to
  // sleep.
  count_.fetch_add(1);
  ::syscall(SYS_futex, &count_, FUTEX_WAKE_BITSET, INT_MAX, nullptr, nullptr, bits);
}

bool ChangeSignal::sleep(std::uint32_t seen, Time deadline, Sleepers among,
                         Cancellable cancellable) {
  const auto bits = static_cast<std::uint32_t>(among);
  const CountedSleep counted(sleeping_receivers_, among == Sleepers::kReceivers ? 1 : 0);
  sleepers_.fetch_or(bits);
  const timespec until = to_timespec(deadline.time_since_epoch());
  return sleep_in_system_call(cancellable, SYS_futex, &count_, FUTEX_WAIT_BITSET, seen,
                              deadline == kNever ? nullptr : &until, nullptr, bits) == 0 ||
         errno != EINTR;
}

}  // namespace librds
