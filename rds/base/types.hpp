// Small vocabulary types for the whole library.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace librds {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

// Returns the end of the copy. GCC 12's std::ranges::copy would move one byte at a time.
inline std::byte* copy_bytes(Bytes from, std::byte* to) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
  return to + from.size();
}

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;
inline constexpr Time kNever = Time::max();

// Base of objects that others point to.
class Pinned {
 public:
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;

 protected:
  Pinned() = default;
  ~Pinned() = default;
};

// Reads a record once, so that what has been checked is what is used.
template <typename Record>
void copy_once(const Record& untrusted, Record& copy) {
  std::memcpy(&copy, &untrusted, sizeof copy);
  asm volatile("" : : "r"(&copy) : "memory");
}

template <typename Record>
Record copy_of(const Record& untrusted) {
  Record copy;
  copy_once(untrusted, copy);
  return copy;
}

}  // namespace librds
