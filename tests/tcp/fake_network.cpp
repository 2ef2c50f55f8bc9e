#include "tests/tcp/fake_network.hpp"

#include <algorithm>
#include <stdexcept>

namespace librds::tcp {
namespace {

constexpr std::chrono::seconds kKeepaliveIdle{5};
constexpr std::chrono::seconds kSilenceLimit{30};
constexpr Duration kFirstRetry = std::chrono::milliseconds(200);
constexpr Duration kFirstSynRetry = std::chrono::seconds(1);

bool joins(const Endpoint& local, const Endpoint& remote, const Address& a, const Address& b) {
  return (local.address == a && remote.address == b) || (local.address == b && remote.address == a);
}

}  // namespace

bool FakeNetwork::advance_to(Time now) {
  now_ = std::max(now_, now);
  bool any = false;
  for (auto& [socket, end] : ends_) {
    if (end.times_out <= now_) {
      kill(end, is_apart(end) ? ETIMEDOUT : ECONNRESET);
      any = true;
    }
    for (; can_deliver(end) && end.in_flight.front().due <= now_; any = true) deliver(socket, end);
  }
  std::erase_if(ends_, [](const auto& entry) {
    return entry.second.is_closed && entry.second.in_flight.empty();
  });
  return any;
}

Time FakeNetwork::next_event() const {
  Time next = kNever;
  for (const auto& [socket, end] : ends_) {
    next = std::min({next, end.times_out, can_deliver(end) ? end.in_flight.front().due : kNever});
  }
  return std::max(next, now_);
}

void FakeNetwork::reset(const Address& a, const Address& b) {
  for (auto& [socket, end] : ends_) {
    if (joins(end.local, end.remote, a, b)) kill(end, ECONNRESET);
  }
}

void FakeNetwork::cut_after(const Address& from, const Address& to, std::size_t count) {
  cuts_[{from, to}] = count;
}

void FakeNetwork::partition(const Address& a, const Address& b, bool is_apart) {
  if (is_apart) {
    partitions_.emplace(std::minmax(a, b), now_);
  } else {
    for (auto& [socket, end] : ends_) {
      if (!joins(end.local, end.remote, a, b) || held_up_since(end) > now_) continue;
      end.stuck_since = held_up_since(end);
      Segment& first = end.in_flight.front();
      first.due = end.stuck_since;
      Duration wait = first.kind == Segment::Kind::kSyn ? kFirstSynRetry : kFirstRetry;
      for (; first.due < now_; wait *= 2) first.due += wait;
    }
    partitions_.erase(std::minmax(a, b));
  }
  for (auto& [socket, end] : ends_) {
    if (end.state != End::State::kEstablished || !joins(end.local, end.remote, a, b)) continue;
    const End* other = find(end.other);
    const bool is_alone = other == nullptr || other->state == End::State::kDead;
    end.times_out = is_apart   ? std::min(end.times_out, now_ + kSilenceLimit)
                    : is_alone ? now_ + kKeepaliveIdle
                               : kNever;
  }
}

void FakeNetwork::refuse(const Address& address, bool refuses) {
  if (refuses) {
    refusing_.insert(address);
  } else {
    refusing_.erase(address);
  }
}

void FakeNetwork::vanish(const Address& address) {
  for (auto& [socket, end] : ends_) {
    if (end.state == End::State::kListening || end.state == End::State::kDead) continue;
    if (end.local.address == address) {
      end.received.clear();
      kill(end, ECONNABORTED);
    } else if (end.remote.address == address && end.state == End::State::kEstablished) {
      end.times_out = now_ + kKeepaliveIdle;
    }
  }
}

void FakeNetwork::make_hole(const Address& from, std::size_t offset, std::size_t count) {
  for (auto& [socket, end] : ends_) {
    if (end.local.address != from || end.in_flight.empty()) continue;
    std::vector<std::byte>& bytes = end.in_flight.back().bytes;
    if (offset + count > bytes.size()) throw std::logic_error("fewer bytes are on their way");
    const auto start = bytes.begin() + static_cast<std::ptrdiff_t>(offset);
    bytes.erase(start, start + static_cast<std::ptrdiff_t>(count));
    end.unacknowledged -= count;
  }
}

int FakeNetwork::add_end(End::State state, const Endpoint& local, const Endpoint& remote) {
  ends_.emplace(next_socket_, End{state, local, remote});
  return next_socket_++;
}

FakeNetwork::End* FakeNetwork::find(int socket) {
  const auto found = ends_.find(socket);
  return found == ends_.end() ? nullptr : &found->second;
}

FakeNetwork::End* FakeNetwork::find_listener(const Endpoint& local) {
  for (auto& [socket, end] : ends_) {
    if (end.state == End::State::kListening && end.local == local) return &end;
  }
  return nullptr;
}

bool FakeNetwork::is_apart(const End& end) const {
  return partitions_.contains(std::minmax(end.local.address, end.remote.address));
}

// kNever unless a partition has kept something of this end from being delivered.
Time FakeNetwork::held_up_since(const End& end) const {
  const auto partition = partitions_.find(std::minmax(end.local.address, end.remote.address));
  if (end.in_flight.empty()) return kNever;
  if (end.stuck_since != kNever || partition == partitions_.end()) return end.stuck_since;
  return std::max(end.in_flight.front().due, partition->second);
}

bool FakeNetwork::can_deliver(const End& end) const {
  if (end.in_flight.empty() || is_apart(end)) return false;
  const auto other = ends_.find(end.other);
  return end.in_flight.front().kind != Segment::Kind::kData || other == ends_.end() ||
         other->second.state == End::State::kDead ||
         other->second.received.size() < conditions.buffer_size;
}

void FakeNetwork::post(End& end, Segment::Kind kind, std::vector<std::byte> bytes) {
  const Duration spread = conditions.max_delay - conditions.min_delay;
  const Duration delay = conditions.min_delay + Duration(random_() % (spread.count() + 1));
  end.in_flight.push_back({kind, now_ + delay, std::move(bytes)});
}

void FakeNetwork::deliver(int socket, End& end) {
  Segment segment = std::move(end.in_flight.front());
  end.in_flight.pop_front();
  end.stuck_since = kNever;
  if (segment.kind == Segment::Kind::kSyn) return deliver_syn(socket, end);
  End* other = find(end.other);
  if (other == nullptr || other->state == End::State::kDead) return kill(end, ECONNRESET);
  switch (segment.kind) {
    case Segment::Kind::kSynAck: other->state = End::State::kEstablished; break;
    case Segment::Kind::kData: deliver_data(end, *other, std::move(segment)); break;
    case Segment::Kind::kFin: other->received_fin = true; break;
    default: kill(*other, ECONNRESET);
  }
}

void FakeNetwork::deliver_syn(int socket, End& end) {
  End* listener = refusing_.contains(end.remote.address) ? nullptr : find_listener(end.remote);
  if (listener == nullptr) return kill(end, ECONNREFUSED);
  const auto gateway = gateways_.find(end.local.address);
  const Endpoint seen{gateway != gateways_.end() ? gateway->second : end.local.address,
                      end.local.port};
  end.other = add_end(End::State::kEstablished, end.remote, seen);
  listener->backlog.push_back(end.other);
  End& accepted = ends_.at(end.other);
  accepted.other = socket;
  post(accepted, Segment::Kind::kSynAck);
}

void FakeNetwork::deliver_data(End& end, End& other, Segment segment) {
  const auto break_stream = [&] {
    kill(end, ECONNRESET);
    kill(other, ECONNRESET);
  };
  if (other.takes_no_more) return break_stream();

  const auto cut = cuts_.find({end.local.address, end.remote.address});
  const std::size_t count =
      std::min({segment.bytes.size(), conditions.buffer_size - other.received.size(),
                cut == cuts_.end() ? segment.bytes.size() : cut->second});
  const auto rest = segment.bytes.begin() + static_cast<std::ptrdiff_t>(count);
  other.received.insert(other.received.end(), segment.bytes.begin(), rest);
  end.unacknowledged -= count;
  segment.bytes.erase(segment.bytes.begin(), rest);
  if (!segment.bytes.empty()) end.in_flight.push_front(std::move(segment));

  if (cut == cuts_.end()) return;
  cut->second -= count;
  if (cut->second > 0) return;
  cuts_.erase(cut);
  break_stream();
}

void FakeNetwork::kill(End& end, int error) {
  if (end.state != End::State::kDead) end.error = error;
  end.state = End::State::kDead;
  end.in_flight.clear();
  end.times_out = kNever;
}

void FakeNetwork::close(int socket) {
  End& end = ends_.at(socket);
  end.is_closed = end.takes_no_more = true;
  for (const int waiting : std::exchange(end.backlog, {})) {
    ends_.at(waiting).resets_on_close = true;
    close(waiting);
  }
  if (end.state != End::State::kEstablished) return kill(end, 0);
  if (end.resets_on_close || !end.received.empty()) {
    kill(end, 0);
    post(end, Segment::Kind::kReset);
  } else if (!std::exchange(end.sent_fin, true)) {
    post(end, Segment::Kind::kFin);
  }
}

std::size_t FakeNetwork::maybe_shorten(std::size_t count) {
  return count > 1 && random_() % 100 < conditions.short_percent ? 1 + random_() % count : count;
}

}  // namespace librds::tcp
