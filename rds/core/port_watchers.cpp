#include "rds/core/port_watchers.hpp"

#include "rds/base/allocation.hpp"
#include "rds/core/node.hpp"

namespace librds {
namespace {

// Drops are counted for this long, so that a stream of them gives few events.
constexpr std::chrono::milliseconds kTimeBetweenEvents{10};
constexpr std::size_t kMostWatchers = 1 << 16;

}  // namespace

PortWatchers::PortWatchers(Connection& connection, TimerQueue& timers)
    : connection_(connection), timer_(timers, [this] { tell_untold(); }) {}

bool PortWatchers::handle_frame(const wire::Control& control) {
  const wire::WatchRequest watch = wire::WatchRequest::decode(control);
  const wire::PortPair& ports = watch.ports;
  if (control.type == wire::Control::Type::kUnwatchPort) {
    watchers_.erase(ports);
    return true;
  }
  if (watchers_.size() >= kMostWatchers && !watchers_.contains(ports)) {
    connection_.context().log().warning(connection_, ": the peer watches over ", kMostWatchers,
                                        " ports, and gets no events for the further ones");
    return true;
  }
  return try_allocating([&] {
    List<Watcher>& of_port = connection_.node().watchers_by_port()[ports.watched];
    Watcher& watcher = watchers_[ports];
    watcher.owner = this;
    watcher.ports = ports;
    // What this end has told a known watcher may still be on its way there.
    watcher.was_told_closed |= control.type == wire::Control::Type::kWatchClosedPort;
    if (watch.socket == 0 || !watcher.ListHook<>::is_linked()) watcher.told_socket = watch.socket;
    if (!watcher.ListHook<>::is_linked()) of_port.push_back(watcher);
    // The event for an unbound port waits, because the message that the watch is for is about to be
    // dropped.
    if (connection_.node().find_socket(ports.watched) == nullptr || !tell(watcher))
      tell_soon(watcher);
  });
}

// Broken links may have lost the ends of watches. The peer repeats those that still hold.
void PortWatchers::start_link() {
  if (watchers_.size() < kMostWatchers / 2) return;
  std::erase_if(watchers_, [](const auto& entry) {
    return entry.second.dropped == 0 && !entry.second.has_missed_close;
  });
}

void PortWatchers::handle_dropped(const Message& message) {
  const auto found = watchers_.find({message.source_port, message.destination_port});
  if (found == watchers_.end()) return;
  Watcher& watcher = found->second;
  watcher.dropped += watcher.dropped < UINT32_MAX ? 1 : 0;
  tell_soon(watcher);
}

void PortWatchers::handle_change(ByPort& all, std::uint16_t port, bool is_bound) {
  const auto found = all.find(port);
  if (found == all.end()) return;
  for (Watcher& watcher : found->second) {
    watcher.has_missed_close |= !is_bound;
    // A bind is told again later, because a new socket gets its inode only after its port.
    if (!watcher.owner->tell(watcher) || is_bound) watcher.owner->tell_soon(watcher);
  }
  if (found->second.empty()) all.erase(found);
}

void PortWatchers::handle_drained(ByPort& all, std::uint16_t port) {
  const auto found = all.find(port);
  if (found == all.end()) return;
  // The process may be about to exit, so the events do not wait for the timer.
  for (Watcher& watcher : found->second) {
    if (watcher.has_missed_close) watcher.owner->tell(watcher);
  }
}

bool PortWatchers::has_to_wait(const Watcher& watcher) const {
  return connection_.paths().has_last_words(watcher.ports.watched, connection_);
}

bool PortWatchers::tell(Watcher& watcher) {
  if (has_to_wait(watcher)) return false;
  const Socket* socket = connection_.node().find_socket(watcher.ports.watched);
  const bool is_bound = socket != nullptr;
  // An inode outlasts a change of host.
  const auto identity = static_cast<std::uint32_t>(is_bound ? socket->label.inode : 0);
  const auto send = [&](bool says_bound) {
    const std::uint32_t named = says_bound ? identity : 0;
    if (!connection_.send_port_event({watcher.ports, watcher.dropped, says_bound, named}))
      return false;
    watcher.was_told_closed = !says_bound;
    watcher.told_socket = named;
    watcher.has_missed_close = false;
    watcher.dropped = 0;
    return true;
  };
  const bool was_replaced =
      identity != 0 && watcher.told_socket != 0 && watcher.told_socket != identity;
  const bool close_is_news = watcher.has_missed_close || was_replaced ||
                             (is_bound ? watcher.dropped > 0 && !watcher.was_told_closed
                                       : watcher.dropped > 0 || !watcher.was_told_closed);
  if (close_is_news && !send(false)) return false;
  const bool bind_is_news =
      is_bound && (watcher.was_told_closed || (identity != 0 && watcher.told_socket == 0));
  return !bind_is_news || send(true);
}

void PortWatchers::tell_soon(Watcher& watcher) {
  if (!watcher.ListHook<Untold>::is_linked()) untold_.push_back(watcher);
  if (!timer_.running()) timer_.start(kTimeBetweenEvents);
}

void PortWatchers::tell_untold() {
  for (auto next = untold_.begin(); next != untold_.end();) {
    Watcher& watcher = *next++;
    if (has_to_wait(watcher)) continue;
    if (!tell(watcher)) break;
    watcher.ListHook<Untold>::unlink();
  }
  if (!untold_.empty()) timer_.start(kTimeBetweenEvents);
}

}  // namespace librds
