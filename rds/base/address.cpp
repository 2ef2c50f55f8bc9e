#include "rds/base/address.hpp"

#include <arpa/inet.h>
#include <net/if.h>

#include <algorithm>
#include <charconv>
#include <functional>

namespace librds {
namespace {

std::optional<unsigned> parse_decimal(std::string_view text) {
  unsigned number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return number;
}

}  // namespace

Address Address::from(in_addr ipv4) {
  Address address;
  std::memcpy(address.bytes.data(), kMappedPrefix.data(), kMappedPrefix.size());
  std::memcpy(&address.bytes[kMappedPrefix.size()], &ipv4, sizeof ipv4);
  return address;
}

Address Address::from(const in6_addr& ipv6, std::uint32_t scope) {
  Address address;
  std::memcpy(address.bytes.data(), &ipv6, sizeof ipv6);
  if (address.is_link_local()) address.scope = scope;
  return address;
}

std::optional<Address> Address::parse(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  const std::size_t percent = text.find('%');
  const std::string host(text.substr(0, percent));
  const bool has_scope = percent != std::string_view::npos;
  if (in_addr ipv4{}; !has_scope && inet_pton(AF_INET, host.c_str(), &ipv4) == 1) return from(ipv4);

  in6_addr ipv6{};
  if (inet_pton(AF_INET6, host.c_str(), &ipv6) != 1) return std::nullopt;
  if (!has_scope) return from(ipv6);
  const std::string interface(text.substr(percent + 1));
  const std::optional<unsigned> index = parse_decimal(interface);
  const unsigned scope = index ? *index : if_nametoindex(interface.c_str());
  if (scope == 0) return std::nullopt;
  return from(ipv6, scope);
}

bool Address::is_link_local() const { return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }

bool Address::is_unicast() const {
  if (!is_ipv4()) return bytes[0] != 0xff && bytes != Address{}.bytes;
  const std::uint32_t host = ntohl(ipv4().s_addr);
  return host != INADDR_ANY && host != INADDR_BROADCAST && !IN_MULTICAST(host);
}

in6_addr Address::ipv6() const {
  in6_addr ipv6{};
  std::memcpy(&ipv6, bytes.data(), sizeof ipv6);
  return ipv6;
}

Text Address::to_string() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (is_ipv4()) {
    inet_ntop(AF_INET, &bytes[kMappedPrefix.size()], text.data(), text.size());
  } else {
    inet_ntop(AF_INET6, bytes.data(), text.data(), text.size());
  }
  return scope == 0 ? concat(text.data()) : concat(text.data(), "%", scope);
}

std::size_t AddressHash::operator()(const Address& address) const {
  const std::string_view bytes(reinterpret_cast<const char*>(address.bytes.data()),
                               address.bytes.size());
  return std::hash<std::string_view>{}(bytes) ^ address.scope;
}

std::optional<Endpoint> Endpoint::from(const sockaddr* name, socklen_t length) {
  if (name == nullptr || length < sizeof(sockaddr_in)) return std::nullopt;
  sockaddr_in ipv4{};
  std::memcpy(&ipv4, name, sizeof ipv4);
  if (ipv4.sin_family == AF_INET) {
    return Endpoint{Address::from(ipv4.sin_addr), ntohs(ipv4.sin_port)};
  }
  if (ipv4.sin_family != AF_INET6 || length < sizeof(sockaddr_in6)) return std::nullopt;
  sockaddr_in6 ipv6{};
  std::memcpy(&ipv6, name, sizeof ipv6);
  return Endpoint{Address::from(ipv6.sin6_addr, ipv6.sin6_scope_id), ntohs(ipv6.sin6_port)};
}

SocketAddress Endpoint::to_sockaddr() const {
  SocketAddress name;
  if (address.is_ipv4()) {
    name.ipv4 = {AF_INET, htons(port), address.ipv4(), {}};
    name.length = sizeof name.ipv4;
  } else {
    name.ipv6 = {AF_INET6, htons(port), 0, address.ipv6(), address.scope};
  }
  return name;
}

Text Endpoint::to_string() const {
  return address.is_ipv4() ? concat(address, ":", port) : concat("[", address, "]:", port);
}

std::optional<AddressRange> AddressRange::parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  const std::string_view host = text.substr(0, slash);
  const std::optional<Address> base = Address::parse(host);
  if (!base) return std::nullopt;
  if (slash == std::string_view::npos) return AddressRange{*base};

  const unsigned width = host.find(':') == std::string_view::npos ? 32 : 128;
  const std::optional<unsigned> bits = parse_decimal(text.substr(slash + 1));
  if (!bits || *bits > width) return std::nullopt;
  return AddressRange{*base, *bits + 128 - width};
}

bool AddressRange::contains(const Address& address) const {
  const unsigned whole_bytes = prefix_bits / 8;
  if (!std::equal(base.bytes.begin(), base.bytes.begin() + whole_bytes, address.bytes.begin())) {
    return false;
  }
  const unsigned rest = prefix_bits % 8;
  return rest == 0 || ((base.bytes[whole_bytes] ^ address.bytes[whole_bytes]) >> (8 - rest)) == 0;
}

}  // namespace librds
