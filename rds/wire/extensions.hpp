// The header's extension area: a packed run of (type, value), where the type fixes the size.
#pragma once

#include <cstdint>
#include <optional>

#include "rds/base/address.hpp"
#include "rds/wire/header.hpp"

namespace librds::wire {

// What two librds peers agree on for one link. Unknown bits are ignored.
enum class Feature : std::uint32_t {
  kTcpAcks = 1 << 0,        // RDS acks and ack-only frames on TCP
  kHeartbeats = 1 << 1,     // An ack-only frame with ACK_REQUIRED is answered
  kPacking = 1 << 2,        // Several small messages in one RDMA SEND
  kControlFrames = 1 << 3,  // The frames of control.hpp, and a check in each header
  kPaths = 1 << 4,          // Further streams or queue pairs between the two addresses
};

inline constexpr std::uint8_t kMaxPaths = 8;

// The one capability that Oracle's kernels know.
inline constexpr std::uint32_t kAnswersHeartbeats = 1 << 0;

// Travels in congestion maps, whose extension area kernels never read.
struct Greeting {
  // With Feature::kPaths, the top three bits of the features are the index of the link's path.
  static constexpr int kPathShift = 29;

  std::uint8_t path() const {
    return (features & static_cast<std::uint32_t>(Feature::kPaths)) != 0 ? features >> kPathShift
                                                                         : 0;
  }

  std::uint32_t features = 0;
  std::uint64_t incarnation = 0;

  friend bool operator==(const Greeting&, const Greeting&) = default;
};

// The bytes of a region that a write has covered. Only librds peers are told.
struct Written {
  std::uint32_t address = 0;
  std::uint32_t size = 0;

  friend bool operator==(const Written&, const Written&) = default;
};

struct Extensions {
  std::optional<std::uint32_t> rdma_key;     // The key that the preceding transfer used
  std::optional<std::uint64_t> rdma_cookie;  // Key in the low half, offset in the high
  std::optional<std::uint16_t> paths;
  std::optional<std::uint32_t> generation;
  std::optional<Greeting> greeting;
  std::optional<std::uint16_t> origin;  // With a greeting: `origin_of` the sender's own address
  std::optional<Written> written;       // With `rdma_key`
  // An extension of Oracle's. It is only ever sent, because librds needs nothing that a peer could
  // say in it.
  std::optional<std::uint32_t> capabilities;

  friend bool operator==(const Extensions&, const Extensions&) = default;
};

// Differs for any two IPv4 addresses in one /16, and for all but one in 65,536 of other pairs.
std::uint16_t origin_of(const Address& address);

// Skips the known types that librds does not use, and stops at an unknown one.
Extensions decode_extensions(const ExtensionArea& area);
// Leaves out what does not fit.
ExtensionArea encode_extensions(const Extensions& extensions);

}  // namespace librds::wire
