// The header of every request and ack, and the payload that follows it.
#pragma once

#include <netinet/in.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "apps/common/endpoint.hpp"

namespace librds::tools::stress {

enum class Operation : std::uint8_t { kRequest = 1, kAck = 2 };
// What the side that acks does to the offered buffer.
enum class RdmaOperation : std::uint8_t { kNone, kRead, kWrite };

// The buffer that a request offers. The ack echoes it, with the key filled in.
struct Offer {
  RdmaOperation operation = RdmaOperation::kNone;
  std::uint64_t address = 0;  // Means something only to the requester
  std::uint64_t remote_offset = 0;
  std::uint64_t pattern = 0;
  std::uint64_t key = 0;
  std::uint32_t size = 0;
  std::uint32_t vectors = 0;
};

struct MessageHeader {
  std::uint32_t sequence = 0;  // Counts requests and acks, for each pair and direction.
  Endpoint from;
  Endpoint to;
  std::uint16_t index = 0;  // The request's number modulo the depth
  Operation operation = Operation::kRequest;
  Offer offer;
  bool retry = false;

  std::string to_string() const;
};

// `bytes` has room for the header: 63 bytes, or 96 for IPv6.
void encode(const MessageHeader& header, std::span<std::byte> bytes);
MessageHeader decode(std::span<const std::byte> bytes, bool ipv6);

// What follows the header in a verified run.
void fill_payload(std::span<std::byte> payload);

}  // namespace librds::tools::stress
