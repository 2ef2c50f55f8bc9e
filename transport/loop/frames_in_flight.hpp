// The frames that have left one end of a slow loop link and have not reached the other.
//
// A frame first waits out the delay, and then takes its turn at the bandwidth. Its arrival is
// worked out from the faults of the moment, so lifting a fault also frees the frames that it had
// caught.
#pragma once

#include <algorithm>
#include <list>

#include "rds/core/connection.hpp"
#include "transport/loop/loop_faults.hpp"

namespace librds {

class FramesInFlight {
 public:
  bool empty() const { return frames_.empty(); }

  // The link takes only enough to stay busy. The rest waits in the connection, where it can still
  // be cancelled, and where acks and news of congestion can overtake it.
  bool has_room(const LoopFaults& faults) const {
    return time_for(bytes_, faults) <= faults.delay + kTimerSlack;
  }

  void add(const Frame& frame, Time now) {
    const bool is_map = frame.header.is_congestion_map();
    const std::uint64_t payload = frame.message && !is_map ? frame.message->length : 0;
    const std::uint64_t bytes = payload + (frame.transfer != nullptr ? frame.transfer->size() : 0);
    frames_.push_back({frame, now, bytes});
    bytes_ += bytes;
  }

  // Returns kNever if there is no frame.
  Time next_arrival(const LoopFaults& faults) const {
    if (empty()) return kNever;
    const Entry& next = frames_.front();
    return std::max(next.departure + faults.delay, last_arrival_) + time_for(next.bytes, faults);
  }

  Frame take_next(const LoopFaults& faults) {
    last_arrival_ = next_arrival(faults);
    Entry next = std::move(frames_.front());
    frames_.pop_front();
    bytes_ -= next.bytes;
    return std::move(next.frame);
  }

  void clear() {
    frames_.clear();
    bytes_ = 0;
  }

 private:
  struct Entry {
    Frame frame;
    Time departure;
    std::uint64_t bytes = 0;  // Only the program's data; headers and maps take no bandwidth.
  };

  // A timer that fires this late costs no bandwidth.
  static constexpr std::chrono::milliseconds kTimerSlack{10};

  static Duration time_for(std::uint64_t bytes, const LoopFaults& faults) {
    if (faults.bytes_per_second == 0) return {};
    const std::chrono::duration<double> time(static_cast<double>(bytes) /
                                             static_cast<double>(faults.bytes_per_second));
    return std::chrono::ceil<Duration>(std::min<std::chrono::duration<double>>(time, kForAges));
  }
  // Keeps the sums of times from overflowing.
  static constexpr std::chrono::years kForAges{10};

  std::list<Entry> frames_;
  std::uint64_t bytes_ = 0;
  Time last_arrival_;
};

}  // namespace librds
