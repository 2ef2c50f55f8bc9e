// Part of <rds/rds.hpp>: a wait in rds_poll that treats signals as a blocking receive does.
#ifndef LIBRDS_CPP_WAIT_HPP
#define LIBRDS_CPP_WAIT_HPP

#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <chrono>
#include <csignal>
#include <rds/cpp/error.hpp>

namespace rds {

namespace detail {

class Deadline {
 public:
  explicit Deadline(std::chrono::milliseconds limit)
      : end_(Clock::now() + std::chrono::milliseconds(std::max(0, saturate(limit.count())))) {}

  int milliseconds_left() const {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(end_ - Clock::now());
    return std::max(0, saturate(left.count()));
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point end_;
};

enum class Handler { kNone, kRestarting, kInterrupting };

inline Handler handler_of(int number) {
  // A fault in this thread cannot wait, and would kill the process if its signal were blocked.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
    if (number == fault) return Handler::kNone;
  }
  struct sigaction action {};
  if (sigaction(number, nullptr, &action) != 0 || action.sa_handler == SIG_DFL ||
      action.sa_handler == SIG_IGN) {
    return Handler::kNone;
  }
  return (action.sa_flags & SA_RESTART) != 0 ? Handler::kRestarting : Handler::kInterrupting;
}

// The program's signal handlers at one moment.
struct Handlers {
  Handlers() {
    for (int number = 1; number < NSIG; ++number) {
      const Handler handler = handler_of(number);
      restarting[static_cast<std::size_t>(number)] = handler == Handler::kRestarting;
      has_interrupting |= handler == Handler::kInterrupting;
    }
  }

  std::bitset<NSIG> restarting;
  bool has_interrupting = false;
};

// poll fails with EINTR after any handler, and does not say whose. So for as long as this object
// lives, the signals whose handlers have SA_RESTART are blocked, and make a descriptor readable
// instead. Their handlers run when it ends.
class RestartingSignals {
 public:
  explicit RestartingSignals(const Handlers& handlers) {
    if (handlers.restarting.none()) return;
    sigemptyset(&held_);
    pthread_sigmask(SIG_BLOCK, nullptr, &mask_before_);
    for (int number = 1; number < NSIG; ++number) {
      const bool restarts = handlers.restarting[static_cast<std::size_t>(number)];
      if (restarts && sigismember(&mask_before_, number) == 0) sigaddset(&held_, number);
    }
    fd_ = signalfd(-1, &held_, SFD_CLOEXEC);
    if (fd_ >= 0) pthread_sigmask(SIG_BLOCK, &held_, nullptr);
  }
  RestartingSignals(const RestartingSignals&) = delete;
  RestartingSignals& operator=(const RestartingSignals&) = delete;
  ~RestartingSignals() {
    if (fd_ < 0) return;
    rds_close(fd_);  // Unlike close, it is no point of cancellation, which a destructor cannot be.
    pthread_sigmask(SIG_SETMASK, &mask_before_, nullptr);
  }

  int fd() const { return fd_; }

  // Whether a signal has come whose handler has since been replaced by one without SA_RESTART.
  bool will_interrupt() const {
    sigset_t pending;
    sigpending(&pending);
    for (int number = 1; number < NSIG; ++number) {
      const bool has_come = sigismember(&pending, number) == 1 && sigismember(&held_, number) == 1;
      if (has_come && handler_of(number) == Handler::kInterrupting) return true;
    }
    return false;
  }

 private:
  sigset_t held_{};
  sigset_t mask_before_{};
  int fd_ = -1;
};

// Returns the events that have come, or none after a handler that has SA_RESTART.
inline short poll_once(int fd, short events, int milliseconds) {
  // Asking takes a system call for each signal, so a thread asks again only after an EINTR.
  thread_local Handlers known;
  const RestartingSignals signals(known);
  pollfd watched[2] = {{fd, events, 0}, {signals.fd(), POLLIN, 0}};
  std::error_code error = error_of(rds_poll(watched, 2, milliseconds));
  if (!error && watched[0].revents == 0 && watched[1].revents != 0 && signals.will_interrupt()) {
    error = fail(EINTR, "a signal interrupted the call");
  }
  if (error.value() == EINTR) {
    const Handlers before = std::exchange(known, Handlers());
    const bool has_new = (known.restarting & ~before.restarting).any();
    if (has_new && !before.has_interrupting && !known.has_interrupting) return 0;
  }
  check(error);
  return watched[0].revents;
}

// False if the time ran out.
inline bool wait_for_events(int fd, short events, std::chrono::milliseconds limit) {
  if (fd < 0) check(fail(EBADF, "the socket is closed"));
  const Deadline deadline(limit);
  pollfd watched{fd, events, 0};
  check(rds_poll(&watched, 1, 0));
  while (watched.revents == 0 && deadline.milliseconds_left() > 0) {
    watched.revents = poll_once(fd, events, deadline.milliseconds_left());
  }
  return watched.revents != 0;
}

// The socket has one POLLOUT for all of its destinations. So a sender that waits for one of them
// asks again after this long, in case another's refusal has hidden its turn.
inline constexpr std::chrono::milliseconds kRetryOfRefusedSend{50};
// POLLOUT can also stay on for another destination, or because the socket monitors congestion. This
// pause keeps the sender from spinning then.
inline constexpr std::chrono::milliseconds kPauseAfterFalsePollout{1};

inline bool is_refusal(std::error_code error) {
  return error.value() == EAGAIN || error.value() == ENOBUFS;
}

}  // namespace detail

}  // namespace rds

#endif  // LIBRDS_CPP_WAIT_HPP
