// The system's clocks, which only the lane and the socket calls read.
#pragma once

#include <ctime>

#include "rds/base/types.hpp"

namespace librds {

inline Time clock_now() { return std::chrono::steady_clock::now(); }
// It is several times cheaper to read, and is up to a scheduler's tick behind.
inline Time coarse_clock_now() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return Time(std::chrono::seconds(now.tv_sec) + Duration(now.tv_nsec));
}
inline Duration wall_clock_now() { return std::chrono::system_clock::now().time_since_epoch(); }

inline timespec to_timespec(Duration duration) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(duration);
  return {seconds.count(), (duration - seconds).count()};
}

// Saturates at a century, so that the result can be added to any time.
inline Duration to_duration(std::int64_t seconds, Duration fraction) {
  constexpr std::int64_t kCentury = 3'155'760'000;
  return std::chrono::seconds(seconds < kCentury ? seconds : kCentury) + fraction;
}

}  // namespace librds
