// The 48-byte header that starts every frame, on every transport.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "rds/base/text.hpp"
#include "rds/base/types.hpp"
#include "rds/wire/endian.hpp"

namespace librds::wire {

inline constexpr std::size_t kHeaderSize = 48;
// Linux's limit on a message and on a transfer. RDS_MAX_SEND_BYTES can raise it by a page.
inline constexpr std::uint32_t kMaxSendPayload = 1 << 20;
// Oracle's kernels send one page more, and their pages can have 64 KiB.
inline constexpr std::uint32_t kMaxReceivePayload = kMaxSendPayload + (64 << 10);

inline constexpr std::uint16_t kPingPort = 0;
inline constexpr std::uint16_t kProbePort = 1;

inline constexpr std::uint8_t kCongestionMap = 0x01;
inline constexpr std::uint8_t kAckRequired = 0x02;
inline constexpr std::uint8_t kRetransmitted = 0x04;
// Oracle's kernels test an RDMA link with numbered frames that have one of these, and both ports 0.
inline constexpr std::uint8_t kHeartbeatPing = 0x08;
inline constexpr std::uint8_t kHeartbeatPong = 0x10;
inline constexpr std::uint8_t kControl = 0x80;  // librds's own: see control.hpp.

using ExtensionArea = std::array<std::byte, 16>;
using HeaderBytes = std::span<const std::byte, kHeaderSize>;
using MutableHeaderBytes = std::span<std::byte, kHeaderSize>;

struct Header {
  std::uint64_t sequence = 0;
  std::uint64_t ack = 0;
  std::uint32_t length = 0;
  std::uint16_t source_port = 0;
  std::uint16_t destination_port = 0;
  std::uint8_t flags = 0;
  alignas(8) ExtensionArea extensions{};
  // The kernel's padding. Between librds peers with control frames it holds `frame_check`.
  std::uint32_t check = 0;

  // The kernel recognises a map only when no other flag is set.
  bool is_congestion_map() const { return flags == kCongestionMap; }
  bool is_ack_only() const {
    // Three comparisons would be joined into one wide load, which stalls on a fresh header.
    return (length | source_port | destination_port) == 0 &&
           (flags & (kHeartbeatPing | kHeartbeatPong)) == 0;
  }
  bool is_control() const { return flags == kControl; }
  // Whether librds or a kernel could begin a TCP stream with this. Stray bytes hardly ever pass.
  bool may_open_stream() const;
  // One line, such as "seq=7 ack=3 len=5 4000>4001 ack-required".
  Text to_string() const;

  friend bool operator==(const Header&, const Header&) = default;
};

// The fixed fields, the flags with the credit, the padding, the checksum, and the extensions.
static_assert(8 + 8 + 4 + 2 + 2 + 2 + 4 + 2 + sizeof(ExtensionArea) == kHeaderSize);

// Shows a hole in a link's stream. A frame's number among those of its link shows frames that are
// missing before it, and the end of its payload shows bytes that are missing inside it.
inline std::uint32_t frame_check(std::uint32_t frame_number, Bytes payload) {
  std::uint64_t end = 0;
  if (payload.size() >= sizeof end) {
    end = load<std::uint64_t>(payload.last(sizeof end).data());
  } else {
    for (const std::byte byte : payload) end = end << 8 | static_cast<std::uint8_t>(byte);
  }
  return frame_number ^ static_cast<std::uint32_t>(end * 0x9e3779b97f4a7c15 >> 32);
}

// Leaves the credit and the checksum 0.
inline void encode(const Header& header, MutableHeaderBytes to) {
  store(&to[0], header.sequence);
  store(&to[8], header.ack);
  store(&to[16], header.length);
  store(&to[20], header.source_port);
  store(&to[22], header.destination_port);
  store(&to[24], std::uint64_t{header.flags} << 56 | std::uint64_t{header.check} << 16);
  std::memcpy(&to[32], header.extensions.data(), header.extensions.size());
}

inline Header decode(HeaderBytes from) {
  Header header{load<std::uint64_t>(&from[0]),  load<std::uint64_t>(&from[8]),
                load<std::uint32_t>(&from[16]), load<std::uint16_t>(&from[20]),
                load<std::uint16_t>(&from[22]), load<std::uint8_t>(&from[24])};
  std::memcpy(header.extensions.data(), &from[32], header.extensions.size());
  header.check = load<std::uint32_t>(&from[26]);
  return header;
}

// Only RDMA uses the checksum. A field of 0 is accepted unchecked.
void add_checksum(MutableHeaderBytes header);
bool checksum_is_valid(HeaderBytes header);

}  // namespace librds::wire
