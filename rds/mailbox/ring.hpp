// A ring carries one socket's messages straight to another socket of the same address. It lies in
// the receiver's mailbox file, so what it holds outlives both the sender and the host. The sender
// maps the ring and nothing else of that file.
//
// Invariants:
// - The sender writes the records and then commits them with one store to `written`. That store
//   fails once the host has ended the ring, so each message is either in the ring or not sent.
// - Nothing that the sender can write is trusted. The receiver's cursor and the ring's end lie in
//   the MailboxPage, and a ring's part of the file is never used for another ring.
// - A sender uses the ring only while the host has none of its messages to that address. Each
//   record names the last of those in the inbox, and is read after it. In turn a message in the
//   inbox is read after all the records that were written before it came.
// - While a ring is empty, its bell is armed or the host looks at it on a timer.
#pragma once

#include <array>
#include <atomic>
#include <bit>

#include "rds/core/port.hpp"

namespace librds {

inline constexpr std::size_t kMostRings = 16;  // For one socket, in each direction
inline constexpr std::uint32_t kRingAlignment = 16;

// A ring begins in a small area, and moves on to a larger one when that is full. An area's offset
// in the ring is also its size.
inline constexpr std::uint32_t kRingAreas = 4;
constexpr std::uint32_t ring_area_size(std::uint32_t area) { return (128U << 10) << (2 * area); }
inline constexpr std::uint64_t kRingSpan = 2ULL * ring_area_size(kRingAreas - 1);

// The rings lie beyond the arenas.
constexpr std::uint64_t ring_offset(std::uint32_t id) { return (1ULL << 38) + id * kRingSpan; }

// A position in a ring. It fills one word, so that one store moves it. The counts wrap.
struct RingCursor {
  static constexpr std::uint32_t kMostUnread = 1 << 18;

  static RingCursor from(std::uint64_t word) { return std::bit_cast<RingCursor>(word); }
  static RingCursor at_start_of(std::uint32_t area) {
    return {.place = ring_area_size(area) / kRingAlignment};
  }
  std::uint64_t word() const { return std::bit_cast<std::uint64_t>(*this); }
  std::uint32_t offset() const { return place * kRingAlignment; }

  // The position behind a record at that offset.
  RingCursor after(std::uint32_t start, std::uint32_t length) const {
    return {(start + record_size(length)) / kRingAlignment, messages + 1U, bytes + length};
  }
  Unacked since(const RingCursor& earlier) const {
    const RingCursor difference{0, std::uint64_t{messages} - earlier.messages,
                                std::uint64_t{bytes} - earlier.bytes};
    const auto count = static_cast<std::uint32_t>(difference.messages);
    return {count == 0 ? 0 : std::uint64_t{difference.bytes}, count};
  }
  static constexpr std::uint32_t record_size(std::uint32_t length) {
    return (2 * kRingAlignment + length - 1) / kRingAlignment * kRingAlignment;
  }

  std::uint64_t place : 20 = 0;
  std::uint64_t messages : 19 = 0;
  std::uint64_t bytes : 24 = 0;
  // In the sender's cursor the host sets this. In the receiver's it means that garbage was found.
  std::uint64_t has_ended : 1 = 0;
};

struct RingRecord {
  static constexpr std::uint32_t kJump = UINT32_MAX;

  std::uint32_t length;  // kJump says that the record lies at the offset in `serial`.
  std::uint32_t serial;  // The cursor's count of messages, this one included
  std::uint64_t after_inbox;
};

static_assert(sizeof(RingRecord) == kRingAlignment && kRingSpan == kRingAlignment << 20);

// What a sender has to do after its next message. A higher value includes the lower.
enum class Bell : std::uint32_t {
  kSilent,
  kShow,      // See to it that the descriptor shows the message.
  kTellHost,  // A call waits, and only the host can wake it.
};

struct RingHead {
  alignas(128) std::atomic<std::uint64_t> written;
  alignas(128) std::atomic<std::uint64_t> read;  // A copy of the receiver's cursor

  // The receiver and the host arm it, and then read `written`. Only the sender silences it.
  alignas(128) std::atomic<Bell> bell;
  // The host writes these. With more than this unread, the sender has to ask it for a permit.
  std::atomic<std::int64_t> most_bytes;
  std::atomic<std::int64_t> most_messages;
  std::atomic<std::uint64_t> after_inbox;

  void arm(Bell wanted) {
    Bell present = bell;
    if (present == wanted || present == Bell::kTellHost) return;
    if (wanted == Bell::kTellHost) return bell.store(wanted);
    bell.compare_exchange_strong(present, wanted);
  }
};

// The part of a MailboxPage that lists its rings.
struct RingTable {
  struct Slot {
    std::atomic<std::uint32_t> id;  // 0 if the slot is free. It is set last and cleared first.
    std::atomic<std::uint16_t> port;
    std::atomic<std::uint16_t> areas;  // A bit for each area whose pages exist
    std::atomic<std::uint64_t> end;    // The sender's last cursor, or 0 while it may write
  };

  // The host writes these.
  alignas(64) std::atomic<std::uint32_t> changes;
  std::atomic<std::uint32_t> last_id;
  std::atomic<std::uint32_t> host_is_watching;
  // The port is congested until at least this value of `bytes_read`. It is 0 while the port is not.
  std::atomic<std::uint64_t> clears_at;
  std::array<Slot, kMostRings> slots;

  // Holders write these. `reads` is raised before any cursor moves.
  alignas(64) std::atomic<std::uint64_t> reads;
  // An empty message counts as one byte, because a crowd of those congests a port too.
  std::atomic<std::uint64_t> bytes_read;
  std::array<std::atomic<std::uint64_t>, kMostRings> cursors;

  bool may_have_cleared() const {
    const std::uint64_t threshold = clears_at;
    return threshold != 0 && bytes_read >= threshold;
  }
};

}  // namespace librds
