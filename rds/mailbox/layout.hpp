// A mailbox: all that a bound socket owns, in memory that its holders share with whichever process
// hosts its address. It is a page of state and two lists of records, one each way.
//
// Invariants:
// - Holders write the outbox and the `holders` part, under `mutex`. The host writes the inbox and
//   the `host` part, takes no lock, and checks all that it reads.
// - A list's records are counted from 1, and one store of the count publishes a record. So a writer
//   that dies halfway leaves nothing but a block that is lost until the list is next empty.
// - A reader finds record n through record n - 1, whose block therefore stays until the reader is
//   past n. The exception is the record that `first_serial` names, which lies at `first`.
// - A sent message stays in the outbox until it is done, and a received one is in the inbox before
//   it is acknowledged. Nothing else about a message has to survive the host.
#pragma once

#include <pthread.h>

#include <array>
#include <atomic>

#include "rds/base/terms.hpp"
#include "rds/core/port.hpp"
#include "rds/mailbox/descriptor.hpp"
#include "rds/mailbox/ring.hpp"

namespace librds {

// A block's position in its arena, in units of its alignment. 0 is none.
using Place = std::uint32_t;
inline constexpr std::size_t kBlockAlignment = 64;
inline constexpr std::size_t kBlockClasses = 16;

template <typename Value>
using Shared = std::atomic<Value>;

struct SendRecord {
  enum class Kind : std::uint8_t { kMessage, kCancel };
  static constexpr std::uint32_t kDone = 1;  // Acknowledged, cancelled or dropped

  Place next;
  std::uint32_t length;
  std::uint64_t serial;
  std::uint64_t sequence;  // The host writes it. It is 0 until the message is first sent.
  std::uint64_t rdma_cookie;
  std::uint32_t zerocopy_cookie;
  std::uint16_t port;
  Kind kind;
  std::uint8_t has_zerocopy_cookie;  // Cleared when the cookie has been reported.
  // The host writes it: first a hash that vouches for `sequence` (Channel::seal_for), later kDone.
  std::uint32_t mark;
  Address to;
};

struct ReceiveRecord {
  Place next;
  std::uint32_t length;
  std::uint32_t serial;  // Only the low 32 bits
  std::uint16_t port;
  PeerEvent peer_event;
  std::uint8_t is_stamped;
  std::uint64_t rdma_cookie;
  Time arrived;
  std::uint32_t reassembly_ns;
  std::uint32_t rdma_key;
  std::uint8_t transport;
  std::uint8_t tos;
  std::uint8_t path;
  Address from;
};

static_assert(sizeof(SendRecord) == kBlockAlignment && sizeof(ReceiveRecord) == kBlockAlignment);

// For a field of a record that the other side may be using.
template <typename Value>
std::atomic_ref<Value> shared(Value& field) {
  return std::atomic_ref(field);
}

// Only the list's writer uses it.
struct ArenaState {
  Place top;        // Everything from here on is unused.
  Place allocated;  // The pages before this one exist.
  // Free blocks are reused oldest first, which keeps a list in the order of its memory.
  struct FreeList {
    Place first;
    Place last;  // It means nothing while there is no first.
  };
  std::array<FreeList, kBlockClasses> free;
};

// Bits of MailboxPage::Host::pending.
inline constexpr std::uint32_t kTransferNotices = 1 << 0;

// Accesses are sequentially consistent unless they say otherwise. A new file is all zero.
struct MailboxPage {
  struct Tail {
    Shared<Place> last;
    Shared<std::uint64_t> bytes;  // The payload of all that has ever been sent
  };

  struct alignas(64) Holders {
    // The host stores `host_sleeps` and then reads these four; a holder does the reverse.
    Shared<std::uint64_t> sent;
    Shared<std::uint64_t> consumed;
    Shared<std::uint32_t> settings_changes;
    Shared<std::uint32_t> requests;  // kWantsAcks and its kin

    // The lowest bit of `sent` picks the current tail, and that of `consumed` the current place, so
    // that a single store commits a step.
    std::array<Tail, 2> tails;
    std::array<Shared<Place>, 2> last_consumed;

    // These seldom change.
    alignas(64) Shared<std::uint64_t> first_serial;
    Shared<std::uint32_t> unreported_cookies;
    PortOptions options;
    Endpoint connected;

    // The host seldom reads these.
    alignas(64) Shared<Place> first;
    // A new host clears `taken` and then reads this; a holder does the reverse.
    Shared<std::uint32_t> is_reclaiming;
    std::uint64_t reclaimed;
    std::uint64_t last_local;  // The serial of the last record for the socket's own address
    ArenaState arena;
  } holders;

  struct alignas(64) Host {
    Shared<std::uint64_t> taken;   // The serial up to which it has read the outbox
    Shared<std::uint64_t> pushed;  // `stored`, as far as it has been published to holders
    // What has been sent, less these, is on the send budget.
    Shared<std::uint64_t> released_bytes;
    Shared<std::uint64_t> released_messages;
    Shared<std::uint32_t> message_limit;
    Shared<std::uint32_t> pending;
    Shared<std::uint32_t> is_drained;
    // Some of the messages taken are for the socket's own address, and have not arrived yet.
    Shared<std::uint32_t> has_local_messages;
    // The socket has been closed and has lingered.
    Shared<std::uint32_t> has_finished;

    alignas(64) Shared<std::uint64_t> first_serial;
    Shared<Place> first;

    // Holders seldom read these.
    alignas(64) Shared<std::uint64_t> stored;  // The inbox's count
    // The host is changing the descriptor and its flags, so its death may leave them apart.
    Shared<std::uint32_t> is_raising;
    // The congested ports, each as a wire::folded_bit, whose clearing a refused sender waits for.
    Shared<std::uint64_t> awaited_ports;
    // The generation of the newest ledger under which the socket has had traffic.
    Shared<std::uint64_t> generation;
    Shared<std::uint64_t> identity;     // Channels::identity of the present host
    Shared<std::uint32_t> noted_peers;  // See peer_notes.hpp.
    Shared<std::uint32_t> own_path;     // Socket::path plus 1, or 0 until a message has a number
    ArenaState arena;
  } host;

  // The host sets these, and a holder clears them.
  alignas(64) Shared<std::uint32_t> host_sleeps;
  Shared<std::uint32_t> congestion_lifted;
  Shared<std::uint32_t> has_cookies;
  Shared<std::uint64_t> congestion_mask;

  alignas(64) DescriptorState descriptor;
  // A copy of the limit in `options`, for those who read it without the mutex.
  Shared<std::uint32_t> send_limit;

  alignas(64) pthread_mutex_t mutex;
  // The token of the mutex's holder, or 0. Relaxed: the host reads it after that process has died.
  Shared<std::uint64_t> token_in_call;

  // Both sides use it without the mutex, and only as they take the socket up.
  alignas(64) SharedTerms terms;

  RingTable rings;

  // Whether all that the socket has sent to its own address has arrived. It needs the mutex.
  bool has_delivered_locally() const {
    return host.taken >= holders.last_local && host.has_local_messages == 0;
  }
  // It leaves out the rings.
  Readiness readiness() const {
    const std::uint64_t sent = holders.sent;
    const auto bytes =
        static_cast<std::int64_t>(holders.tails[sent % 2].bytes - host.released_bytes);
    const auto messages = static_cast<std::int64_t>(sent - host.released_messages);
    return {holders.consumed != host.pushed || host.pending != 0 || has_cookies != 0 ||
                congestion_mask != 0,
            bytes < send_limit && messages < host.message_limit &&
                holders.unreported_cookies < host.message_limit,
            congestion_lifted != 0};
  }
};

// The token of a holder that is the host too.
inline constexpr std::uint64_t kHostsToken = 2;

inline constexpr std::uint32_t kWantsAcks = 1 << 0;
inline constexpr std::uint32_t kWantsRepair = 1 << 1;      // A holder has died in a call.
inline constexpr std::uint32_t kHasRungBell = 1 << 2;      // Of a ring that the socket writes to
inline constexpr std::uint32_t kHasFoundGarbage = 1 << 3;  // In a ring that it reads
inline constexpr std::uint32_t kHasBrokenMutex = 1 << 4;

static_assert(sizeof(MailboxPage) <= 4096 && Shared<std::uint64_t>::is_always_lock_free);

}  // namespace librds
