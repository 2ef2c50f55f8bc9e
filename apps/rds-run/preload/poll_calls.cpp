// Waiting for descriptors. The system's calls work on an RDS socket once this process has used it.
#include <poll.h>
#include <rds/rds.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include <algorithm>
#include <span>
#include <vector>

#include "apps/rds-run/preload/route.hpp"

namespace librds::preload {
namespace {

bool has_rds(const pollfd* fds, nfds_t count) {
  return fds != nullptr && std::ranges::any_of(std::span(fds, count), is_rds, &pollfd::fd);
}

// Not FD_ISSET, whose fortified form refuses a set that is larger than FD_SETSIZE.
bool is_in(int fd, const fd_set* set) {
  const auto* words = reinterpret_cast<const unsigned long*>(set);
  return set != nullptr && ((words[fd / NFDBITS] >> (fd % NFDBITS)) & 1) != 0;
}

void note_uses(int count, const fd_set* readers, const fd_set* writers) {
  if (count <= 0) return;
  for (int fd = 0; (fd = next_listed_descriptor(fd, count - 1)) >= 0; ++fd) {
    if (is_in(fd, readers) || is_in(fd, writers)) note_use(fd);
  }
}

// The Unix socket behind an RDS socket reports POLLWRBAND whenever it is writable.
bool asks_for_band(const pollfd& entry) {
  return (entry.events & POLLWRBAND) != 0 && is_rds(entry.fd);
}

}  // namespace

RDS_WRAP(int, poll, (pollfd * fds, nfds_t count, int timeout_ms)) {
  if (!has_rds(fds, count)) return libc_poll(fds, count, timeout_ms);
  return rds_poll(fds, count, timeout_ms);
}

RDS_WRAP(int, __poll_chk, (pollfd * fds, nfds_t count, int timeout_ms, size_t room)) {
  if (count > room / sizeof *fds) return libc___poll_chk(fds, count, timeout_ms, room);
  return wrap_poll(fds, count, timeout_ms);
}

// Only the system can change the signal mask and sleep in one step.
RDS_WRAP(int, ppoll, (pollfd * fds, nfds_t count, const timespec* timeout, const sigset_t* mask)) {
  if (!has_rds(fds, count)) return libc_ppoll(fds, count, timeout, mask);
  if (const int ready = rds_poll(fds, count, 0); ready != 0) return ready;
  if (std::none_of(fds, fds + count, asks_for_band)) return libc_ppoll(fds, count, timeout, mask);

  std::vector<pollfd> copy;
  try {
    copy.assign(fds, fds + count);
  } catch (const std::bad_alloc&) {
    return fail_with(ENOMEM);
  }
  for (pollfd& entry : copy) {
    if (asks_for_band(entry)) entry.events = static_cast<short>(entry.events & ~POLLWRBAND);
  }
  const int ready = libc_ppoll(copy.data(), count, timeout, mask);
  for (nfds_t i = 0; i < count; ++i) fds[i].revents = copy[i].revents;
  return ready;
}

RDS_WRAP(int, __ppoll_chk,
         (pollfd * fds, nfds_t count, const timespec* timeout, const sigset_t* mask, size_t room)) {
  if (count > room / sizeof *fds) return libc___ppoll_chk(fds, count, timeout, mask, room);
  return wrap_ppoll(fds, count, timeout, mask);
}

RDS_WRAP(int, select,
         (int count, fd_set* readers, fd_set* writers, fd_set* others, timeval* timeout)) {
  note_uses(count, readers, writers);
  return libc_select(count, readers, writers, others, timeout);
}

RDS_WRAP(int, pselect,
         (int count, fd_set* readers, fd_set* writers, fd_set* others, const timespec* timeout,
          const sigset_t* mask)) {
  note_uses(count, readers, writers);
  return libc_pselect(count, readers, writers, others, timeout, mask);
}

RDS_WRAP(int, epoll_ctl, (int epoll, int operation, int fd, epoll_event* event)) {
  if (operation == EPOLL_CTL_DEL || event == nullptr || !is_rds(fd)) {
    return libc_epoll_ctl(epoll, operation, fd, event);
  }
  note_use(fd);
  epoll_event without_band = *event;
  without_band.events &= ~EPOLLWRBAND;
  return libc_epoll_ctl(epoll, operation, fd, &without_band);
}

}  // namespace librds::preload
