#include "transport/rdma/connect_data.hpp"

#include <cstring>

#include "rds/base/text.hpp"
#include "rds/wire/endian.hpp"

namespace librds::rdma {
namespace {

// The offsets count from the end of the two addresses. The remaining fields, an ack sequence and
// credits, are sent as 0 and never read.
constexpr std::size_t kVersionOffset = 0;
constexpr std::size_t kMinorsOffset = 2;
constexpr std::size_t kTosOffset = 4;
constexpr std::size_t kPathOffset = 5;
constexpr std::size_t kCommonSize = 24;

constexpr std::uint16_t kMinor0 = 1 << 0;
constexpr std::uint16_t kMinor1 = 1 << 1;

std::size_t address_size(bool is_ipv4) { return is_ipv4 ? sizeof(in_addr) : sizeof(in6_addr); }

Address load_address(const std::byte* from, bool is_ipv4) {
  Address address = is_ipv4 ? Address::from(in_addr{}) : Address{};
  const std::size_t size = address_size(is_ipv4);
  std::memcpy(address.bytes.data() + address.bytes.size() - size, from, size);
  return address;
}

void store_address(std::byte* to, const Address& address, std::size_t size) {
  std::memcpy(to, address.bytes.data() + address.bytes.size() - size, size);
}

}  // namespace

Text version_text(std::uint16_t version) { return concat(version >> 8, ".", version & 0xff); }

ConnectData make_connect_data(const Address& source, const Address& destination,
                              std::uint16_t version, std::uint8_t tos, std::uint8_t path) {
  // For major 4 a peer reads the mask in place of the minor.
  const std::uint16_t minors = version == kVersion40 ? kMinor0 : kMinor0 | kMinor1;
  return {{source.bytes}, {destination.bytes}, version, minors, tos, path};
}

EncodedConnectData encode(const ConnectData& data) {
  const std::size_t size = address_size(data.source.is_ipv4());
  EncodedConnectData encoded{.size = 2 * size + kCommonSize};
  store_address(encoded.storage.data(), data.source, size);
  store_address(&encoded.storage[size], data.destination, size);
  std::byte* common = &encoded.storage[2 * size];
  wire::store(common + kVersionOffset, data.version);
  wire::store(common + kMinorsOffset, data.minors);
  wire::store(common + kTosOffset, data.tos);
  wire::store(common + kPathOffset, data.path);
  return encoded;
}

ConnectData decode_connect_data(Bytes bytes, bool is_ipv4) {
  const std::size_t size = address_size(is_ipv4);
  if (bytes.size() <= 2 * size + kTosOffset) return {};
  const std::byte* common = &bytes[2 * size];
  ConnectData data{load_address(bytes.data(), is_ipv4), load_address(&bytes[size], is_ipv4),
                   wire::load<std::uint16_t>(common + kVersionOffset),
                   wire::load<std::uint16_t>(common + kMinorsOffset),
                   wire::load<std::uint8_t>(common + kTosOffset)};
  if (bytes.size() > 2 * size + kPathOffset)
    data.path = wire::load<std::uint8_t>(common + kPathOffset);
  return data.is_absent() ? ConnectData{} : data;
}

std::optional<std::uint16_t> negotiate_version(const ConnectData& request, std::uint16_t highest) {
  if (request.version == kVersion31) return kVersion31;
  if (highest < kVersion40) return std::nullopt;
  if (request.is_absent()) return kVersion40;
  const int major = request.version >> 8;
  if (major == 4 && (request.minors & kMinor1) != 0 && highest >= kVersion41) return kVersion41;
  if (major == 4 && (request.minors & kMinor0) != 0) return kVersion40;
  if (major > 4 && request.version <= highest) return request.version;
  return std::nullopt;
}

std::array<std::byte, 4> encode(Refusal refusal) {
  return std::bit_cast<std::array<std::byte, 4>>(refusal);
}

std::optional<std::int32_t> decode_reject_value(Bytes bytes) {
  std::int32_t value = 0;
  if (bytes.size() < sizeof value) return std::nullopt;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

bool suggests_older_version(Bytes bytes) {
  constexpr std::int32_t kOneInTheOtherOrder = 1 << 24;
  const std::int32_t value = decode_reject_value(bytes).value_or(0);
  return value == 0 || value == 1 || value == kOneInTheOtherOrder;
}

}  // namespace librds::rdma
