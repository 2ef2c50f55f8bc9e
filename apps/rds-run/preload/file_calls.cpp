// Reading and writing. The kernel's RDS reads as recv does, and refuses every write.
#include <rds/rds.h>
#include <sys/uio.h>

#include <algorithm>
#include <climits>
#include <cstdarg>
#include <span>

#include "apps/rds-run/preload/route.hpp"

namespace librds::preload {
namespace {

// The offset with which preadv2 and pwritev2 act as readv and writev.
constexpr off64_t kNoOffset = -1;

// The result that the kernel gives for these arguments before any socket sees the call, if any.
std::optional<ssize_t> early_result(const iovec* pieces, int count) {
  if (count < 0 || count > IOV_MAX) return fail_with(EINVAL);
  if (pieces == nullptr && count > 0) return fail_with(EFAULT);
  const auto is_empty = [](const iovec& piece) { return piece.iov_len == 0; };
  if (std::ranges::all_of(std::span(pieces, count), is_empty)) return 0;
  return std::nullopt;
}

ssize_t read_pieces(int fd, const iovec* pieces, int count, int flags = 0) {
  if (const std::optional<ssize_t> result = early_result(pieces, count)) return *result;
  msghdr message{nullptr, 0, const_cast<iovec*>(pieces), static_cast<size_t>(count)};
  return rds_recvmsg(fd, &message, (flags & RWF_NOWAIT) != 0 ? MSG_DONTWAIT : 0);
}

ssize_t read_piece(int fd, void* data, size_t size) {
  return size == 0 ? 0 : rds_recv(fd, data, size, 0);
}

ssize_t write_pieces(const iovec* pieces, int count) {
  const std::optional<ssize_t> result = early_result(pieces, count);
  return result ? *result : fail_with(EOPNOTSUPP);
}

// sendfile and splice are refused, because their data would reach the Unix socket that stands for
// the RDS socket.
bool touches_rds(int from, int to) { return is_still_rds(from) || is_still_rds(to); }

}  // namespace

RDS_WRAP(ssize_t, read, (int fd, void* data, size_t size)) {
  return is_still_rds(fd) ? read_piece(fd, data, size) : libc_read(fd, data, size);
}

RDS_WRAP(ssize_t, __read_chk, (int fd, void* data, size_t size, size_t room)) {
  if (size > room || !is_still_rds(fd)) return libc___read_chk(fd, data, size, room);
  return read_piece(fd, data, size);
}

RDS_WRAP(ssize_t, readv, (int fd, const iovec* pieces, int count)) {
  return is_still_rds(fd) ? read_pieces(fd, pieces, count) : libc_readv(fd, pieces, count);
}

RDS_WRAP(ssize_t, preadv2, (int fd, const iovec* pieces, int count, off_t offset, int flags)) {
  if (offset == kNoOffset && is_still_rds(fd)) return read_pieces(fd, pieces, count, flags);
  return libc_preadv2(fd, pieces, count, offset, flags);
}

RDS_WRAP(ssize_t, preadv64v2, (int fd, const iovec* pieces, int count, off64_t offset, int flags)) {
  if (offset == kNoOffset && is_still_rds(fd)) return read_pieces(fd, pieces, count, flags);
  return libc_preadv64v2(fd, pieces, count, offset, flags);
}

RDS_WRAP(ssize_t, write, (int fd, const void* data, size_t size)) {
  return is_still_rds(fd) ? fail_with(EOPNOTSUPP) : libc_write(fd, data, size);
}

RDS_WRAP(ssize_t, writev, (int fd, const iovec* pieces, int count)) {
  return is_still_rds(fd) ? write_pieces(pieces, count) : libc_writev(fd, pieces, count);
}

RDS_WRAP(ssize_t, pwritev2, (int fd, const iovec* pieces, int count, off_t offset, int flags)) {
  if (offset == kNoOffset && is_still_rds(fd)) return write_pieces(pieces, count);
  return libc_pwritev2(fd, pieces, count, offset, flags);
}

RDS_WRAP(ssize_t, pwritev64v2,
         (int fd, const iovec* pieces, int count, off64_t offset, int flags)) {
  if (offset == kNoOffset && is_still_rds(fd)) return write_pieces(pieces, count);
  return libc_pwritev64v2(fd, pieces, count, offset, flags);
}

RDS_WRAP(ssize_t, sendfile, (int to, int from, off_t* offset, size_t size)) {
  return touches_rds(from, to) ? fail_with(EINVAL) : libc_sendfile(to, from, offset, size);
}

RDS_WRAP(ssize_t, sendfile64, (int to, int from, off64_t* offset, size_t size)) {
  return touches_rds(from, to) ? fail_with(EINVAL) : libc_sendfile64(to, from, offset, size);
}

RDS_WRAP(ssize_t, splice,
         (int from, off64_t* from_offset, int to, off64_t* to_offset, size_t size,
          unsigned flags)) {
  if (touches_rds(from, to)) return fail_with(EINVAL);
  return libc_splice(from, from_offset, to, to_offset, size, flags);
}

RDS_WRAP(int, ioctl, (int fd, unsigned long request, ...)) {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (is_still_rds(fd)) return rds_ioctl(fd, request, argument);
  return libc_ioctl(fd, request, argument);
}

}  // namespace librds::preload
