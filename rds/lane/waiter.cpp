#include "rds/lane/waiter.hpp"

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "rds/io/clock.hpp"
#include "rds/io/signals.hpp"

namespace librds {
namespace {

// A nap is short, because it holds signals back and keeps the background thread checking the shift
// (see lane.hpp).
constexpr std::chrono::milliseconds kNapLength{5};
// epoll's timeouts are multiples of this.
constexpr std::chrono::milliseconds kEpollStep{1};
// After a wait this long, the next one is unlikely to find its message at once.
constexpr std::chrono::microseconds kLongWait{50};
constexpr std::chrono::microseconds kSpinBetweenYields{20};
// A yield that takes this long has run another thread.
constexpr std::chrono::microseconds kYieldThatSwitched{2};

// The sleep that this thread is about to begin, or is in. A signal handler's call may nest in it.
struct SignalSleep {
  ChangeSignal* signal = nullptr;
  std::uint32_t seen = 0;
};
thread_local constinit SignalSleep sleep_here;

class AnnouncedSleep : Pinned {
 public:
  explicit AnnouncedSleep(SignalSleep sleep) : outer_(std::exchange(sleep_here, sleep)) {}
  ~AnnouncedSleep() { sleep_here = outer_; }

 private:
  SignalSleep outer_;
};

// False if a signal handler ran. This is a raw system call, because a preloaded wrapper may have
// replaced ppoll.
bool poll_until(std::span<pollfd> fds, Time deadline, Cancellable cancellable = Cancellable::kNo,
                const sigset_t* mask = nullptr) {
  timespec left = to_timespec(std::max(deadline - clock_now(), Duration::zero()));
  return sleep_in_system_call(cancellable, SYS_ppoll, fds.data(), fds.size(),
                              deadline == kNever ? nullptr : &left, mask, _NSIG / 8) >= 0 ||
         errno != EINTR;
}

}  // namespace

Status interruption(const Lane& lane) {
  if (!lane.is_abandoned()) return {EINTR, "a signal interrupted the call"};
  return {EINTR, "the program forked or closed librds's descriptors during the call; call again"};
}

bool pause_interruptibly(Lane& lane, Duration time, Cancellable cancellable) {
  const Unlocked unlocked(lane.mutex());
  const BlockedSignals blocked;
  poll_until({}, clock_now() + time, cancellable);
  return !blocked.will_interrupt();
}

Waiter::Waiter(Lane& lane, Duration timeout, bool drives, Cancellable cancellable)
    : lane_(lane),
      drives_(drives && !lane.caller_drives_),
      cancellable_(cancellable),
      start_(clock_now()),
      now_(start_),
      last_yield_(start_),
      signals_let_in_(start_),
      deadline_(timeout == kForever ? kNever : start_ + timeout),
      spin_end_(start_),
      nap_end_(lane.hosts_network() ? start_ + kNapLength : start_) {
  lane.context().set_time(start_);
  Lane::pace_.quick_sends = 0;
  lane.caller_drives_ |= drives_;
  // A second spinning driver would only take the lock from the first.
  if (drives_ == drives && lane.spin_policy_.allows_spin(start_)) {
    spin_end_ += lane.settings().spin;
  }
  ++lane.waiters_;
  lane.choose_longest_shift(start_);
  if (drives && lane.is_crowded()) [[unlikely]] {
    watch_end_ = lane.spin_policy_.allows_spin(start_) ? start_ + lane.settings().spin : start_;
  }
  if (lane.batch_is_open_) lane.flush_with_errands();
}

Waiter::~Waiter() {
  lane_.last_wait_ = now_ - start_;
  lane_.spin_policy_.handle_wait(lane_.last_wait_ > lane_.settings().spin);
  if (drives_) lane_.caller_drives_ = false;
  --lane_.waiters_;
}

void Waiter::interrupt_in_child() {
  // The kernel may restart the sleep, which then ends only if the count is not the one it saw.
  const auto [signal, seen] = std::exchange(sleep_here, {});
  if (signal != nullptr && signal->count() == seen) signal->notify();
}

bool Waiter::is_about_to_rest() const { return !is_spinning() && !is_napping(); }

bool Waiter::drive(Lane::Look look, std::uint8_t path) {
  // The first round usually follows the constructor, which has just set the time.
  if (has_driven_ || now_ != start_) lane_.update_time();
  const bool worked = lane_.drive(look, path);
  now_ = lane_.context().now();
  has_driven_ = true;
  return worked;
}

void Waiter::stop_driving() {
  if (!std::exchange(drives_, false)) return;
  lane_.caller_drives_ = false;
  lane_.end_shift();
}

// The kernel honours SA_RESTART only for a sleep that has no timeout of its own.
void Waiter::set_alarm(Timer& alarm) {
  if (deadline_ >= alarm.deadline()) return;
  lane_.update_time();
  alarm.start(std::max(deadline_ - lane_.context().now(), Duration::zero()));
  lane_.arm_timer();
}

Waiter::Outcome Waiter::finish_stage() {
  if (drives_) {
    drive(Lane::Look::kOnce);
  } else {
    now_ = clock_now();
  }
  return Outcome::kLookAgain;
}

void Waiter::spin_once() {
  const Time last_look = now_;
  let_others_run();
  // A round that had work may be long by itself.
  if (drives_ && drive(Lane::Look::kSpinning))
    return lane_.spin_policy_.handle_look(now_, last_yield_ - last_look);
  if (!drives_) now_ = clock_now();
  lane_.spin_policy_.handle_look(now_, now_ - last_look);
}

bool Waiter::may_watch_link() const {
  if (watch_end_ == Time()) [[likely]]
    return false;
  // The first look is no spin, and usually finds what is wanted.
  return !has_driven_ ||
         (now_ < watch_end_ && (drives_ || lane_.link_watchers_ < lane_.most_spinners_));
}

[[gnu::noinline]] Waiter::Outcome Waiter::watch_link(std::uint8_t path) {
  if (lane_.is_abandoned()) return Outcome::kInterrupted;
  if (now_ >= deadline_) return Outcome::kTimedOut;
  if (!lane_.caller_drives_) {
    drives_ = lane_.caller_drives_ = true;
    spin_end_ = watch_end_;
  }
  // The driver looks at all else too, unless the link has something at once.
  using enum Lane::Look;
  const Lane::Look look = now_ >= watch_end_ ? kOnce : drives_ && has_driven_ ? kSpinning : kAtLink;
  const int watchers = drives_ ? 0 : 1;
  lane_.link_watchers_ += watchers;
  if (!drive(look, path)) {
    const Time last_look = now_;
    let_others_run();
    now_ = clock_now();
    lane_.spin_policy_.handle_look(now_, now_ - last_look);
  }
  lane_.link_watchers_ -= watchers;
  return Outcome::kLookAgain;
}

void Waiter::let_others_run() {
  if (drives_ && !has_driven_) return;
  // A yield lets a peer on this core run, but on a core of our own it only delays the next look.
  // A thread that does not drive depends on a host, which may need this core at any time.
  const bool yields = !drives_ || lane_.shares_core_ || now_ - last_yield_ >= kSpinBetweenYields ||
                      lane_.mutex().is_wanted();
  {
    const Unlocked unlocked(lane_.mutex());
    if (!yields) return;
    now_ = clock_now();
    do {
      std::this_thread::yield();
      last_yield_ = clock_now();
    } while (lane_.mutex().is_wanted() && last_yield_ < spin_end_);
  }
  lane_.shares_core_ = last_yield_ - now_ >= kYieldThatSwitched;
}

bool Waiter::begin_nap() {
  if (!has_driven_ || !lane_.prepare_to_nap()) return false;
  lane_.shift_end_ = nap_end_ + lane_.longest_shift_.load();
  return true;
}

// A nap ends for the next timer too, which saves setting and reading the lane's timer descriptor.
Time Waiter::end_of_nap() const {
  return std::min({nap_end_, deadline_, lane_.context().timers().next_deadline()});
}

Waiter::Outcome Waiter::drive_in_place_of_nap() {
  drive(!has_driven_ && lane_.last_wait_ > kLongWait ? Lane::Look::kBeforeSleep
                                                     : Lane::Look::kOnce);
  return Outcome::kLookAgain;
}

[[gnu::noinline]] Waiter::Outcome Waiter::nap(ChangeSignal& signal) {
  lane_.driver_waits_for_ = &signal;
  const Time end = end_of_nap();
  // epoll can oversleep by a step, which is too much for a short time or the call's own timeout.
  const bool is_exact = end - now_ < kEpollStep || deadline_ - end < kEpollStep;
  pollfd reactor{lane_.reactor().descriptor(), POLLIN, 0};
  Reactor::Sleep sleep(lane_.reactor());
  bool interrupted = false;
  {
    // After an EINTR from poll there is no telling whether the handler had SA_RESTART. So signals
    // wait until the nap is over, and are looked at before they are let in.
    const Unlocked unlocked(lane_.mutex());
    const BlockedSignals blocked;
    if (is_exact) {
      poll_until({&reactor, 1}, end);
    } else {
      sleep.run(std::chrono::ceil<std::chrono::milliseconds>(end - now_));
    }
    interrupted = blocked.will_interrupt();
  }
  if (std::exchange(lane_.driver_waits_for_, nullptr) == nullptr) {
    eventfd_t wakes = 0;
    ::eventfd_read(lane_.driver_wake_.get(), &wakes);
  }
  lane_.reactor().adopt(sleep);
  finish_stage();
  return interrupted ? Outcome::kInterrupted : Outcome::kLookAgain;
}

Waiter::Outcome Waiter::wait(ChangeSignal& signal, std::uint32_t seen, ChangeSignal::Sleepers among,
                             Timer& alarm) {
  if (lane_.is_abandoned()) return Outcome::kInterrupted;
  if (now_ >= deadline_) return Outcome::kTimedOut;
  if (signal.count() != seen) {
    now_ = clock_now();
    return Outcome::kLookAgain;
  }
  if (is_spinning()) {
    do {
      spin_once();
    } while (signal.count() == seen && is_spinning() && now_ < deadline_);
    return Outcome::kLookAgain;
  }

  if (is_napping()) return begin_nap() ? nap(signal) : drive_in_place_of_nap();

  stop_driving();
  set_alarm(alarm);
  bool interrupted = false;
  {
    const AnnouncedSleep announced({&signal, seen});
    const Unlocked unlocked(lane_.mutex());
    interrupted = lane_.is_abandoned() || !signal.sleep(seen, kNever, among, cancellable_);
  }
  return interrupted ? Outcome::kInterrupted : finish_stage();
}

Waiter::Outcome Waiter::wait(std::span<pollfd> fds, const sigset_t& mask) {
  if (lane_.is_abandoned()) return Outcome::kInterrupted;
  if (now_ >= deadline_) return Outcome::kTimedOut;
  // Neither a spin nor a sleep that ends at once lets a signal in.
  if (now_ - signals_let_in_ >= kNapLength) {
    signals_let_in_ = now_;
    const Unlocked unlocked(lane_.mutex());
    if (!poll_until({}, now_, Cancellable::kNo, &mask)) return Outcome::kInterrupted;
  }
  if (is_spinning()) {
    spin_once();
    return Outcome::kLookAgain;
  }
  const bool naps = is_napping();
  if (naps && !begin_nap()) return drive_in_place_of_nap();
  if (!naps) stop_driving();
  fds.back() = {lane_.reactor().descriptor(), POLLIN, 0};
  const Time nap_end = end_of_nap();
  bool interrupted = false;
  {
    const Unlocked unlocked(lane_.mutex());
    interrupted = naps ? !poll_until(fds, nap_end, Cancellable::kNo, &mask)
                       : !poll_until(fds.first(fds.size() - 1), deadline_, cancellable_, &mask);
  }
  finish_stage();
  return interrupted ? Outcome::kInterrupted : Outcome::kLookAgain;
}

}  // namespace librds
