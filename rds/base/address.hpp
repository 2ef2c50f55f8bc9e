// IP addresses in the form that RDS compares: 16 bytes, with IPv4 mapped.
#pragma once

#include <netinet/in.h>

#include <array>
#include <compare>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "rds/base/text.hpp"

namespace librds {

struct Address {
  static constexpr std::array<std::uint8_t, 12> kMappedPrefix{0, 0, 0, 0, 0,    0,
                                                              0, 0, 0, 0, 0xff, 0xff};

  std::array<std::uint8_t, 16> bytes{};
  // The interface of a link-local address, and 0 for any other.
  std::uint32_t scope = 0;

  static Address from(in_addr ipv4);
  static Address from(const in6_addr& ipv6, std::uint32_t scope = 0);
  // Takes "10.0.0.1", "fd00::1" or "fe80::1%2".
  static std::optional<Address> parse(std::string_view text);

  bool is_ipv4() const {
    return std::memcmp(bytes.data(), kMappedPrefix.data(), kMappedPrefix.size()) == 0;
  }
  bool is_link_local() const;
  // False for a wildcard, the broadcast address and multicast.
  bool is_unicast() const;
  in_addr ipv4() const {
    in_addr ipv4{};
    std::memcpy(&ipv4, &bytes[kMappedPrefix.size()], sizeof ipv4);
    return ipv4;
  }
  in6_addr ipv6() const;
  Text to_string() const;

  friend bool operator==(const Address& a, const Address& b) {
    return std::memcmp(a.bytes.data(), b.bytes.data(), sizeof a.bytes) == 0 && a.scope == b.scope;
  }
  // The wire's order: the "smaller address" opens a TCP stream.
  // NOLINTNEXTLINE(*-use-nullptr): clang-tidy 14 misreads a defaulted comparison.
  friend std::strong_ordering operator<=>(const Address&, const Address&) = default;
};

struct AddressHash {
  std::size_t operator()(const Address& address) const;
};

// A sockaddr_in or a sockaddr_in6, with its length.
struct SocketAddress {
  union {
    sockaddr_in6 ipv6{};
    sockaddr_in ipv4;
    sockaddr any;
  };
  socklen_t length = sizeof(sockaddr_in6);
};

struct Endpoint {
  Address address;
  std::uint16_t port = 0;

  // Nothing if the family is unknown or the length too short for it.
  static std::optional<Endpoint> from(const sockaddr* name, socklen_t length);

  SocketAddress to_sockaddr() const;
  Text to_string() const;

  friend bool operator==(const Endpoint&, const Endpoint&) = default;
};

// A CIDR range.
struct AddressRange {
  Address base;
  unsigned prefix_bits = 128;

  // Takes "10.0.0.0/8", "fd00::/64" or one address.
  static std::optional<AddressRange> parse(std::string_view text);

  bool contains(const Address& address) const;
};

}  // namespace librds
