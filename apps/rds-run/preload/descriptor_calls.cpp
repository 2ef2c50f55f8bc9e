// Duplicating and closing.
#include <fcntl.h>
#include <rds/rds.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdarg>
#include <cstdio>

#include "apps/rds-run/preload/route.hpp"

namespace librds::preload {
namespace {

// Whether to close `fd` with rds_close. If not, the system closes it, and for an RDS socket the
// library learns of that from the hang-up.
bool library_closes(int fd) { return is_rds(fd) && !borrows_memory() && !is_inside_library(); }

int as_copy_of(int fd, int copy) {
  if (copy < 0 || copy == fd) return copy;
  if (is_still_rds(fd)) {
    note_duplicate(fd, copy);
  } else {
    note_other(copy);
  }
  return copy;
}

// Runs a call that closes `fd` as a side effect. If that is an RDS socket, a duplicate outlives the
// call, so that the last close is the library's: it lingers, and frees the port before it returns.
int closing(int fd, auto call) {
  if (!library_closes(fd)) return call();
  const auto last = static_cast<int>(::syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, fd));
  const int result = call();
  const int code = errno;
  if (last >= 0) rds_close(last);
  errno = code;
  return result;
}

int duplicate_onto(int fd, int target, auto call) {
  if (!vacate(target)) return fail_with(EBUSY);
  return closing(target, [&] { return as_copy_of(fd, call()); });
}

int control(auto& original, int fd, int command, va_list rest) {
  // As in libc, a pointer is wide enough for any command's argument.
  const int result = original(fd, command, va_arg(rest, void*));
  return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? as_copy_of(fd, result) : result;
}

}  // namespace

RDS_WRAP(int, close, (int fd)) {
  if (is_protected(fd)) return 0;
  if (library_closes(fd)) return rds_close(fd);
  note_other(fd);
  return libc_close(fd);
}

RDS_WRAP(int, fclose, (FILE * stream)) {
  const int saved = errno;
  const int fd = stream != nullptr ? ::fileno_unlocked(stream) : -1;
  errno = saved;
  return closing(fd, [&] {
    note_other(fd);
    return libc_fclose(stream);
  });
}

namespace {

// Closes the range's RDS sockets and spares its protected descriptors. The runs of numbers between
// them go to `close_run`, which returns false if it fails.
bool close_all(int first, int last, auto close_run) {
  for (int fd = 0; (fd = next_special(first, last)) >= 0; first = fd + 1) {
    if (fd > first && !close_run(first, fd - 1)) return false;
    wrap_close(fd);
  }
  return first > last || close_run(first, last);
}

}  // namespace

RDS_WRAP(int, close_range, (unsigned first, unsigned last, int flags)) {
  if (libc_close_range.find() == nullptr) return fail_with(ENOSYS);
  if (first > last || first > INT_MAX || (flags & ~CLOSE_RANGE_UNSHARE) != 0) {
    return libc_close_range(first, last, flags);
  }
  // With CLOSE_RANGE_UNSHARE, the thread needs its own descriptor table before any is closed.
  if (flags != 0 && libc_close_range(UINT_MAX, UINT_MAX, flags) != 0) return -1;
  const bool closed = close_all(first, std::min<unsigned>(last, INT_MAX), [](int from, int to) {
    return libc_close_range(from, to, 0) == 0;
  });
  return closed ? 0 : -1;
}

RDS_WRAP(void, closefrom, (int first)) {
  close_all(std::max(first, 0), INT_MAX, [](int from, int to) {
    if (to == INT_MAX) {
      libc_closefrom(from);
    } else if (libc_close_range.find() == nullptr || libc_close_range(from, to, 0) != 0) {
      for (int fd = from; fd <= to; ++fd) libc_close(fd);
    }
    return true;
  });
}

RDS_WRAP(int, dup, (int fd)) { return as_copy_of(fd, libc_dup(fd)); }

RDS_WRAP(int, dup2, (int fd, int target)) {
  return duplicate_onto(fd, target, [&] { return libc_dup2(fd, target); });
}

RDS_WRAP(int, dup3, (int fd, int target, int flags)) {
  return duplicate_onto(fd, target, [&] { return libc_dup3(fd, target, flags); });
}

RDS_WRAP(int, fcntl, (int fd, int command, ...)) {
  va_list rest;
  va_start(rest, command);
  const int result = control(libc_fcntl, fd, command, rest);
  va_end(rest);
  return result;
}

RDS_WRAP(int, fcntl64, (int fd, int command, ...)) {
  va_list rest;
  va_start(rest, command);
  const int result = control(libc_fcntl64, fd, command, rest);
  va_end(rest);
  return result;
}

}  // namespace librds::preload
