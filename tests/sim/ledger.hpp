// Every message of a run, and the verdict on it.
//
// A message arrives at most once, intact, and in order with all others between the same two
// endpoints. It may fail to arrive only if it has been excused, for a reason that the guarantees
// name.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "rds/base/address.hpp"
#include "rds/base/types.hpp"

namespace librds::sim {

using MessageId = std::uint32_t;

class Ledger {
 public:
  static constexpr MessageId kUnknown = UINT32_MAX;

  // The number that the next message will have.
  MessageId next_id() const { return static_cast<MessageId>(records_.size()); }
  static void compose(MessageId id, MutableBytes payload);

  void note_sent(const Endpoint& from, const Endpoint& to, std::uint32_t size);
  // Returns whether that is news.
  bool excuse(MessageId id);
  // Its socket has ended and cancelled it, and the port's next socket may have another path.
  void let_later_sockets_overtake(MessageId id) { records_[id].overtakers_from = next_id(); }
  // Returns kUnknown for a message too short to carry its number, and for a pong.
  MessageId note_received(const Endpoint& from, const Endpoint& to, Bytes payload);
  void check_nothing_is_lost() const;

  std::uint64_t received() const { return received_; }

 private:
  struct Route {
    Endpoint from;
    Endpoint to;

    auto key() const { return std::tie(from.port, to.port, from.address, to.address); }
    bool operator<(const Route& other) const { return key() < other.key(); }
  };

  struct Record {
    std::uint32_t size = 0;
    bool is_excused = false;
    bool has_arrived = false;
    bool was_overtaken = false;
    MessageId overtakers_from = kUnknown;
    std::uint32_t short_before = 0;  // Short messages that came between the last long one and it.
  };

  // Short messages look alike, so they are counted between those that have numbers.
  struct Stream {
    std::vector<MessageId> sent;
    MessageId latest = 0;
    std::uint32_t short_since_latest = 0;
    std::uint32_t pongs = 0;
  };

  void check_stream(const Route& route, const Stream& stream) const;

  std::vector<Record> records_;
  std::map<Route, Stream> streams_;
  std::uint64_t received_ = 0;
};

}  // namespace librds::sim
