// Relieves a first path that threads contend for, by moving one of its sockets to a path of its
// own.
//
// The further path is opened first, so nothing waits for one that cannot be had. Then the first
// path numbers no message until all that it has sent is acknowledged. That takes a round trip, and
// keeps the socket's order.
#pragma once

#include <cstdint>

#include "rds/core/timer.hpp"

namespace librds {

class Connection;
struct Flow;

class PathRelief : Pinned {
 public:
  PathRelief(Connection& first, TimerQueue& timers);

  // The flow's message has had to wait for another thread's write.
  void handle_contention(const Flow& flow);

 private:
  enum class Stage : std::uint8_t { kCounting, kOpening, kDraining, kResting };

  void begin(Stage stage, Duration limit);
  void handle_timer();
  // Null if the socket can no longer move.
  Flow* find_movable_flow() const;
  void end(Duration rest);

  Connection& first_;
  Stage stage_ = Stage::kCounting;
  std::uint8_t index_ = 0;
  bool has_called_ = false;
  std::uint16_t contentions_ = 0;
  int failures_ = 0;
  std::uint64_t socket_id_ = 0;
  Time stage_end_;
  Timer timer_;
};

}  // namespace librds
