#include "rds/base/unique_fd.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstdint>

namespace librds {
namespace {

// Linux's default ceiling on descriptor numbers. Untouched pages of the bitmap cost nothing.
constexpr int kMarkedLimit = 1 << 20;
std::array<std::atomic<std::uint64_t>, kMarkedLimit / 64> marked;

bool can_mark(int fd) { return fd >= 0 && fd < kMarkedLimit; }
std::uint64_t bit_of(int fd) { return std::uint64_t{1} << (fd % 64); }

}  // namespace

CloseOnFork::CloseOnFork(int fd) : fd_(fd) {
  if (can_mark(fd_)) marked[fd_ / 64].fetch_or(bit_of(fd_));
}

CloseOnFork::~CloseOnFork() {
  if (can_mark(fd_)) marked[fd_ / 64].fetch_and(~bit_of(fd_));
}

void UniqueFd::reset() {
  const int fd = release();
  if (fd < 0) return;
  const int saved = errno;
  ::close(fd);
  errno = saved;
}

void close_descriptors_after_fork() {
  for (std::size_t word = 0; word < marked.size(); ++word) {
    if (marked[word].load() == 0) continue;
    for (std::uint64_t bits = marked[word].exchange(0); bits != 0; bits &= bits - 1) {
      // Not close(): a preloaded wrapper could want a lock that the fork left held.
      ::syscall(SYS_close, word * 64 + std::countr_zero(bits));
    }
  }
}

}  // namespace librds
