#include "rds/wire/header.hpp"

#include "rds/wire/congestion_map.hpp"

namespace librds::wire {
namespace {

constexpr std::size_t kChecksumOffset = 30;

// The sum is the same in any byte order and for any width of word, so it is taken in the machine's
// own order, 64 bits at a time. `field_mask` is applied to the word that ends with the checksum.
std::uint16_t ones_complement_sum(HeaderBytes header, std::uint64_t field_mask) {
  std::uint64_t sum = 0;
#pragma GCC unroll 6
  for (std::size_t at = 0; at < kHeaderSize; at += sizeof sum) {
    std::uint64_t word = 0;
    std::memcpy(&word, &header[at], sizeof word);
    if (at + sizeof word == kChecksumOffset + 2) word &= big_endian(field_mask);
    sum += word;
    sum += sum < word ? 1 : 0;
  }
  // Adding a number's halves in both orders leaves their sum, with its carry, in the upper half.
  const auto half = static_cast<std::uint32_t>((sum + std::rotl(sum, 32)) >> 32);
  return static_cast<std::uint16_t>((half + std::rotl(half, 16)) >> 16);
}

}  // namespace

bool Header::may_open_stream() const {
  if (check != 0) return false;
  const bool has_ports = source_port != 0 || destination_port != 0;
  if (is_congestion_map()) return length == kCongestionMapSize && sequence == 0 && !has_ports;
  // A kernel with several paths sends its map on only one of them. It never fills in the ack.
  return sequence != 0 && ack == 0 && has_ports && length <= kMaxReceivePayload &&
         (flags & (kCongestionMap | kControl)) == 0;
}

Text Header::to_string() const {
  if (is_control()) return concat("control type=", source_port, " port=", destination_port);
  if (is_congestion_map()) return concat("map ack=", ack, " len=", length);
  Text text = is_ack_only() && sequence == 0
                  ? concat("ack=", ack)
                  : concat("seq=", sequence, " ack=", ack, " len=", length, " ", source_port, ">",
                           destination_port);
  if ((flags & kHeartbeatPing) != 0) text += " heartbeat-ping";
  if ((flags & kHeartbeatPong) != 0) text += " heartbeat-pong";
  if ((flags & kAckRequired) != 0) text += " ack-required";
  if ((flags & kRetransmitted) != 0) text += " retransmitted";
  return text;
}

void add_checksum(MutableHeaderBytes header) {
  const std::uint16_t checksum = ~ones_complement_sum(header, ~std::uint64_t{0xffff});
  std::memcpy(&header[kChecksumOffset], &checksum, sizeof checksum);
}

bool checksum_is_valid(HeaderBytes header) {
  return load<std::uint16_t>(&header[kChecksumOffset]) == 0 ||
         ones_complement_sum(header, UINT64_MAX) == 0xffff;
}

}  // namespace librds::wire
