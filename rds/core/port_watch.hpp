// The ports at one connection's peer that this node's sockets watch with RDS_PORT_EVENTS.
// PortWatchers is the other end.
#pragma once

#include <map>

#include "rds/base/list.hpp"
#include "rds/core/message.hpp"
#include "rds/wire/port_events.hpp"

namespace librds {

class PortWatch : Pinned {
 public:
  explicit PortWatch(Connection& connection) : connection_(connection) {}

  bool is_running() const { return !entries_.empty(); }
  // May throw std::bad_alloc, for a pair that is new. With `may_seem_closed` the first event says
  // so if the port is bound.
  void add(const wire::PortPair& ports, bool may_seem_closed);
  void remove_watcher(std::uint16_t port);
  // The watcher's flow has moved to another connection to the same peer.
  void pass_watcher(std::uint16_t port, PortWatch& to);

  // The last link may have lost watches, and the peer may have a new host.
  void start_link();
  bool has_frames() const { return !due_.empty(); }
  wire::Control take_frame();

  // False if there is no memory, and the event has not been taken.
  [[nodiscard]] bool handle_event(Bytes payload);
  // A restart closes all of the peer's ports, and drops what was on its way to them.
  void handle_dropped_by_restart(const Message& message);
  void handle_restart();

 private:
  struct Entry : ListHook<> {
    wire::PortPair ports;
    bool is_closed = false;
    bool was_sent = false;    // It stays false if the peer has no port events.
    bool is_removed = false;  // It stays only until the peer has been told.
    std::uint32_t unreported_drops = 0;
    std::uint32_t socket = 0;
  };

  void make_due(Entry& entry);
  bool report(Entry& entry, bool is_bound, std::uint32_t dropped);

  Connection& connection_;
  std::map<wire::PortPair, Entry> entries_;
  List<Entry> due_;
};

}  // namespace librds
