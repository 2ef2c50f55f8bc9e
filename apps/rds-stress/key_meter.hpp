// How soon RDMA keys are issued again. A key that returns quickly lets a late transfer land in the
// wrong buffer.
#pragma once

#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "apps/common/histogram.hpp"

namespace librds::tools::stress {

// Thread-safe.
class KeyMeter {
 public:
  struct Reading {
    std::uint64_t issued = 0;
    Histogram reuses;  // The time since the same key was last issued
  };

  void add(std::uint32_t key, Clock::time_point now);
  // What happened since the last reading. Keys older than ten seconds are forgotten.
  Reading take(Clock::time_point now);

 private:
  std::mutex mutex_;
  std::unordered_map<std::uint32_t, Clock::time_point> issued_at_;
  Reading reading_;
};

}  // namespace librds::tools::stress
