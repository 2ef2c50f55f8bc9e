// The one-sided operations of a run, and the memory that they work on.
//
// Each has a slot of its own at either end. Every region covers all the remote slots, so a key that
// a later region has inherited does no harm.
#pragma once

#include <array>
#include <map>
#include <optional>

#include "rds/core/port.hpp"
#include "tests/sim/dice.hpp"
#include "tests/sim/ledger.hpp"

namespace librds::sim {

class Transfers : Pinned {
 public:
  MutableBytes remote_memory() { return std::as_writable_bytes(std::span(remote_)); }

  // Nothing once the slots are used up. Its token is the number of its message.
  std::optional<Transfer> prepare(Dice& dice, MessageId id, std::uint64_t cookie);
  void note_sent(const Transfer& transfer);
  void note_message_arrived(MessageId id) const;
  void note_reported(const TransferNotice& notice);
  void check_memory() const;

 private:
  static constexpr std::size_t kSlots = 64;
  using Slot = std::array<std::uint64_t, 8>;

  struct Record {
    std::size_t slot;
    Transfer::Kind kind;
    bool is_reported = false;
  };

  bool has_reached_remote(const Record& record) const;

  // A cookie holds the offset within a page, which must not differ between runs.
  alignas(4096) std::array<Slot, kSlots> remote_;
  std::array<Slot, kSlots> local_;
  std::map<MessageId, Record> records_;
};

}  // namespace librds::sim
