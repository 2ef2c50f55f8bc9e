#include "tests/sim/ledger.hpp"

#include <algorithm>
#include <cstring>

#include "rds/wire/header.hpp"
#include "tests/sim/dice.hpp"
#include "tests/sim/trace.hpp"

namespace librds::sim {
namespace {

bool is_short(std::size_t size) { return size < sizeof(MessageId); }

// Each message is its own window on one block of noise, with its number in front.
const std::byte* noise_for(MessageId id, std::size_t size) {
  constexpr std::size_t kWindows = 4093;
  static const std::vector<std::uint64_t> noise = [] {
    std::vector<std::uint64_t> words((wire::kMaxReceivePayload + kWindows) / 8 + 1);
    std::ranges::generate(words, [dice = Dice(1)]() mutable { return dice.roll(); });
    return words;
  }();
  return reinterpret_cast<const std::byte*>(noise.data()) + (is_short(size) ? 0 : id % kWindows);
}

bool is_intact(MessageId id, Bytes payload) {
  const std::size_t start = is_short(payload.size()) ? 0 : sizeof id;
  return payload.empty() ||
         std::memcmp(payload.data() + start, noise_for(id, payload.size()) + start,
                     payload.size() - start) == 0;
}

}  // namespace

void Ledger::compose(MessageId id, MutableBytes payload) {
  std::copy_n(noise_for(id, payload.size()), payload.size(), payload.data());
  if (!is_short(payload.size())) std::memcpy(payload.data(), &id, sizeof id);
}

void Ledger::note_sent(const Endpoint& from, const Endpoint& to, std::uint32_t size) {
  streams_[{from, to}].sent.push_back(next_id());
  records_.push_back({size});
}

bool Ledger::excuse(MessageId id) { return !std::exchange(records_[id].is_excused, true); }

MessageId Ledger::note_received(const Endpoint& from, const Endpoint& to, Bytes payload) {
  if (from.port == wire::kPingPort) {
    Stream& pings = streams_[{to, from}];
    require(payload.empty() && ++pings.pongs <= pings.sent.size(), to, " got a pong from ",
            from.address, " that answers no ping");
    return kUnknown;
  }
  ++received_;
  Stream& stream = streams_[{from, to}];
  if (is_short(payload.size())) {
    require(is_intact(0, payload), "a short message from ", from, " to ", to, " is damaged");
    ++stream.short_since_latest;
    return kUnknown;
  }

  MessageId id = 0;
  std::memcpy(&id, payload.data(), sizeof id);
  require(std::ranges::binary_search(stream.sent, id), to, " got a message that ", from,
          " never sent to it");
  Record& record = records_[id];
  require(payload.size() == record.size && is_intact(id, payload), "#", id, " is damaged");
  require(!record.has_arrived && !record.was_overtaken, "#", id, " arrived twice");
  record.was_overtaken = stream.latest >= record.overtakers_from;
  if (record.was_overtaken) return id;
  require(id >= stream.latest, "#", id, " arrived after #", stream.latest);
  record.has_arrived = true;
  record.short_before = std::exchange(stream.short_since_latest, 0);
  stream.latest = id;
  return id;
}

void Ledger::check_stream(const Route& route, const Stream& stream) const {
  std::uint32_t short_sent = 0;
  std::uint32_t short_due = 0;
  std::uint32_t may_be_late = 0;  // Short ones that later sockets may overtake
  const auto check_short = [&](std::uint32_t arrived, MessageId next) {
    require(arrived >= short_due && arrived <= short_sent + may_be_late, arrived,
            " short messages from ", route.from, " reached ", route.to, " just before #", next,
            "; ", short_sent, " were sent, and ", short_due, " had to arrive");
    may_be_late -= arrived - std::min(arrived, short_sent);
    short_sent = short_due = 0;
  };
  for (const MessageId id : stream.sent) {
    const Record& record = records_[id];
    if (is_short(record.size)) {
      ++(record.overtakers_from == kUnknown ? short_sent : may_be_late);
      short_due += record.is_excused ? 0 : 1;
    } else if (record.has_arrived) {
      check_short(record.short_before, id);
    } else {
      require(record.is_excused, "#", id, " from ", route.from, " to ", route.to, " is lost");
    }
  }
  check_short(stream.short_since_latest, next_id());
}

void Ledger::check_nothing_is_lost() const {
  for (const auto& [route, stream] : streams_) {
    if (route.to.port != wire::kPingPort) check_stream(route, stream);
  }
}

}  // namespace librds::sim
