// Part of <rds/rds.hpp>: a wait in rds_poll that treats signals as a blocking receive does.
#ifndef LIBRDS_CPP_WAIT_HPP
#define LIBRDS_CPP_WAIT_HPP

#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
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

// poll fails with EINTR after any handler, and does not say whose. So for as long as this object
// lives, the signals whose handlers have SA_RESTART are blocked, and make a descriptor readable
// instead. Their handlers run when it ends.
class RestartingSignals {
 public:
  RestartingSignals() {
    sigset_t restarting;
    sigemptyset(&restarting);
    pthread_sigmask(SIG_BLOCK, nullptr, &mask_before_);
    bool has_any = false;
    for (int number = 1; number < NSIG; ++number) {
      if (sigismember(&mask_before_, number) == 0 && restarts(number)) {
        has_any |= sigaddset(&restarting, number) == 0;
      }
    }
    if (has_any) fd_ = signalfd(-1, &restarting, SFD_CLOEXEC);
    if (fd_ >= 0) pthread_sigmask(SIG_BLOCK, &restarting, nullptr);
  }
  RestartingSignals(const RestartingSignals&) = delete;
  RestartingSignals& operator=(const RestartingSignals&) = delete;
  ~RestartingSignals() {
    if (fd_ < 0) return;
    rds_close(fd_);  // Unlike close, it is no point of cancellation, which a destructor cannot be.
    pthread_sigmask(SIG_SETMASK, &mask_before_, nullptr);
  }

  int fd() const { return fd_; }

 private:
  static bool restarts(int number) {
    // A fault in this thread cannot wait, and would kill the process if its signal were blocked.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
      if (number == fault) return false;
    }
    struct sigaction action {};
    return sigaction(number, nullptr, &action) == 0 && (action.sa_flags & SA_RESTART) != 0 &&
           action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
  }

  sigset_t mask_before_{};
  int fd_ = -1;
};

// False if the time ran out.
inline bool wait_for_events(int fd, short events, std::chrono::milliseconds limit) {
  if (fd < 0) check(fail(EBADF, "the socket is closed"));
  const Deadline deadline(limit);
  pollfd watched[2] = {{fd, events, 0}, {-1, POLLIN, 0}};
  check(rds_poll(watched, 1, 0));
  while (watched[0].revents == 0 && deadline.milliseconds_left() > 0) {
    const RestartingSignals signals;
    watched[1].fd = signals.fd();
    check(rds_poll(watched, 2, deadline.milliseconds_left()));
  }
  return watched[0].revents != 0;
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
