// How a holder reads a socket's messages: those of the inbox and those of the rings (see ring.hpp),
// in an order that keeps each sender's. Every call needs the mailbox's mutex.
//
// The reader takes a snapshot of the inbox's count and then of each ring's, and reads all that the
// snapshot covers before it takes the next. So no sender can starve another.
#pragma once

#include <boost/container/static_vector.hpp>
#include <functional>
#include <vector>

#include "rds/mailbox/inbox.hpp"

namespace librds {

class MailboxReader : Pinned {
 public:
  // What a spin looks at, without the mutex. It is valid until `before_unmapping` returns.
  struct Lookout {
    bool has_news() const;

    const MailboxPage& page;
    std::uint32_t changes;
    boost::container::static_vector<std::pair<const RingHead*, std::uint32_t>, kMostRings> rings;
  };

  MailboxReader(Mailbox& mailbox, const Address& local, std::function<void()> before_unmapping)
      : mailbox_(mailbox),
        page_(mailbox.page()),
        inbox_(mailbox),
        local_(local),
        before_unmapping_(std::move(before_unmapping)) {}

  // What a call may use. Mapping memory needs the lane's lock, and so does the inbox of a socket
  // that is hosted here, because the host shares its mappings.
  enum class Reach : std::uint8_t { kMappedRings, kMapped, kAll };
  enum class Found : std::uint8_t { kMessage, kNothing, kOutOfReach };

  void set_reach(Reach reach) { reach_ = reach; }
  // If there is nothing, the rings' bells are armed as `bell` says.
  Found peek(Incoming& first, Bell bell);
  void consume();
  // Call this only after a successful `peek`.
  std::uint64_t unread_bytes();
  // Whether the last `peek` that succeeded found its message in a ring.
  bool has_peeked_at_ring() const { return has_peeked_at_ring_; }

  // The page's readiness, with that of the rings. If there is no message, their bells are armed.
  Readiness readiness(Bell bell) {
    Readiness readiness = page_.readiness();
    if (!has_rings()) return readiness;
    // A look at the rings can renew the snapshot, which would put the inbox last once more.
    readiness.readable |= has_mail() || has_unread_in_rings(bell);
    return readiness;
  }
  bool has_rings() const { return !rings_.empty() || !knows_all_rings(); }
  // If not, and the table is out of reach, the socket counts as readable.
  bool knows_all_rings() const { return page_.rings.changes == changes_; }
  // Call this after a `peek` that has found nothing.
  Lookout lookout() const;

 private:
  struct Ring {
    RingHead& head() const { return *reinterpret_cast<RingHead*>(head_memory.bytes().data()); }
    bool has_unread() const { return read.messages != written.messages && read.has_ended == 0; }

    std::size_t slot = 0;
    std::uint32_t id = 0;
    std::uint16_t port = 0;
    RingCursor read;
    RingCursor written;
    Mapping head_memory;
    std::array<Mapping, kRingAreas> areas;
  };

  bool has_mail() const { return page_.holders.consumed != page_.host.pushed; }
  // False if a new one has to be taken.
  bool keep_snapshot();
  bool follow_other_holders();
  // False if a ring cannot be mapped.
  bool take_snapshot();
  bool follow_table();
  bool has_unread_in_rings(Bell bell);
  bool has_unread_in_snapshot() const;
  void arm(Bell bell);
  Found peek_in_snapshot(Incoming& first);
  Found peek_at_inbox(Incoming& first);
  Found peek_at_ring(Ring& ring, std::uint64_t consumed, Incoming& first);
  Result<Mapping> map(std::uint64_t offset, std::size_t size);
  // Null unless the bytes lie within one area of the ring, and that can be mapped.
  const std::byte* find(Ring& ring, std::uint32_t offset, std::uint32_t size);
  void move_cursor(Ring& ring, RingCursor to);
  void give_up(Ring& ring);

  Mailbox& mailbox_;
  MailboxPage& page_;
  InboxReader inbox_;
  Address local_;
  std::function<void()> before_unmapping_;
  Reach reach_ = Reach::kAll;
  bool has_failed_to_map_ = false;

  std::vector<Ring> rings_;
  std::uint32_t changes_ = 0;
  std::uint64_t reads_ = 0;
  std::uint64_t pushed_ = 0;

  // A message that has been peeked at stays the first, whatever a new snapshot shows.
  std::size_t turn_ = 0;
  std::uint64_t serial_chosen_in_inbox_ = 0;
  bool has_peeked_at_ring_ = false;
  RingCursor after_peeked_;
};

}  // namespace librds
