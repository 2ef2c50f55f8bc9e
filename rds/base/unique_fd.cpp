#include "rds/base/unique_fd.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "rds/base/descriptor_set.hpp"

namespace librds {
namespace {

constinit DescriptorSet marked;

}  // namespace

CloseOnFork::CloseOnFork(int fd) : fd_(fd) { marked.insert(fd_); }

CloseOnFork::~CloseOnFork() { marked.erase(fd_); }

void UniqueFd::reset() {
  const int fd = release();
  if (fd < 0) return;
  const int saved = errno;
  ::close(fd);
  errno = saved;
}

bool is_library_descriptor(int fd) { return marked.contains(fd); }

int next_library_descriptor(int first, int last) { return marked.next(first, last); }

void close_descriptors_after_fork() {
  // Not close(): a preloaded wrapper could want a lock that the fork left held.
  marked.drain([](int fd) { ::syscall(SYS_close, fd); });
}

}  // namespace librds
