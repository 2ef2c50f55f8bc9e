// What becomes of the messages for a node's unbound ports. They are dropped and counted, unless a
// socket is expected: just after the node's start, and for RDS_PORT_HOLD_MS after a close.
#pragma once

#include <map>

#include "rds/core/congestion_notices.hpp"
#include "rds/core/context.hpp"

namespace librds {

class UnboundPorts : Pinned {
 public:
  explicit UnboundPorts(Context& context);
  ~UnboundPorts() { drop_all(); }

  // For RDS_STARTUP_HOLD_MS, keeps what other hosts send to any port.
  void start_holding();
  // The port's socket is closing. Returns whether its messages will be held.
  bool expect_socket(std::uint16_t port);
  bool is_held(std::uint16_t port) const { return held_.contains(port); }

  // Holds the message or drops it. False if there is no memory, and it has not been taken.
  [[nodiscard]] bool add(MessageRef message);
  void count_drop(const Message& message);
  // Ends the port's hold, and hands each of its messages to `take`.
  void release(std::uint16_t port, auto take) {
    const auto entry = held_.extract(port);
    if (!entry) return;
    CongestionNotices::tell_clear(entry.mapped().told_of_congestion);
    while (!entry.mapped().messages.empty()) take(take_first(entry.mapped()));
  }
  void drop(std::uint16_t port);
  void drop_all();

  // Only the ports that have dropped messages lately.
  const std::map<std::uint16_t, std::uint64_t>& dropped_by_port() const { return dropped_; }

 private:
  struct Held : ListHook<> {
    std::uint16_t port = 0;
    // It counts only on `after_close_`. Any other port is held because the node has just started.
    Time until;
    std::uint64_t footprint = 0;
    MessageQueue messages;
    CongestionNotices::Audience told_of_congestion;
  };

  static MessageRef take_first(Held& held);
  void end_startup_hold();
  void end_due_holds();

  Context& context_;
  std::map<std::uint16_t, Held> held_;
  List<Held> after_close_;  // The soonest to end first.
  std::map<std::uint16_t, std::uint64_t> dropped_;
  Timer startup_timer_;
  Timer close_timer_;
};

}  // namespace librds
