// The private data of the connection manager's requests, replies and rejects.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "rds/base/address.hpp"
#include "rds/base/types.hpp"

namespace librds::rdma {

// Versions have the major in the high byte.
inline constexpr std::uint16_t kVersion31 = 0x0301;
inline constexpr std::uint16_t kVersion40 = 0x0400;
inline constexpr std::uint16_t kVersion41 = 0x0401;

// Such as "4.1".
Text version_text(std::uint16_t version);

// The port decides which layout the private data has.
inline std::uint16_t service_port(const Address& address) {
  return address.is_ipv4() ? 18634 : 16385;
}

struct ConnectData {
  Address source;  // The sender's own address, also in a reply. Neither address has a scope.
  Address destination;
  std::uint16_t version = 0;
  std::uint16_t minors = 0;  // Bit n is set if minor version n is supported.
  std::uint8_t tos = 0;
  std::uint8_t path =
      0;  // Only in a request to a librds that expects it. Kernels reserve the byte.

  // The CM fills its whole field with zeros, so this is how the absence of data shows.
  bool is_absent() const { return version >> 8 == 0; }

  friend bool operator==(const ConnectData&, const ConnectData&) = default;
};

struct EncodedConnectData {
  Bytes bytes() const { return Bytes(storage).first(size); }

  std::array<std::byte, 56> storage{};
  std::size_t size = 0;
};

ConnectData make_connect_data(const Address& source, const Address& destination,
                              std::uint16_t version, std::uint8_t tos, std::uint8_t path = 0);
EncodedConnectData encode(const ConnectData& data);
// The result `is_absent` if the data is too short to hold a version and a TOS.
ConnectData decode_connect_data(Bytes bytes, bool is_ipv4);

// The version to reply with, or nothing if the request has to be rejected.
std::optional<std::uint16_t> negotiate_version(const ConnectData& request, std::uint16_t highest);

// A reject's value is in its sender's byte order, and one that reads as more than 1 leaves a kernel
// connecting for ever. So librds sends only these two, which read the same in both orders.
enum class Refusal : std::int32_t {
  kVersion = 0,
  kNotNow = -1,  // A lost race or a limit, which is no reason to try an older version.
};

std::array<std::byte, 4> encode(Refusal refusal);
// Returns nothing if the data is too short to hold a value.
std::optional<std::int32_t> decode_reject_value(Bytes bytes);
// Whether a consumer reject with this data may mean that the peer speaks only 3.1.
bool suggests_older_version(Bytes bytes);

}  // namespace librds::rdma
