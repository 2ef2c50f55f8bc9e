// Whether the program's threads have lately contended for the lane's lock. It is handed the time.
#pragma once

#include "rds/base/types.hpp"

namespace librds {

class Crowding {
 public:
  // As of the last review
  bool is_crowded() const { return is_crowded_; }

  void review(Time now, bool was_contended) {
    if (was_contended) last_contention_ = now;
    is_crowded_ = was_contended || (is_crowded_ && now - last_contention_ < kMemory);
  }

 private:
  static constexpr Duration kMemory = std::chrono::milliseconds(20);

  bool is_crowded_ = false;
  Time last_contention_;
};

}  // namespace librds
