// What a test has done to the frames that go from one address to another.
#pragma once

#include <cstdint>

#include "rds/base/types.hpp"

namespace librds {

struct LoopFaults {
  bool is_held = false;
  Duration delay{};
  std::uint64_t bytes_per_second = 0;  // 0 is no limit.

  bool operator==(const LoopFaults&) const = default;
};

}  // namespace librds
