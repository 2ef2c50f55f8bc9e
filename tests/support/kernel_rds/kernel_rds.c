/* Each librds call as the libc call that it is named after. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <rds/rds.h>
#include <rds/testing.h>
#include <stdarg.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

static _Thread_local int last_errno;

static ssize_t noted(ssize_t result) {
  if (result < 0) last_errno = errno;
  return result;
}

const char* rds_last_error(void) { return last_errno == 0 ? "" : strerror(last_errno); }

int rds_socket(int domain, int type, int protocol) { return noted(socket(domain, type, protocol)); }

int rds_bind(int fd, const struct sockaddr* address, socklen_t length) {
  return noted(bind(fd, address, length));
}

int rds_connect(int fd, const struct sockaddr* address, socklen_t length) {
  return noted(connect(fd, address, length));
}

int rds_getsockname(int fd, struct sockaddr* address, socklen_t* length) {
  return noted(getsockname(fd, address, length));
}

int rds_getpeername(int fd, struct sockaddr* address, socklen_t* length) {
  return noted(getpeername(fd, address, length));
}

ssize_t rds_send(int fd, const void* data, size_t size, int flags) {
  return noted(send(fd, data, size, flags));
}

ssize_t rds_sendto(int fd, const void* data, size_t size, int flags, const struct sockaddr* to,
                   socklen_t to_length) {
  return noted(sendto(fd, data, size, flags, to, to_length));
}

ssize_t rds_sendmsg(int fd, const struct msghdr* message, int flags) {
  return noted(sendmsg(fd, message, flags));
}

int rds_sendmmsg(int fd, struct mmsghdr* messages, unsigned int count, int flags) {
  return noted(sendmmsg(fd, messages, count, flags));
}

ssize_t rds_recv(int fd, void* data, size_t size, int flags) {
  return noted(recv(fd, data, size, flags));
}

ssize_t rds_recvfrom(int fd, void* data, size_t size, int flags, struct sockaddr* from,
                     socklen_t* from_length) {
  return noted(recvfrom(fd, data, size, flags, from, from_length));
}

ssize_t rds_recvmsg(int fd, struct msghdr* message, int flags) {
  return noted(recvmsg(fd, message, flags));
}

int rds_recvmmsg(int fd, struct mmsghdr* messages, unsigned int count, int flags,
                 struct timespec* timeout) {
  return noted(recvmmsg(fd, messages, count, flags, timeout));
}

int rds_setsockopt(int fd, int level, int name, const void* value, socklen_t length) {
  return noted(setsockopt(fd, level, name, value, length));
}

int rds_getsockopt(int fd, int level, int name, void* value, socklen_t* length) {
  return noted(getsockopt(fd, level, name, value, length));
}

int rds_ioctl(int fd, unsigned long request, ...) {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  return noted(ioctl(fd, request, argument));
}

int rds_fcntl(int fd, int command, ...) {
  va_list arguments;
  va_start(arguments, command);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  return noted(fcntl(fd, command, argument));
}

int rds_epoll_wait(int epoll_fd, struct epoll_event* events, int count, int timeout_ms) {
  return noted(epoll_wait(epoll_fd, events, count, timeout_ms));
}

int rds_poll(struct pollfd* fds, nfds_t count, int timeout_ms) {
  return noted(poll(fds, count, timeout_ms));
}

int rds_close(int fd) { return noted(close(fd)); }

/* The kernel has no such call. */
int rds_test_drop(const char* address, const char* peer) {
  (void)address;
  (void)peer;
  errno = EOPNOTSUPP;
  return noted(-1);
}
