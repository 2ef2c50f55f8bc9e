#include "tests/conformance/harness/address.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>

#include <cstring>

#include "tests/conformance/harness/observe.hpp"

namespace conformance {

Address::Address(const std::string& ip, std::uint16_t port, std::uint32_t scope) : storage{} {
  if (inet_pton(AF_INET, ip.c_str(), &ipv4.sin_addr) == 1) {
    ipv4.sin_family = AF_INET;
    length = sizeof ipv4;
  } else {
    must(inet_pton(AF_INET6, ip.c_str(), &ipv6.sin6_addr) == 1 ? 0 : -EINVAL, "address");
    ipv6.sin6_family = AF_INET6;
    ipv6.sin6_scope_id = scope;
    length = sizeof ipv6;
  }
  ipv4.sin_port = htons(port);
}

Address Address::with_port(std::uint16_t port) const {
  Address copy = *this;
  copy.ipv4.sin_port = htons(port);
  return copy;
}

Address Address::with_length(socklen_t bytes) const {
  Address copy = *this;
  copy.length = bytes;
  return copy;
}

Address Address::with_family(sa_family_t family) const {
  Address copy = *this;
  copy.any.sa_family = family;
  return copy;
}

Address Address::with_scope(std::uint32_t scope) const {
  Address copy = *this;
  copy.ipv6.sin6_scope_id = scope;
  return copy;
}

Address Address::mapped() const {
  Address copy("::ffff:0.0.0.0", port());
  copy.ipv6.sin6_addr.s6_addr32[3] = ipv4.sin_addr.s_addr;
  return copy;
}

in6_addr Address::ip() const {
  return any.sa_family == AF_INET ? mapped().ipv6.sin6_addr : ipv6.sin6_addr;
}

std::string Address::describe() const {
  std::string size = "length=" + std::to_string(length);
  if (length == 0) return size;
  if (any.sa_family != AF_INET && any.sa_family != AF_INET6) {
    return "family=" + std::to_string(any.sa_family) + " " + size;
  }
  const bool is_ipv6 = any.sa_family == AF_INET6;
  return (is_ipv6 ? "inet6 " : "inet ") + role_of(ip()) +
         (port() < kFirstSparePort ? ":" + std::to_string(port()) : "") +
         (is_ipv6 && ipv6.sin6_scope_id != 0 ? " scoped " : " ") + size;
}

FarThatWakesSenders::FarThatWakesSenders() {
  if (running("kernel+rdma")) net.far = net.near;
}

void choose_network(const char* far_namespace) {
  if (running("loop")) {
    net = {.near = Address("127.0.0.1"),
           .far = Address("127.0.0.2"),
           .near6 = Address("::1"),
           .far6 = Address("::1"),
           .absent = Address("198.51.100.99")};
    return;
  }
  const bool rdma = running("rdma");
  const std::string ipv4 = rdma ? "192.0.2." : "198.51.100.";
  const std::string ipv6 = rdma ? "2001:db8::" : "2001:db8:1::";
  const std::string link = rdma ? "fe80::" : "fe80::1:";
  const std::uint32_t scope = running("memory") ? 2 : if_nametoindex(rdma ? "eth0" : "rds0");
  net = {.near = Address(ipv4 + "101"),
         .far = Address(ipv4 + "102"),
         .near6 = Address(ipv6 + "101"),
         .far6 = Address(ipv6 + "102"),
         .near_link = Address(link + "101", 4000, scope),
         .far_link = Address(link + "102", 4000, scope),
         .absent = Address(ipv4 + "99")};
  if (far_namespace != nullptr) {
    net.far_namespace = must(outcome(open(far_namespace, O_RDONLY | O_CLOEXEC)), far_namespace);
  }
}

std::string role_of(const in6_addr& ip) {
  const std::pair<const char*, const Address&> roles[] = {
      {"near", net.near},           {"far", net.far},
      {"near6", net.near6},         {"far6", net.far6},
      {"near_link", net.near_link}, {"far_link", net.far_link},
      {"absent", net.absent}};
  for (const auto& [role, address] : roles) {
    const in6_addr candidate = address.ip();
    if (address.length != 0 && std::memcmp(&candidate, &ip, sizeof ip) == 0) return role;
  }
  char text[INET6_ADDRSTRLEN];
  return IN6_IS_ADDR_V4MAPPED(&ip) ? inet_ntop(AF_INET, &ip.s6_addr[12], text, sizeof text)
                                   : inet_ntop(AF_INET6, &ip, text, sizeof text);
}

std::string role_of(std::uint32_t ipv4) {
  Address address("0.0.0.0");
  address.ipv4.sin_addr.s_addr = ipv4;
  return role_of(address.ip());
}

}  // namespace conformance
