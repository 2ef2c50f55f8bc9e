// Ownership of the library's own descriptors, in a table that belongs to the program.
//
// - They get high numbers. So they are never 0 to 2, and after the program has closed them in bulk
//   they stay closed for long, because the system always gives out the lowest free number.
// - Their open files carry a tag, so the library never closes a number that has been reused.
// - They can be abandoned all at once: in a forked child, which would otherwise keep its parent's
//   listeners and streams alive, and after the program has closed some.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <utility>

namespace librds {

// Counts a descriptor that another library has opened, and will close, among our own.
class CloseOnFork {
 public:
  CloseOnFork() = default;
  explicit CloseOnFork(int fd);
  CloseOnFork(CloseOnFork&& other) noexcept
      : fd_(std::exchange(other.fd_, -1)), generation_(other.generation_) {}
  CloseOnFork& operator=(CloseOnFork other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(generation_, other.generation_);
    return *this;
  }
  ~CloseOnFork();

  // -1 once the descriptor has been abandoned.
  int get() const {
    return generation_ == current_generation_.load(std::memory_order_relaxed) ? fd_ : -1;
  }

 private:
  friend void abandon_library_descriptors();

  static inline constinit std::atomic<std::uint32_t> current_generation_ = 0;
  int fd_ = -1;
  std::uint32_t generation_ = 0;
};

class UniqueFd {
 public:
  UniqueFd() = default;
  // Takes the result of a system call, so -1 is allowed, and moves it to a high number: use `get`
  // from then on. Leaves errno alone, unless no number above 2 is free.
  explicit UniqueFd(int fd);
  UniqueFd(UniqueFd&&) noexcept = default;
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    std::swap(mark_, other.mark_);
    other.reset();
    return *this;
  }
  ~UniqueFd() { reset(); }

  int get() const { return mark_.get(); }
  explicit operator bool() const { return get() >= 0; }
  // Hands the descriptor to the program, under the lowest free number as socket(2) would.
  int give_to_program(bool closes_on_exec);
  // Leaves the closing to the caller.
  int release() { return std::exchange(mark_, {}).get(); }
  void reset();

 private:
  CloseOnFork mark_;
};

// Put one around each call that opens descriptors. It fills those of 0 to 2 that are closed with
// placeholders, on which reads and writes fail as before. Without it, what another thread prints
// could reach the new descriptor before UniqueFd has moved it.
class StandardNumbersReserved {
 public:
  StandardNumbersReserved();
  StandardNumbersReserved(const StandardNumbersReserved&) = delete;
  StandardNumbersReserved& operator=(const StandardNumbersReserved&) = delete;
  // Leaves errno alone.
  ~StandardNumbersReserved();

 private:
  std::array<bool, 3> is_placeholder_{};
};

// Runs `open`, which returns a new descriptor or -1, with the standard numbers reserved.
UniqueFd open_descriptor(auto open) {
  const StandardNumbersReserved reserved;
  return UniqueFd(open());
}

// A copy that the library owns, or none.
UniqueFd duplicate_descriptor(int fd);

// Whether the library owns the descriptor. It needs no lock.
bool is_library_descriptor(int fd);
// The first such descriptor from `first` to `last`, or -1.
int next_library_descriptor(int first, int last);

// Whether some of the library's descriptors have low numbers for want of high ones. A bulk close
// can then take those alone.
bool library_has_low_descriptors();
// Whether the program has closed descriptors of the library. It asks the system only about the
// lowest and the highest, one of which any bulk close takes.
bool library_descriptors_were_closed();
// Closes the descriptors that are still the library's, and empties all their owners.
void abandon_library_descriptors();

}  // namespace librds
