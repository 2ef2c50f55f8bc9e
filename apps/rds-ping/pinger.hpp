// Sends pings and matches their pongs. A pong is empty, so only the socket that it arrives on tells
// which ping it answers: each socket carries one ping at a time.
#pragma once

#include <vector>

#include "apps/common/rds_socket.hpp"
#include "apps/common/stop_signal.hpp"
#include "apps/rds-ping/report.hpp"

namespace librds::tools::ping {

class Pinger {
 public:
  Pinger(const Options& options, Report& report);

  // Runs until every ping is answered or lost, or a signal comes. It prints the summary even if it
  // throws.
  void run(const StopSignal& stop);

 private:
  struct Slot {
    RdsSocket socket;
    std::uint64_t number = 0;  // The number of its latest ping; 0 before the first
    Clock::time_point sent_at;
    bool waiting = false;
  };

  RdsSocket open_socket() const;
  Slot& next_slot() { return slots_[sent_ % slots_.size()]; }
  void exchange(const StopSignal& stop);
  bool can_send();
  void send();
  void receive(Slot& slot);
  void give_up(Slot& slot);
  // When something is next due; empty if nothing ever will be.
  std::optional<Clock::time_point> next_deadline();
  // Returns false if a signal came.
  bool wait_until(Clock::time_point deadline, const StopSignal& stop);
  std::string trouble() const;

  const Options& options_;
  Report& report_;
  // A timerfd, because an interval can be shorter than the millisecond that poll counts in.
  Descriptor timer_;
  std::vector<Slot> slots_;
  std::uint64_t sent_ = 0;
  Clock::time_point next_ping_ = Clock::now();
};

}  // namespace librds::tools::ping
