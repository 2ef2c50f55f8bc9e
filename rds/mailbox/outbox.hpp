// The list of a mailbox's sent messages: how its holders write it, and how its host reads it.
#pragma once

#include "rds/mailbox/mailbox.hpp"

namespace librds {

// It has no state of its own. Every call needs the mailbox's mutex.
class OutboxWriter {
 public:
  explicit OutboxWriter(Mailbox& mailbox) : page_(mailbox.page()), arena_(mailbox.outbox()) {}

  // Writes a record that the host does not see until it is appended.
  Result<Place> write(const Outgoing& outgoing, SendRecord::Kind kind = SendRecord::Kind::kMessage);
  Status append(Place place);
  void discard(Place place, std::uint32_t length) { arena_.free(place, length); }

  Unacked unacked(const Address& peer);
  std::size_t take_cookies(std::span<std::uint32_t> into);
  // Gives the arena's memory back, if every message is done.
  void shrink();

 private:
  bool is_empty() const { return page_.holders.first_serial > page_.holders.sent; }
  // Stops early if `visit` returns false.
  void for_each(auto visit);
  void reclaim();

  MailboxPage& page_;
  Arena& arena_;
};

// It trusts nothing. A failure is EPROTO for garbage, or ENOMEM for one that may pass.
class OutboxReader {
 public:
  struct Entry {
    Place place = 0;
    SendRecord record{};
    iovec payload{};
  };

  explicit OutboxReader(Mailbox& mailbox) : page_(mailbox.page()), arena_(mailbox.outbox()) {}

  // For a new host, before it reads. Returns the serial up to which holders had sent; EAGAIN while
  // one of them is reusing blocks.
  Result<std::uint64_t> rewind();
  // Call this after reading up to the serial that `rewind` gave. The bytes of reclaimed records
  // count as taken from now on.
  void finish_rewind() { taken_bytes_ = bytes_at_rewind_; }

  bool has_news() const { return page_.holders.sent != taken_; }
  // The next record up to the serial `last`. It is read again until it has been taken.
  Status peek(std::uint64_t last, Entry& entry);
  void take(const Entry& entry);
  // Reads the record at a known place, even one that has been written and not appended.
  Status read(Place place, Entry& entry);

  // The seal (see Channel::seal_for) must not be SendRecord::kDone.
  void set_sequence(Place place, std::uint64_t sequence, std::uint32_t seal);
  bool has_seal(Place place, std::uint32_t seal);
  void set_done(Place place);

  std::uint64_t taken() const { return taken_; }
  std::uint64_t taken_bytes() const { return taken_bytes_; }

 private:
  MailboxPage& page_;
  Arena& arena_;
  Place last_ = 0;
  std::uint64_t taken_ = 0;
  std::uint64_t taken_bytes_ = 0;
  std::uint64_t bytes_at_rewind_ = 0;
};

}  // namespace librds
