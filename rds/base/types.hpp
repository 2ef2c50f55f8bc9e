// Small vocabulary types for the whole library.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>

namespace librds {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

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

}  // namespace librds
