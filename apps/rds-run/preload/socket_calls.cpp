// The calls that only sockets have.
#include <rds/rds.h>

#include <cstring>

#include "apps/rds-run/preload/descriptors.hpp"
#include "apps/rds-run/preload/route.hpp"
#include "rds/api/c_boundary.hpp"
#include "rds/api/library.hpp"

namespace librds::preload {
namespace {

// An unmodified program never calls rds_last_error, so this logs the reason for a failure.
int explained(const char* call, int result, bool is_like_kernel(int code)) {
  if (result >= 0) return result;
  const int code = errno;
  c_call([&] {
    const std::lock_guard lock(Library::mutex());
    const std::string line = concat(call, " failed: ", rds_last_error());
    if (Library::current() == nullptr) {
      if (!is_like_kernel(code)) log_to_stderr(LogLevel::kError, line);
    } else if (Log& log = Library::current()->lane().context().log(); is_like_kernel(code)) {
      log.info(line);
    } else {
      log.warning(line);
    }
    return Status();
  });
  return fail_with(code);
}

int as_other(int fd) {
  note_other(fd);
  return fd;
}

void note_passed_descriptors(msghdr& message) {
  if (message.msg_control == nullptr) return;
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr;
       part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
      note_foreign(fd);
    }
  }
}

}  // namespace

RDS_WRAP(int, socket, (int domain, int type, int protocol)) {
  if (domain != AF_RDS) return as_other(libc_socket(domain, type, protocol));
  return explained("socket", rds_socket(domain, type, protocol),
                   [](int code) { return code == ESOCKTNOSUPPORT || code == EMFILE; });
}

RDS_WRAP(int, socketpair, (int domain, int type, int protocol, int* ends)) {
  if (domain == AF_RDS) {
    const int fd = wrap_socket(domain, type, protocol);
    if (fd < 0) return fd;
    rds_close(fd);
    return fail_with(EOPNOTSUPP);
  }
  const int result = libc_socketpair(domain, type, protocol, ends);
  if (result == 0) {
    note_other(ends[0]);
    note_other(ends[1]);
  }
  return result;
}

RDS_WRAP(int, bind, (int fd, const sockaddr* name, socklen_t length)) {
  if (!is_rds(fd)) return libc_bind(fd, name, length);
  return explained("bind", rds_bind(fd, name, length), [](int code) {
    return code == EINVAL || code == EADDRINUSE || code == EADDRNOTAVAIL || code == ENOPROTOOPT ||
           code == EFAULT;
  });
}

RDS_WRAP(int, connect, (int fd, const sockaddr* name, socklen_t length)) {
  return route(rds_connect, libc_connect, fd, name, length);
}

RDS_WRAP(int, getsockname, (int fd, sockaddr* name, socklen_t* length)) {
  return route(rds_getsockname, libc_getsockname, fd, name, length);
}

RDS_WRAP(int, getpeername, (int fd, sockaddr* name, socklen_t* length)) {
  return route(rds_getpeername, libc_getpeername, fd, name, length);
}

RDS_WRAP(int, setsockopt, (int fd, int level, int name, const void* value, socklen_t length)) {
  return route(rds_setsockopt, libc_setsockopt, fd, level, name, value, length);
}

RDS_WRAP(int, getsockopt, (int fd, int level, int name, void* value, socklen_t* length)) {
  return route(rds_getsockopt, libc_getsockopt, fd, level, name, value, length);
}

RDS_WRAP(ssize_t, send, (int fd, const void* data, size_t size, int flags)) {
  return route(rds_send, libc_send, fd, data, size, flags);
}

RDS_WRAP(ssize_t, sendto,
         (int fd, const void* data, size_t size, int flags, const sockaddr* to, socklen_t length)) {
  return route(rds_sendto, libc_sendto, fd, data, size, flags, to, length);
}

RDS_WRAP(ssize_t, sendmsg, (int fd, const msghdr* message, int flags)) {
  return route(rds_sendmsg, libc_sendmsg, fd, message, flags);
}

RDS_WRAP(int, sendmmsg, (int fd, mmsghdr* messages, unsigned count, int flags)) {
  return route(rds_sendmmsg, libc_sendmmsg, fd, messages, count, flags);
}

RDS_WRAP(ssize_t, recv, (int fd, void* data, size_t size, int flags)) {
  return route(rds_recv, libc_recv, fd, data, size, flags);
}

RDS_WRAP(ssize_t, recvfrom,
         (int fd, void* data, size_t size, int flags, sockaddr* from, socklen_t* length)) {
  return route(rds_recvfrom, libc_recvfrom, fd, data, size, flags, from, length);
}

// The fortified forms leave an overflow to libc, which ends the program.
RDS_WRAP(ssize_t, __recv_chk, (int fd, void* data, size_t size, size_t room, int flags)) {
  if (size > room || !is_rds(fd)) return libc___recv_chk(fd, data, size, room, flags);
  return wrap_recv(fd, data, size, flags);
}

RDS_WRAP(ssize_t, __recvfrom_chk,
         (int fd, void* data, size_t size, size_t room, int flags, sockaddr* from,
          socklen_t* length)) {
  if (size > room || !is_rds(fd)) {
    return libc___recvfrom_chk(fd, data, size, room, flags, from, length);
  }
  return wrap_recvfrom(fd, data, size, flags, from, length);
}

RDS_WRAP(ssize_t, recvmsg, (int fd, msghdr* message, int flags)) {
  if (is_rds(fd)) return rds_recvmsg(fd, message, flags);
  const ssize_t size = libc_recvmsg(fd, message, flags);
  if (size >= 0) note_passed_descriptors(*message);
  return size;
}

RDS_WRAP(int, recvmmsg, (int fd, mmsghdr* messages, unsigned count, int flags, timespec* timeout)) {
  if (is_rds(fd)) return rds_recvmmsg(fd, messages, count, flags, timeout);
  const int received = libc_recvmmsg(fd, messages, count, flags, timeout);
  for (int i = 0; i < received; ++i) note_passed_descriptors(messages[i].msg_hdr);
  return received;
}

RDS_WRAP(int, listen, (int fd, int backlog)) {
  return is_rds(fd) ? fail_with(EOPNOTSUPP) : libc_listen(fd, backlog);
}

RDS_WRAP(int, accept, (int fd, sockaddr* name, socklen_t* length)) {
  return is_rds(fd) ? fail_with(EOPNOTSUPP) : as_other(libc_accept(fd, name, length));
}

RDS_WRAP(int, accept4, (int fd, sockaddr* name, socklen_t* length, int flags)) {
  return is_rds(fd) ? fail_with(EOPNOTSUPP) : as_other(libc_accept4(fd, name, length, flags));
}

RDS_WRAP(int, shutdown, (int fd, int how)) {
  return is_rds(fd) ? fail_with(EOPNOTSUPP) : libc_shutdown(fd, how);
}

}  // namespace librds::preload
