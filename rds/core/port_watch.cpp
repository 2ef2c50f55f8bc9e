#include "rds/core/port_watch.hpp"

#include "rds/core/node.hpp"

namespace librds {

void PortWatch::make_due(Entry& entry) {
  if (entry.is_linked() || !connection_.has_feature(wire::Feature::kControlFrames)) return;
  due_.push_back(entry);
  connection_.request_transmit();
}

void PortWatch::add(const wire::PortPair& ports, bool may_seem_closed) {
  const auto [found, is_new] = entries_.try_emplace(ports);
  Entry& entry = found->second;
  if (!is_new && !entry.is_removed) return;
  entry.ports = ports;
  entry.is_closed = may_seem_closed;
  entry.is_removed = false;
  entry.unreported_drops = entry.socket = 0;
  make_due(entry);
}

void PortWatch::remove_watcher(std::uint16_t port) {
  auto next = entries_.lower_bound({port, 0});
  while (next != entries_.end() && next->first.watcher == port) {
    Entry& entry = next->second;
    entry.is_removed = true;
    make_due(entry);
    next = entry.is_linked() ? std::next(next) : entries_.erase(next);
  }
}

void PortWatch::pass_watcher(std::uint16_t port, PortWatch& to) {
  auto next = entries_.lower_bound({port, 0});
  while (next != entries_.end() && next->first.watcher == port) {
    auto moved = entries_.extract(next++);
    if (moved.mapped().is_removed) continue;
    moved.mapped().unlink();
    to.entries_.erase(moved.key());
    to.make_due(to.entries_.insert(std::move(moved)).position->second);
  }
}

void PortWatch::start_link() {
  due_.clear();
  std::erase_if(entries_, [](const auto& entry) { return entry.second.is_removed; });
  for (auto& [ports, entry] : entries_) make_due(entry);
}

wire::Control PortWatch::take_frame() {
  using enum wire::Control::Type;
  Entry& entry = due_.front();
  entry.was_sent = true;
  due_.pop_front();
  const wire::PortPair ports = entry.ports;
  if (!entry.is_removed) {
    return wire::WatchRequest{ports, entry.socket}.encode(entry.is_closed ? kWatchClosedPort
                                                                          : kWatchBoundPort);
  }
  entries_.erase(ports);
  return wire::WatchRequest{ports}.encode(kUnwatchPort);
}

bool PortWatch::report(Entry& entry, bool is_bound, std::uint32_t dropped) {
  Socket* socket = connection_.node().find_socket(entry.ports.watcher);
  const std::uint32_t count = entry.unreported_drops + dropped;
  if (socket == nullptr || socket->options().watches_ports == 0 || entry.is_removed ||
      (count == 0 && entry.is_closed != is_bound)) {
    return true;
  }
  const PeerEvent event = is_bound ? PeerEvent::kPortBound : PeerEvent::kPortClosed;
  if (!socket->add_event(connection_, event, entry.ports.watched, count)) return false;
  entry.is_closed = !is_bound;
  entry.unreported_drops = 0;
  return true;
}

bool PortWatch::handle_event(Bytes payload) {
  const std::optional<wire::PortEvent> event = wire::PortEvent::decode(payload);
  const auto found = event ? entries_.find(event->ports) : entries_.end();
  if (found != entries_.end()) found->second.socket = event->socket;
  if (found == entries_.end() || report(found->second, event->is_bound, event->dropped))
    return true;
  if (connection_.node().find_socket(event->ports.watcher)->has_place_for_event()) return false;
  // A socket that nobody reads must not hold up the connection. Its next event has the count.
  found->second.unreported_drops += event->dropped;
  return true;
}

void PortWatch::handle_dropped_by_restart(const Message& message) {
  const auto found = entries_.find({message.source_port, message.destination_port});
  if (found != entries_.end()) ++found->second.unreported_drops;
}

void PortWatch::handle_restart() {
  for (auto& [ports, entry] : entries_) {
    entry.socket = 0;
    if (entry.was_sent) report(entry, false, 0);
  }
}

}  // namespace librds
