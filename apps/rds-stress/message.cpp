#include "apps/rds-stress/message.hpp"

#include <fmt/core.h>

#include "apps/rds-stress/fields.hpp"

namespace librds::tools::stress {
namespace {

struct WireAddress {
  in_addr ipv4{};
  in6_addr ipv6{};
  std::uint16_t port = 0;

  static WireAddress of(const Endpoint& endpoint) {
    return endpoint.is_ipv6() ? WireAddress{{}, endpoint.ipv6(), endpoint.port()}
                              : WireAddress{endpoint.ipv4(), {}, endpoint.port()};
  }
  Endpoint endpoint(bool is_ipv6) const {
    return is_ipv6 ? Endpoint(ipv6, port) : Endpoint(ipv4, port);
  }
};

void lay_out_header(auto fields, auto& header, auto& from, auto& to, bool ipv6) {
  auto& offer = header.offer;
  fields(header.sequence, from.ipv4, to.ipv4, from.port, to.port, header.index, header.operation);
  fields(offer.operation, offer.address, offer.remote_offset, offer.pattern, offer.key, offer.size,
         offer.vectors, header.retry);
  fields.skip(2);
  if (!ipv6) return;
  fields.skip(1);
  fields(from.ipv6, to.ipv6);
}

}  // namespace

std::string MessageHeader::to_string() const {
  std::string text = fmt::format("{} {} > {} seq {} index {}",
                                 operation == Operation::kRequest ? "request" : "ack",
                                 from.to_string(), to.to_string(), sequence, index);
  if (offer.operation != RdmaOperation::kNone) {
    text += fmt::format(" {} key {:#x}", offer.operation == RdmaOperation::kRead ? "read" : "write",
                        offer.key);
  }
  return text;
}

void encode(const MessageHeader& header, std::span<std::byte> bytes) {
  const WireAddress from = WireAddress::of(header.from);
  const WireAddress to = WireAddress::of(header.to);
  lay_out_header(FieldWriter(bytes), header, from, to, header.from.is_ipv6());
}

MessageHeader decode(std::span<const std::byte> bytes, bool ipv6) {
  MessageHeader header;
  WireAddress from;
  WireAddress to;
  lay_out_header(FieldReader(bytes), header, from, to, ipv6);
  header.from = from.endpoint(ipv6);
  header.to = to.endpoint(ipv6);
  return header;
}

void fill_payload(std::span<std::byte> payload) {
  std::uint8_t value = 11;
  for (std::size_t at = 0; at < payload.size(); ++at) {
    if (at > 0) value = static_cast<std::uint8_t>(41 * (value + 3) + at / 256);
    payload[at] = std::byte{value};
  }
}

}  // namespace librds::tools::stress
