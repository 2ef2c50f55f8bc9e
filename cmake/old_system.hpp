// What the headers of an old system lack. Only there does the build put this before each source
// file. The running kernel may be newer than the headers; the code copes if it is not.
#pragma once

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#if !defined(__x86_64__) && !defined(__aarch64__)
#error "These numbers are those of x86-64 and aarch64. Other architectures need newer headers."
#endif

// Linux 5.1
#ifndef SO_TIMESTAMP_NEW
#define SO_TIMESTAMP_OLD SO_TIMESTAMP
#define SO_TIMESTAMPNS_OLD SO_TIMESTAMPNS
#define SO_TIMESTAMP_NEW 63
#define SO_TIMESTAMPNS_NEW 64
#endif
#ifndef SO_RCVTIMEO_NEW
#define SO_RCVTIMEO_OLD SO_RCVTIMEO
#define SO_SNDTIMEO_OLD SO_SNDTIMEO
#define SO_RCVTIMEO_NEW 66
#define SO_SNDTIMEO_NEW 67
#endif

// Linux 5.3
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

// Linux 5.9
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef CLOSE_RANGE_UNSHARE
#define CLOSE_RANGE_UNSHARE (1U << 1)
#endif

// Linux 5.14
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#if !__GLIBC_PREREQ(2, 34)
static inline void closefrom(int first) {
  if (::syscall(SYS_close_range, first, ~0U, 0) == 0) return;
  for (long fd = first, end = ::sysconf(_SC_OPEN_MAX); fd < end; ++fd) ::syscall(SYS_close, fd);
}
#endif
