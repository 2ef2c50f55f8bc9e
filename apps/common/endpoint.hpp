// An IPv4 or IPv6 address with a port.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <string>

namespace librds::tools {

class Endpoint {
 public:
  Endpoint() = default;
  // A mapped address becomes IPv4.
  explicit Endpoint(const in6_addr& address, std::uint16_t port = 0, std::uint32_t scope = 0);
  explicit Endpoint(in_addr address, std::uint16_t port = 0);
  explicit Endpoint(const sockaddr* address);

  // A host name or a numeric address. AF_UNSPEC prefers IPv4, which every RDS peer speaks.
  static Endpoint resolve(const std::string& host, int family = AF_UNSPEC);
  // The address that an ordinary socket is bound to.
  static Endpoint of_socket(int fd);
  // The local address that the routing table chooses for a destination.
  static Endpoint route_to(const Endpoint& destination);

  int family() const { return storage_.ipv4.sin_family; }
  bool is_ipv6() const { return family() == AF_INET6; }
  in_addr ipv4() const { return storage_.ipv4.sin_addr; }
  // An IPv4 address is returned in its IPv4-mapped form.
  in6_addr ipv6() const;
  std::uint32_t scope() const { return is_ipv6() ? storage_.ipv6.sin6_scope_id : 0; }
  std::uint16_t port() const { return ntohs(storage_.ipv4.sin_port); }
  Endpoint with_port(std::uint16_t port) const;
  bool same_host(const Endpoint& other) const;

  const sockaddr* data() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t size() const { return is_ipv6() ? sizeof(sockaddr_in6) : sizeof(sockaddr_in); }

  std::string host() const;       // "192.0.2.1", "fe80::1%eth0"
  std::string to_string() const;  // "192.0.2.1:4000", "[2001:db8::1]:4000"

 private:
  // Both members begin with the family and the port, so those can be read through either.
  union {
    sockaddr_in6 ipv6;
    sockaddr_in ipv4;
  } storage_{};
};

}  // namespace librds::tools
