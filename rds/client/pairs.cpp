#include "rds/client/pairs.hpp"

#include <algorithm>

#include "rds/base/allocation.hpp"

namespace librds {
namespace {

// A ring is asked for after this weight within one period. Each attempt that has not paid doubles
// both figures.
constexpr std::uint32_t kWeightForRing = 256;
constexpr std::chrono::milliseconds kCountingPeriod{100};
constexpr std::uint32_t kMostDoublings = 8;
constexpr std::uint32_t kWeightThatPays = 4096;
constexpr std::uint32_t kWeightBetweenWaits = 1024;
// The process may have been stopped for so long that a new host has gone on without it, and the
// ring may then lead to a socket that has died. A new host waits twice as long.
constexpr std::chrono::seconds kLongestUnusedRing{1};

// What a message costs the host, where a small one is 1.
std::uint32_t weight_of(std::uint32_t length) { return 1 + length / (16 << 10); }

}  // namespace

Pairs::Pair* Pairs::find(std::uint16_t port) {
  const auto found = std::ranges::find(pairs_, port, &Pair::port);
  return found == pairs_.end() ? nullptr : &*found;
}

bool Pairs::count(std::uint16_t port, std::uint32_t length, Time now) {
  const auto has_lapsed = [now](const Pair& pair) {
    return !pair.ring && now - pair.since > kCountingPeriod * (1U << pair.attempts);
  };
  Pair* pair = find(port);
  if (pair == nullptr) {
    auto spare = std::ranges::find_if(pairs_, has_lapsed);
    if (spare == pairs_.end()) {
      if (pairs_.size() == kMostRings || !try_allocating([&] { pairs_.emplace_back(); }))
        return false;
      spare = std::prev(pairs_.end());
    }
    pair = &(*spare = {.port = port, .since = now});
  }
  if (pair->ring) return false;
  if (has_lapsed(*pair)) {
    pair->since = now;
    pair->weight = 0;
  }
  pair->weight += weight_of(length);
  if (pair->weight < kWeightForRing << pair->attempts) return false;
  pair->weight = 0;
  pair->attempts = std::min(pair->attempts + 1, kMostDoublings);
  return true;
}

Pairs::Pair* Pairs::find_ring(std::uint16_t port, Time now) {
  Pair* pair = find(port);
  if (pair == nullptr || !pair->ring || !pair->is_introduced ||
      now - pair->since > kLongestUnusedRing)
    return nullptr;
  pair->since = now;
  return pair;
}

void Pairs::add_ring(Pair opened, Time now) {
  Pair* pair = find(opened.port);
  if (pair == nullptr) return;
  opened.attempts = pair->attempts;
  opened.since = now;
  *pair = std::move(opened);
  weight_before_wait_ = 0;
}

void Pairs::drop_ring(Pair& pair) {
  if (!pair.ring) return;
  pair.ring.reset();
  if (std::exchange(pair.weight, 0) >= kWeightThatPays) pair.attempts = 0;
}

void Pairs::drop_idle_rings(Time now) {
  for (Pair& pair : pairs_) {
    if (now - pair.since > kLongestUnusedRing) drop_ring(pair);
  }
}

void Pairs::drop_rings() { std::ranges::for_each(pairs_, drop_ring); }

bool Pairs::has_rings() const {
  return std::ranges::any_of(pairs_, [](const Pair& pair) { return pair.ring != nullptr; });
}

bool Pairs::should_wait_for_host(std::uint32_t length) {
  if (weight_before_wait_ > weight_of(length)) {
    weight_before_wait_ -= weight_of(length);
    return false;
  }
  weight_before_wait_ = kWeightBetweenWaits;
  return true;
}

void Pairs::handle_sent_through_host(std::uint16_t port) {
  if (Pair* pair = find(port)) pair->is_introduced = true;
}

void Pairs::handle_written(Pair& pair, std::uint32_t length) {
  pair.weight = std::min(pair.weight + weight_of(length), kWeightThatPays);
  weight_before_wait_ -= std::min<std::uint64_t>(weight_before_wait_, weight_of(length));
}

}  // namespace librds
