// Ownership of the library's own descriptors. A forked child closes them all, or it would keep
// its parent's listeners and streams alive.
#pragma once

#include <utility>

namespace librds {

// Marks a descriptor that another library owns as one that a forked child closes.
class CloseOnFork {
 public:
  CloseOnFork() = default;
  explicit CloseOnFork(int fd);
  CloseOnFork(CloseOnFork&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  CloseOnFork& operator=(CloseOnFork other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~CloseOnFork();

  int get() const { return fd_; }

 private:
  int fd_ = -1;
};

class UniqueFd {
 public:
  UniqueFd() = default;
  // Takes the result of a system call, so -1 is allowed. Leaves errno alone.
  explicit UniqueFd(int fd) : mark_(fd) {}
  UniqueFd(UniqueFd&&) noexcept = default;
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    std::swap(mark_, other.mark_);
    other.reset();
    return *this;
  }
  ~UniqueFd() { reset(); }

  int get() const { return mark_.get(); }
  explicit operator bool() const { return get() >= 0; }
  // Hands the descriptor to the application.
  int release() { return std::exchange(mark_, {}).get(); }
  void reset();

 private:
  CloseOnFork mark_;
};

// Whether the library owns the descriptor. It needs no lock.
bool is_library_descriptor(int fd);
// The first such descriptor from `first` to `last`, or -1.
int next_library_descriptor(int first, int last);

// For a forked child, which must then never destroy the descriptors' owners.
void close_descriptors_after_fork();

}  // namespace librds
