// What a node's next host needs in order to go on as the same life of the address.
//
// The ledger is plain memory that outlives its one writer, who may be killed between any two
// stores. Invariants:
// - A record counts only while its `is_used` is set, which is written last and cleared first.
// - A number is recorded as used before any message carries it.
// - A message is recorded as received after its mailbox has it, and before it is acknowledged. In
//   between, `arriving` lets the next host find out from the mailbox whether it got there.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "rds/base/terms.hpp"
#include "rds/core/peer_history.hpp"

namespace librds {

// Keeps the stores on either side in order, for a reader that comes after this process's death.
inline void order_stores() { std::atomic_signal_fence(std::memory_order_seq_cst); }

struct Arrival {
  std::uint64_t serial = 0;  // The message's place in the mailbox's count, or 0 if there is none.
  std::uint64_t inode = 0;   // The receiving socket's
  std::uint64_t sequence = 0;
};

struct ConnectionRecord {
  void save(const PeerHistory& now);
  void announce(const Arrival& arrival);
  void save_received(const PeerHistory& now) {
    history.first_rx = now.first_rx;
    order_stores();
    history.next_rx = now.next_rx;
    order_stores();
    arriving.serial = 0;
    order_stores();
  }

  std::uint8_t is_used = 0;
  std::uint8_t is_up = 0;
  std::uint8_t has_fallen_back = 0;
  std::uint8_t paths_in_use = 0;  // On a first path: Paths::in_use
  std::uint32_t next_free = 0;
  ConnectionKey key;
  PeerHistory history;
  std::uint64_t next_tx = 0;
  Arrival arriving;
};

// A socket that has a mailbox.
struct PortRecord {
  std::uint8_t is_used = 0;
  std::uint16_t port = 0;
  std::uint32_t next_free = 0;
  std::uint64_t inode = 0;
  std::uint64_t mailbox_inode = 0;
};

struct LedgerHead {
  struct Table {
    std::uint32_t capacity = 0;
    std::uint32_t size = 0;        // No record beyond this has ever been used.
    std::uint32_t first_free = 0;  // An index plus 1, as is each `next_free`.
  };

  std::uint64_t generation = 0;  // Above that of the ledger which this one continues
  std::uint64_t incarnation = 0;
  Terms terms;  // The host's
  Address address;
  std::uint32_t belongs_to_daemon = 0;
  Table connections;
  Table ports;

  // Clients read these while the host lives: the ports, modulo 64, that are congested at any peer,
  // and a count of the changes at peers.
  alignas(64) std::atomic<std::uint64_t> congested_ports = 0;
  std::atomic<std::uint64_t> congestion_changes = 0;
};

class Ledger : Pinned {
 public:
  // Twice the ports, because a closed socket may linger while its port is bound again.
  static constexpr std::uint32_t kPortCapacity = 2 << 16;
  static constexpr std::size_t kPortsOffset = sizeof(LedgerHead);
  static constexpr std::size_t kConnectionsOffset =
      kPortsOffset + kPortCapacity * sizeof(PortRecord);

  static constexpr std::size_t size_for(std::uint32_t connections) {
    return kConnectionsOffset + connections * sizeof(ConnectionRecord);
  }
  // `zeros` has a size from `size_for`. Only what is used is ever touched.
  explicit Ledger(MutableBytes zeros);

  LedgerHead& head() const { return head_; }
  // Each gives null if its table is full.
  ConnectionRecord* add(const ConnectionRecord& record);
  PortRecord* add(const PortRecord& record);
  void remove(ConnectionRecord& record);
  void remove(PortRecord& record);

 private:
  LedgerHead& head_;
  PortRecord* ports_;
  ConnectionRecord* connections_;
};

}  // namespace librds
