// The sockets at one connection's peer that watch this node's ports, and what they have been told.
// PortWatch is the other end.
#pragma once

#include <map>

#include "rds/base/list.hpp"
#include "rds/core/message.hpp"
#include "rds/wire/port_events.hpp"

namespace librds {

class PortWatchers : Pinned {
 public:
  struct Untold;
  struct Watcher : ListHook<>, ListHook<Untold> {
    PortWatchers* owner = nullptr;
    wire::PortPair ports;
    bool was_told_closed = false;
    bool has_missed_close = false;  // The port has closed since the last event.
    std::uint32_t dropped = 0;
    std::uint32_t told_socket = 0;
  };
  // A node's watchers, from all its connections, by the port that they watch.
  using ByPort = std::map<std::uint16_t, List<Watcher>>;

  PortWatchers(Connection& connection, TimerQueue& timers);

  // False if there is no memory, and the frame has not been taken.
  [[nodiscard]] bool handle_frame(const wire::Control& control);
  bool empty() const { return watchers_.empty(); }
  void start_link();
  void clear() { watchers_.clear(); }

  void handle_dropped(const Message& message);
  // The port has been bound, or has closed.
  static void handle_change(ByPort& all, std::uint16_t port, bool is_bound);
  // A closed socket of the port has no messages left.
  static void handle_drained(ByPort& all, std::uint16_t port);

 private:
  // An event must not overtake a closed socket's messages on another path.
  bool has_to_wait(const Watcher& watcher) const;
  // False if it has to be tried again.
  bool tell(Watcher& watcher);
  void tell_soon(Watcher& watcher);
  void tell_untold();

  Connection& connection_;
  std::map<wire::PortPair, Watcher> watchers_;
  List<Watcher, Untold> untold_;
  Timer timer_;
};

}  // namespace librds
