#include "rds/base/unique_fd.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>

#include "rds/base/descriptor_set.hpp"

namespace librds {
namespace {

constexpr int kFirstOrdinaryNumber = STDERR_FILENO + 1;
// This leaves the program all the numbers that select(2) can watch. A higher one would only make
// the kernel's table larger, and each fork slower.
constexpr rlim_t kPreferredNumber = 1024;

constinit DescriptorSet marked;
// Set when the system gives out a number that the library still counted as its own.
constinit std::atomic<bool> has_met_own_number = false;
// The first high number, once the high numbers have run out. Until then 0.
constinit std::atomic<int> spilled_below = 0;

// This is a raw system call, because a preloaded wrapper may have replaced fcntl.
int raw_fcntl(int fd, int command, long argument = 0) {
  return static_cast<int>(::syscall(SYS_fcntl, fd, command, argument));
}

// The tag is the choice of a signal for O_ASYNC. It belongs to the open file, every kind of file
// has it, and hardly any program makes it. Choosing SIGIO, the default, changes no behaviour.
void tag(int fd) {
  if (raw_fcntl(fd, F_GETSIG) == 0) raw_fcntl(fd, F_SETSIG, SIGIO);
}

// Where a sandbox refuses the question, any open descriptor passes.
bool has_tag(int fd) {
  const int signal = raw_fcntl(fd, F_GETSIG);
  return signal > 0 || (signal < 0 && errno != EBADF);
}

int first_high_number() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return std::max(static_cast<int>(std::min(files.rlim_cur / 2, kPreferredNumber)),
                  kFirstOrdinaryNumber);
}

// The high numbers are all taken. The next best are those just below them, which a program is the
// last to close or reuse.
int copy_to_lower_number(int fd, int first_high) {
  constexpr int kSteps = 8;
  spilled_below = first_high;
  for (int step = kSteps - 1; step >= 0; --step) {
    const int first = std::max(first_high * step / kSteps, kFirstOrdinaryNumber);
    if (fd >= first) return fd;
    if (const int copy = raw_fcntl(fd, F_DUPFD_CLOEXEC, first); copy >= 0) return copy;
  }
  return -1;
}

int move_to_high_number(int fd) {
  if (fd < 0) return fd;
  const int saved = errno;
  const int first = first_high_number();
  int moved = fd < first ? raw_fcntl(fd, F_DUPFD_CLOEXEC, first) : fd;
  if (moved < 0) moved = copy_to_lower_number(fd, first);
  if (moved != fd) ::close(fd);
  errno = moved < 0 ? EMFILE : saved;
  return moved;
}

}  // namespace

CloseOnFork::CloseOnFork(int fd) : fd_(fd), generation_(current_generation_) {
  if (fd < 0) return;
  const int saved = errno;
  if (marked.contains(fd)) has_met_own_number = true;
  tag(fd);
  marked.insert(fd);
  errno = saved;
}

CloseOnFork::~CloseOnFork() { marked.erase(get()); }

UniqueFd::UniqueFd(int fd) : mark_(move_to_high_number(fd)) {}

int UniqueFd::give_to_program(bool closes_on_exec) {
  const int own = release();
  raw_fcntl(own, F_SETSIG, 0);
  const int copy = raw_fcntl(own, F_DUPFD_CLOEXEC, 0);
  const int given = copy < 0 ? own : std::min(own, copy);
  if (copy >= 0) ::syscall(SYS_close, std::max(own, copy));
  if (!closes_on_exec) raw_fcntl(given, F_SETFD, 0);
  return given;
}

void UniqueFd::reset() {
  const int fd = release();
  if (fd < 0) return;
  const int saved = errno;
  if (has_tag(fd)) ::close(fd);
  errno = saved;
}

StandardNumbersReserved::StandardNumbersReserved() {
  std::array<pollfd, 3> standard{{{STDIN_FILENO}, {STDOUT_FILENO}, {STDERR_FILENO}}};
  timespec no_wait{};
  ::syscall(SYS_ppoll, standard.data(), standard.size(), &no_wait, nullptr, 0);
  for (const pollfd& entry : standard) {
    if (entry.revents != POLLNVAL) continue;
    // /dev/null would not do: a bare container may lack it, and it would accept writes.
    const long fd = ::syscall(SYS_openat, AT_FDCWD, "/", O_PATH | O_CLOEXEC);
    if (fd >= kFirstOrdinaryNumber) ::syscall(SYS_close, fd);
    if (fd < 0 || fd >= kFirstOrdinaryNumber) return;
    is_placeholder_[fd] = true;
  }
}

StandardNumbersReserved::~StandardNumbersReserved() {
  const int saved = errno;
  for (int fd = 0; fd < kFirstOrdinaryNumber; ++fd) {
    // The program may have put a file of its own there meanwhile.
    if (is_placeholder_[fd] && (raw_fcntl(fd, F_GETFL) & O_PATH) != 0) ::syscall(SYS_close, fd);
  }
  errno = saved;
}

UniqueFd duplicate_descriptor(int fd) {
  return open_descriptor(
      [fd] { return static_cast<int>(::syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0)); });
}

bool is_library_descriptor(int fd) { return marked.contains(fd); }

int next_library_descriptor(int first, int last) { return marked.next(first, last); }

bool library_has_low_descriptors() {
  const int end = spilled_below.load(std::memory_order_relaxed);
  return end > 0 && marked.next(0, end - 1) >= 0;
}

bool library_descriptors_were_closed() {
  // The second look is for a descriptor that another thread of the library was just closing.
  const auto was_closed = [](int fd) {
    return fd >= 0 && !has_tag(fd) && marked.contains(fd) && !has_tag(fd);
  };
  return has_met_own_number || was_closed(marked.next(0, INT_MAX)) || was_closed(marked.largest());
}

void abandon_library_descriptors() {
  const int saved = errno;
  ++CloseOnFork::current_generation_;
  marked.drain([](int fd) {
    // This is a raw system call: a preloaded wrapper of close could want a lock that a fork left
    // held.
    if (has_tag(fd)) ::syscall(SYS_close, fd);
  });
  has_met_own_number = false;
  errno = saved;
}

}  // namespace librds
