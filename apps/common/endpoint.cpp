#include "apps/common/endpoint.hpp"

#include <fmt/core.h>
#include <netdb.h>

#include <array>
#include <cstring>
#include <memory>

#include "apps/common/descriptor.hpp"
#include "apps/common/failure.hpp"

namespace librds::tools {

Endpoint::Endpoint(in_addr address, std::uint16_t port) {
  storage_.ipv4 = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = address};
}

Endpoint::Endpoint(const in6_addr& address, std::uint16_t port, std::uint32_t scope) {
  if (IN6_IS_ADDR_V4MAPPED(&address)) {
    *this = Endpoint(in_addr{address.s6_addr32[3]}, port);
    return;
  }
  storage_.ipv6 = {.sin6_family = AF_INET6,
                   .sin6_port = htons(port),
                   .sin6_addr = address,
                   .sin6_scope_id = IN6_IS_ADDR_LINKLOCAL(&address) ? scope : 0};
}

Endpoint::Endpoint(const sockaddr* address) {
  if (address->sa_family == AF_INET6) {
    sockaddr_in6 ipv6;
    std::memcpy(&ipv6, address, sizeof ipv6);
    *this = Endpoint(ipv6.sin6_addr, ntohs(ipv6.sin6_port), ipv6.sin6_scope_id);
  } else if (address->sa_family == AF_INET) {
    std::memcpy(&storage_.ipv4, address, sizeof storage_.ipv4);
  }
}

Endpoint Endpoint::resolve(const std::string& host, int family) {
  const addrinfo hints{.ai_family = family, .ai_socktype = SOCK_DGRAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0) {
    const char* kind = family == AF_UNSPEC ? "an" : family == AF_INET ? "an IPv4" : "an IPv6";
    throw Failure(
        fmt::format("cannot resolve '{}' to {} address: {}", host, kind, gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (entry->ai_family == AF_INET) return Endpoint(entry->ai_addr);
  }
  return Endpoint(first->ai_addr);
}

Endpoint Endpoint::of_socket(int fd) {
  sockaddr_storage name{};
  socklen_t size = sizeof name;
  auto* address = reinterpret_cast<sockaddr*>(&name);
  if (getsockname(fd, address, &size) != 0) fail_system_call("cannot read a socket's address");
  return Endpoint(address);
}

Endpoint Endpoint::route_to(const Endpoint& destination) {
  // Connecting a UDP socket looks up the route and sends nothing.
  const Endpoint target = destination.with_port(1);
  const std::string action = fmt::format("cannot find a route to {}", destination.host());
  const Descriptor probe(socket(target.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!probe || connect(probe.get(), target.data(), target.size()) != 0) fail_system_call(action);
  return of_socket(probe.get()).with_port(0);
}

in6_addr Endpoint::ipv6() const {
  if (is_ipv6()) return storage_.ipv6.sin6_addr;
  in6_addr mapped{};
  mapped.s6_addr32[2] = htonl(0xffff);
  mapped.s6_addr32[3] = ipv4().s_addr;
  return mapped;
}

Endpoint Endpoint::with_port(std::uint16_t port) const {
  return is_ipv6() ? Endpoint(ipv6(), port, scope()) : Endpoint(ipv4(), port);
}

bool Endpoint::same_host(const Endpoint& other) const {
  const in6_addr ours = ipv6();
  const in6_addr theirs = other.ipv6();
  return IN6_ARE_ADDR_EQUAL(&ours, &theirs);
}

std::string Endpoint::host() const {
  std::array<char, NI_MAXHOST> text{};
  if (getnameinfo(data(), size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
    return "?";
  }
  return text.data();
}

std::string Endpoint::to_string() const {
  return is_ipv6() ? fmt::format("[{}]:{}", host(), port()) : fmt::format("{}:{}", host(), port());
}

}  // namespace librds::tools
