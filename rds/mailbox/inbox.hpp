// The list of a mailbox's received messages: how its host writes it, and how its holders read it.
#pragma once

#include <functional>

#include "rds/core/peer_history.hpp"
#include "rds/mailbox/mailbox.hpp"

namespace librds {

// It trusts nothing. A failure is EPROTO for garbage, or ENOMEM for one that may pass.
class InboxWriter {
 public:
  using Visit = std::function<Status(const ReceiveRecord&, Place)>;

  explicit InboxWriter(Mailbox& mailbox) : page_(mailbox.page()), arena_(mailbox.inbox()) {}

  // For a new host, before it writes: visits the unread records, oldest first.
  Status restore(const Visit& visit);

  // Appends a record, whose serial is one more than `pushed` was.
  Result<Place> push(const Message& message, const ConnectionKey& key);
  // Holders have consumed the oldest record, which is this one.
  void pop(Place place, std::uint32_t length);
  // Gives the arena's memory back, if every message has been consumed.
  void shrink();

  std::uint64_t pushed() const { return pushed_; }
  std::uint64_t popped() const { return popped_; }

 private:
  MailboxPage& page_;
  Arena& arena_;
  std::uint64_t pushed_ = 0;
  std::uint64_t popped_ = 0;
  Place last_pushed_ = 0;
  Place last_popped_ = 0;
  std::uint32_t last_popped_length_ = 0;
};

// Every call needs the mailbox's mutex.
class InboxReader {
 public:
  explicit InboxReader(Mailbox& mailbox) : page_(mailbox.page()), arena_(mailbox.inbox()) {}

  // False if no message is unread, or if its record cannot be mapped.
  bool peek(Incoming& first);
  void consume();
  // Call this only after a successful `peek`. While this holder alone reads, each record is visited
  // once.
  std::uint64_t unread_bytes();

 private:
  MailboxPage& page_;
  Arena& arena_;
  Place peeked_ = 0;
  // The records after the serial `consumed`, up to the serial `last`, hold `bytes`.
  struct {
    std::uint64_t consumed = 0;
    std::uint64_t last = 0;
    std::uint64_t bytes = 0;
    Place last_place = 0;
    std::uint32_t first_length = 0;
  } counted_;
};

}  // namespace librds
