#include "rds/wire/header.hpp"

#include "rds/wire/congestion_map.hpp"

namespace librds::wire {
namespace {

constexpr std::size_t kChecksumOffset = 30;

std::uint16_t ones_complement_sum(HeaderBytes header) {
  std::uint32_t sum = 0;
  for (std::size_t at = 0; at < kHeaderSize; at += 2) sum += load<std::uint16_t>(&header[at]);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<std::uint16_t>(sum);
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
  store(&header[kChecksumOffset], std::uint16_t{0});
  store(&header[kChecksumOffset], static_cast<std::uint16_t>(~ones_complement_sum(header)));
}

bool checksum_is_valid(HeaderBytes header) {
  return load<std::uint16_t>(&header[kChecksumOffset]) == 0 ||
         ones_complement_sum(header) == 0xffff;
}

}  // namespace librds::wire
