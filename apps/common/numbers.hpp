// Numbers and times as people write them on a command line.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

namespace librds::tools {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;

inline double in_seconds(Duration time) { return std::chrono::duration<double>(time).count(); }
inline double in_microseconds(Duration time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

// Decimal, or with C's prefixes 0x and 0; then perhaps k, m or g for powers of 1024.
std::optional<std::uint64_t> parse_number(std::string_view text);

// Decimal seconds, or with a unit: s, sec, ms, msec, us, usec. At most a year.
std::optional<Duration> parse_duration(std::string_view text);

}  // namespace librds::tools
