// Names a connection, and says what it knows of its peer. Both can outlive the connection.
#pragma once

#include <cstdint>

#include "rds/base/address.hpp"
#include "rds/core/transport.hpp"

namespace librds {

struct ConnectionKey {
  Address peer;
  TransportKind transport = TransportKind::kLoop;
  std::uint8_t tos = 0;
  std::uint8_t path = 0;

  // NOLINTNEXTLINE(*-use-nullptr): clang-tidy 14 misreads a defaulted comparison.
  friend auto operator<=>(const ConnectionKey&, const ConnectionKey&) = default;
};

// The values of RDS_LINK_PEER_UNKNOWN and its kin.
enum class PeerKind : std::uint8_t { kUnknown, kPlain, kLibrds };

// Which life of the peer a connection has met, and which of its messages.
struct PeerHistory {
  void note_received(std::uint64_t sequence) {
    if (next_rx == 0 || sequence < next_rx) first_rx = sequence;
    next_rx = sequence + 1;
  }

  PeerKind kind = PeerKind::kUnknown;
  std::uint64_t life = 0;  // The incarnation of librds, the generation of a kernel, or 0.
  std::uint64_t first_rx = 0;
  std::uint64_t next_rx = 0;
};

}  // namespace librds
