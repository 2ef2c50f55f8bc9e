// Socket addresses, good and bad, and the places of the network that the suite runs on.
#pragma once

#include <rds/rds.h>

#include <cstdint>
#include <string>

namespace conformance {

struct Address {
  Address() : storage{} {}
  explicit Address(const std::string& ip, std::uint16_t port = 4000, std::uint32_t scope = 0);

  Address with_port(std::uint16_t port) const;
  Address with_length(socklen_t bytes) const;
  Address with_family(sa_family_t family) const;
  Address with_scope(std::uint32_t scope) const;
  Address mapped() const;

  std::uint16_t port() const { return ntohs(ipv4.sin_port); }
  in6_addr ip() const;
  // The same text on every network, such as "inet far:4000 length=16".
  std::string describe() const;

  union {
    sockaddr_storage storage;
    sockaddr any;
    sockaddr_in ipv4;
    sockaddr_in6 ipv6;
  };
  socklen_t length = 0;
};

// Ports from here up are handed out in turn, so their numbers are left out of observations.
constexpr std::uint16_t kFirstSparePort = 5000;

// The addresses are those that the script `network` sets up.
struct Network {
  Address near, far, near6, far6, near_link, far_link;
  Address absent;  // On the link, but nobody's
  // Nobody's either. In memory a bind brings an address to life, so binds are tried on this one.
  Address foreign{"198.51.100.98"};
  std::uint32_t other_scope = 1;
  // Where far sockets are opened, or -1. The kernel uses no TCP stream within one namespace.
  int far_namespace = -1;
};
inline Network net;

// Between two addresses of one host, the kernel's RDMA transport wakes nobody when congestion
// ends. It does within one address, so there `far` is `near` while this lives.
class FarThatWakesSenders {
 public:
  FarThatWakesSenders();
  ~FarThatWakesSenders() { net.far = far_; }

 private:
  Address far_ = net.far;
};

void choose_network(const char* far_namespace);

// Such as "near" or "::".
std::string role_of(const in6_addr& ip);
std::string role_of(std::uint32_t ipv4);

}  // namespace conformance
