// How busy the machine's CPUs are, from /proc/stat.
#pragma once

#include <cstdint>

namespace librds::tools::stress {

// In clock ticks, summed over the CPUs.
struct CpuTimes {
  std::int64_t busy = 0;
  std::int64_t idle = 0;

  static CpuTimes now();
  double busy_percent_since(const CpuTimes& earlier) const;
};

}  // namespace librds::tools::stress
