// Part of <rds/rds.hpp>: the address of a socket.
#ifndef LIBRDS_CPP_ADDRESS_HPP
#define LIBRDS_CPP_ADDRESS_HPP

#include <rds/rds.h>

#include <arpa/inet.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <compare>
#include <concepts>
#include <cstring>
#include <iosfwd>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace rds {

// An IPv4 or IPv6 address and an RDS port. The default one is empty.
class Address {
 public:
  Address() = default;
  // `host` is numeric, such as "10.0.0.1", "fd00::1" or "fe80::1%eth0".
  Address(std::string_view host, std::uint16_t port) : port_(port) {
    const std::string ip(host.substr(0, host.find('%')));
    if (inet_pton(AF_INET, ip.c_str(), &ip_[12]) == 1) {
      ip_[10] = ip_[11] = 0xff;
    } else if (inet_pton(AF_INET6, ip.c_str(), ip_.data()) != 1) {
      refuse(host, "is not a numeric IPv4 or IPv6 address; Address::resolve takes a name");
    }
    if (ip.size() == host.size()) return;
    const std::string scope(host.substr(ip.size() + 1));
    const char* end = scope.data() + scope.size();
    if (std::from_chars(scope.data(), end, scope_).ptr != end)
      scope_ = if_nametoindex(scope.c_str());
    if (scope_ == 0 || is_ipv4()) refuse(host, "is not an IPv6 address on a known interface");
  }
  // Takes a numeric address and a port, as to_string() writes them: "10.0.0.1:4000" or
  // "[fd00::1]:4000".
  // It is a template because a string_view would also take {"10.0.0.1", 4000}, as 4000 characters.
  template <std::convertible_to<std::string_view> Text>
  explicit Address(const Text& host_and_port) {
    const auto [numeric_host, number] = split(host_and_port);
    *this = Address(numeric_host, number);
  }
  // Takes an address as the information records have it, where IPv4 is mapped.
  explicit Address(const in6_addr& ip, std::uint16_t port = 0, std::uint32_t scope = 0)
      : scope_(scope), port_(port) {
    std::memcpy(ip_.data(), &ip, sizeof ip);
  }
  explicit Address(const rds_peer_address& from) {
    if (from.any.sa_family == AF_INET6) {
      *this = Address(from.ipv6.sin6_addr, ntohs(from.ipv6.sin6_port), from.ipv6.sin6_scope_id);
    } else if (from.any.sa_family == AF_INET) {
      ip_[10] = ip_[11] = 0xff;
      std::memcpy(&ip_[12], &from.ipv4.sin_addr, 4);
      port_ = ntohs(from.ipv4.sin_port);
    }
  }

  // These take a host's name too, and wait for the system's resolver. A name that has several
  // addresses gives its first IPv4 one, or else its first IPv6 one.
  template <std::convertible_to<std::string_view> Text>
  static Address resolve(const Text& host_and_port) {
    const auto [name, number] = split(host_and_port);
    return resolve(name, number);
  }
  static Address resolve(std::string_view host, std::uint16_t port) {
    if (host.empty() || host.find('\0') != std::string_view::npos) refuse(host, "is not a host");
    const std::string name(host);
    addrinfo hints{};
    hints.ai_socktype = SOCK_DGRAM;
    addrinfo* list = nullptr;
    if (const int failure = getaddrinfo(name.c_str(), nullptr, &hints, &list); failure != 0) {
      int code = failure == EAI_SYSTEM ? errno : ENOENT;
      if (failure == EAI_AGAIN) code = EAGAIN;
      throw std::system_error(code, std::generic_category(),
                              "cannot resolve \"" + name + "\": " + gai_strerror(failure));
    }
    const addrinfo* chosen = list;
    while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
    if (chosen == nullptr) chosen = list;
    rds_peer_address found{};
    std::memcpy(&found, chosen->ai_addr, std::min<std::size_t>(chosen->ai_addrlen, sizeof found));
    freeaddrinfo(list);
    return Address(found).with_port(port);
  }

  bool empty() const { return *this == Address(); }
  bool is_ipv4() const { return std::memcmp(ip_.data(), "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12) == 0; }
  std::uint16_t port() const { return port_; }
  Address with_port(std::uint16_t port) const {
    Address other = *this;
    other.port_ = port;
    return other;
  }
  std::string host() const {
    char text[INET6_ADDRSTRLEN];
    inet_ntop(is_ipv4() ? AF_INET : AF_INET6, &ip_[is_ipv4() ? 12 : 0], text, sizeof text);
    return scope_ == 0 ? text : std::string(text) + '%' + std::to_string(scope_);
  }
  // Such as "10.0.0.1:4000" or "[fd00::1]:4000".
  std::string to_string() const {
    return (is_ipv4() ? host() : '[' + host() + ']') + ':' + std::to_string(port_);
  }

  // For the C API.
  socklen_t native_size() const { return is_ipv4() ? sizeof(sockaddr_in) : sizeof(sockaddr_in6); }
  rds_peer_address native() const {
    rds_peer_address to{.ipv6 = {AF_INET6, htons(port_), 0, {}, scope_}};
    if (is_ipv4()) {
      to.ipv4.sin_family = AF_INET;
      std::memcpy(&to.ipv4.sin_addr, &ip_[12], 4);
    } else {
      std::memcpy(&to.ipv6.sin6_addr, ip_.data(), ip_.size());
    }
    return to;
  }

  friend auto operator<=>(const Address&, const Address&) = default;  // NOLINT(*-use-nullptr)
  template <typename Traits>
  friend auto& operator<<(std::basic_ostream<char, Traits>& out, const Address& address) {
    return out << address.to_string();
  }

 private:
  template <typename>
  friend struct std::hash;

  static std::pair<std::string_view, std::uint16_t> split(std::string_view text) {
    const std::size_t colon = text.rfind(':');
    const std::string_view digits = text.substr(colon + 1);
    std::uint16_t number = 0;
    const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (colon == std::string_view::npos || parsed.ec != std::errc() ||
        parsed.ptr != digits.data() + digits.size()) {
      refuse(text, "does not end in a colon and a port from 0 to 65535");
    }
    const std::string_view name = text.substr(0, colon);
    if (name.starts_with('[') && name.ends_with(']')) {
      return {name.substr(1, name.size() - 2), number};
    }
    if (name.find(':') != std::string_view::npos) {
      refuse(text, "needs brackets around its IPv6 address, as in [fd00::1]:4000");
    }
    return {name, number};
  }

  [[noreturn]] static void refuse(std::string_view host, const char* why) {
    throw std::system_error(EINVAL, std::generic_category(), '"' + std::string(host) + "\" " + why);
  }

  std::array<std::uint8_t, 16> ip_{};
  std::uint32_t scope_ = 0;
  std::uint16_t port_ = 0;
};

}  // namespace rds

// This specialisation is partial, so that a program's own takes its place.
template <std::same_as<rds::Address> Key>
struct std::hash<Key> {
  std::size_t operator()(const Key& address) const noexcept {
    char bytes[sizeof address.ip_ + sizeof address.port_];
    std::memcpy(bytes, address.ip_.data(), sizeof address.ip_);
    std::memcpy(bytes + sizeof address.ip_, &address.port_, sizeof address.port_);
    return std::hash<std::string_view>()({bytes, sizeof bytes}) ^ address.scope_;
  }
};

#endif  // LIBRDS_CPP_ADDRESS_HPP
