// What a process has used so far.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>

namespace librds::bench {

struct Usage {
  // `helper` is another process whose CPU time counts too, or 0.
  static Usage now(pid_t helper);

  std::chrono::steady_clock::time_point time;
  std::chrono::nanoseconds cpu{};
  std::uint64_t allocations = 0;
};

std::int64_t resident_bytes();

}  // namespace librds::bench
