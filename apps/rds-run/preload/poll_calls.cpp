// Waiting for descriptors. Where an RDS socket is among them, the waiting thread moves the messages
// itself, which saves a hand-off for each.
#include <rds/rds.h>
#include <sys/select.h>

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <span>

#include "apps/rds-run/preload/route.hpp"
#include "rds/api/c_boundary.hpp"
#include "rds/api/descriptor_wait.hpp"
#include "rds/base/descriptor_set.hpp"
#include "rds/io/clock.hpp"

namespace librds::preload {
namespace {

// The epoll descriptors that an RDS socket has been added to. A number that has since been reused
// only makes its waits slower.
constinit DescriptorSet epoll_sets;

bool has_rds(const pollfd* fds, nfds_t count) {
  return fds != nullptr && std::ranges::any_of(std::span(fds, count), is_rds, &pollfd::fd);
}

bool drives_for(int epoll) {
  return epoll_sets.contains(epoll) && !is_library_descriptor(epoll) && !is_inside_library() &&
         next_listed_descriptor(0, INT_MAX) >= 0;
}

bool is_valid(const timespec* timeout) {
  return timeout == nullptr ||
         (timeout->tv_sec >= 0 && timeout->tv_nsec >= 0 && timeout->tv_nsec < std::nano::den);
}

Duration duration_of(const timespec* timeout) {
  return timeout == nullptr ? Waiter::kForever
                            : to_duration(timeout->tv_sec, Duration(timeout->tv_nsec));
}

// A call that finds nothing still lets in the signals that its mask allows.
Result<int> with_pending_signals(const Result<int>& ready, const sigset_t* mask) {
  timespec no_time{};
  if (!ready.ok() || *ready > 0 || mask == nullptr ||
      ::syscall(SYS_ppoll, nullptr, 0, &no_time, mask, _NSIG / 8) == 0) {
    return ready;
  }
  return system_failure("a signal interrupted the call");
}

// The sets of one select. It does not use FD_ISSET, whose fortified form refuses a set that is
// larger than FD_SETSIZE.
class Selection {
 public:
  Selection(int count, fd_set* readers, fd_set* writers, fd_set* others)
      : count_(count),
        sets_{{{readers, POLLIN, POLLHUP | POLLERR},
               {writers, POLLOUT, POLLERR},
               {others, POLLPRI, 0}}} {}

  // Adopts the inherited RDS sockets in the sets, and returns whether librds should do the waiting.
  bool take_up_sockets() const {
    bool has_rds = false;
    for (int fd = 0; count_ > 0 && (fd = next_listed_descriptor(fd, count_ - 1)) >= 0; ++fd) {
      if (!is_rds(fd) || wanted_of(fd) == 0) continue;
      has_rds = true;
      // Above FD_SETSIZE the sets may be shorter than the count says, so the kernel does the
      // waiting.
      if (count_ > FD_SETSIZE) note_use(fd);
    }
    return has_rds && count_ <= FD_SETSIZE;
  }

  Result<int> wait(WaitLimits limits) {
    for (int fd = 0; fd < count_; ++fd) {
      if (const short wanted = wanted_of(fd)) fds_.push_back({fd, wanted, 0});
    }
    const Time deadline =
        limits.timeout == Waiter::kForever ? kNever : clock_now() + limits.timeout;
    for (;;) {
      Result<int> polled =
          with_pending_signals(poll_descriptors({fds_.data(), fds_.size()}, limits), limits.mask);
      if (!polled.ok()) return polled;
      int ready = 0;
      for (pollfd& entry : fds_) {
        if ((entry.revents & POLLNVAL) != 0) return Status(EBADF, "a descriptor is not open");
        const auto count =
            std::ranges::count_if(sets_, [&](const Set& set) { return set.shows(entry); });
        // poll reports a hang-up even if no set asks for it. A negative number makes poll skip it.
        if (entry.revents != 0 && count == 0) entry.fd = ~entry.fd;
        ready += static_cast<int>(count);
      }
      if (ready > 0 || *polled == 0) return report(ready);
      if (deadline != kNever) limits.timeout = std::max(deadline - clock_now(), Duration::zero());
    }
  }

 private:
  struct Set {
    unsigned long& word(int fd) const {
      return reinterpret_cast<unsigned long*>(bits)[fd / NFDBITS];
    }
    static unsigned long bit(int fd) { return 1UL << (fd % NFDBITS); }
    bool shows(const pollfd& entry) const {
      return (entry.events & event) != 0 && (entry.revents & (event | failures)) != 0;
    }

    fd_set* bits;
    short event;
    short failures;
  };

  short wanted_of(int fd) const {
    int wanted = 0;
    for (const Set& set : sets_) {
      if (set.bits != nullptr && (set.word(fd) & Set::bit(fd)) != 0) wanted |= set.event;
    }
    return static_cast<short>(wanted);
  }

  int report(int ready) const {
    for (const pollfd& entry : fds_) {
      const int fd = entry.fd < 0 ? ~entry.fd : entry.fd;
      for (const Set& set : sets_) {
        if (set.bits != nullptr && !set.shows(entry)) set.word(fd) &= ~Set::bit(fd);
      }
    }
    return ready;
  }

  int count_;
  std::array<Set, 3> sets_;
  boost::container::small_vector<pollfd, 16> fds_;
};

}  // namespace

RDS_WRAP(int, poll, (pollfd * fds, nfds_t count, int timeout_ms)) {
  if (!has_rds(fds, count)) return libc_poll(fds, count, timeout_ms);
  return rds_poll(fds, count, timeout_ms);
}

RDS_WRAP(int, __poll_chk, (pollfd * fds, nfds_t count, int timeout_ms, size_t room)) {
  if (count > room / sizeof *fds) return libc___poll_chk(fds, count, timeout_ms, room);
  return wrap_poll(fds, count, timeout_ms);
}

RDS_WRAP(int, ppoll, (pollfd * fds, nfds_t count, const timespec* timeout, const sigset_t* mask)) {
  if (!has_rds(fds, count) || !is_valid(timeout)) return libc_ppoll(fds, count, timeout, mask);
  return cancellable_c_call([&](Cancellable cancellable) {
    return with_pending_signals(
        poll_descriptors({fds, count}, {duration_of(timeout), cancellable, mask}), mask);
  });
}

RDS_WRAP(int, __ppoll_chk,
         (pollfd * fds, nfds_t count, const timespec* timeout, const sigset_t* mask, size_t room)) {
  if (count > room / sizeof *fds) return libc___ppoll_chk(fds, count, timeout, mask, room);
  return wrap_ppoll(fds, count, timeout, mask);
}

RDS_WRAP(int, pselect,
         (int count, fd_set* readers, fd_set* writers, fd_set* others, const timespec* timeout,
          const sigset_t* mask)) {
  Selection selection(count, readers, writers, others);
  if (!selection.take_up_sockets() || !is_valid(timeout) || is_inside_library()) {
    return libc_pselect(count, readers, writers, others, timeout, mask);
  }
  return cancellable_c_call([&](Cancellable cancellable) {
    return selection.wait({duration_of(timeout), cancellable, mask});
  });
}

RDS_WRAP(int, select,
         (int count, fd_set* readers, fd_set* writers, fd_set* others, timeval* timeout)) {
  if (!Selection(count, readers, writers, others).take_up_sockets() ||
      (timeout != nullptr && (timeout->tv_sec < 0 || timeout->tv_usec < 0))) {
    return libc_select(count, readers, writers, others, timeout);
  }
  if (timeout == nullptr) return wrap_pselect(count, readers, writers, others, nullptr, nullptr);
  const Duration whole = to_duration(
      timeout->tv_sec, std::chrono::microseconds(std::min<long>(timeout->tv_usec, INT_MAX)));
  const Time deadline = clock_now() + whole;
  const timespec given = to_timespec(whole);
  const int ready = wrap_pselect(count, readers, writers, others, &given, nullptr);
  // Linux's select writes the remaining time back to `timeout`.
  const timespec left = to_timespec(std::max(deadline - clock_now(), Duration::zero()));
  *timeout = {left.tv_sec, left.tv_nsec / 1000};
  return ready;
}

RDS_WRAP(int, epoll_ctl, (int epoll, int operation, int fd, epoll_event* event)) {
  if (operation == EPOLL_CTL_DEL || event == nullptr || !is_rds(fd)) {
    return libc_epoll_ctl(epoll, operation, fd, event);
  }
  note_use(fd);
  if (constexpr int kOn = 1; (event->events & EPOLLET) != 0) {
    rds_setsockopt(fd, SOL_RDS, RDS_EVERY_EDGE, &kOn, sizeof kOn);
  }
  // The Unix socket behind an RDS socket reports EPOLLWRBAND whenever it is writable.
  epoll_event without_band = *event;
  without_band.events &= ~EPOLLWRBAND;
  const int result = libc_epoll_ctl(epoll, operation, fd, &without_band);
  if (result == 0) epoll_sets.insert(epoll);
  return result;
}

RDS_WRAP(int, epoll_wait, (int epoll, epoll_event* events, int count, int timeout_ms)) {
  if (!drives_for(epoll)) return libc_epoll_wait(epoll, events, count, timeout_ms);
  return rds_epoll_wait(epoll, events, count, timeout_ms);
}

RDS_WRAP(int, epoll_pwait,
         (int epoll, epoll_event* events, int count, int timeout_ms, const sigset_t* mask)) {
  if (!drives_for(epoll)) return libc_epoll_pwait(epoll, events, count, timeout_ms, mask);
  return cancellable_c_call([&](Cancellable cancellable) {
    WaitLimits limits = WaitLimits::from_milliseconds(timeout_ms, cancellable);
    limits.mask = mask;
    return with_pending_signals(wait_for_epoll(epoll, events, count, limits), mask);
  });
}

}  // namespace librds::preload
