#include "rds/lane/address_watch.hpp"

#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "rds/core/node.hpp"
#include "rds/io/namespaces.hpp"

namespace librds {
namespace {

constexpr std::chrono::milliseconds kRetryDelay{100};
constexpr int kChangesPerRound = 256;

// This and the next give nothing if the system cannot tell now, as when descriptors have run out.
std::optional<bool> can_be_bound(const Address& address) {
  const UniqueFd probe =
      open_socket_at(address, address.is_ipv4() ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC);
  if (!probe) return std::nullopt;
  const SocketAddress name = Endpoint{address}.to_sockaddr();
  if (::bind(probe.get(), &name.any, name.length) == 0) return true;
  return errno == EADDRNOTAVAIL || errno == ENODEV ? std::optional(false) : std::nullopt;
}

std::optional<bool> has_local_route(const Address& address) {
  const UniqueFd netlink =
      open_socket_at(address, AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
  struct {
    nlmsghdr header;
    rtmsg route;
    rtattr interface_header;
    std::uint32_t interface;
    rtattr destination_header;
    std::array<std::uint8_t, sizeof(in6_addr)> destination;
  } message{};
  const auto bytes = std::span(address.bytes).last(address.is_ipv4() ? sizeof(in_addr) : 16);
  const std::uint32_t length = sizeof message - sizeof message.destination + bytes.size();
  message.header = {length, RTM_GETROUTE, NLM_F_REQUEST};
  message.route.rtm_family = address.is_ipv4() ? AF_INET : AF_INET6;
  message.interface_header = {RTA_LENGTH(sizeof message.interface), RTA_OIF};
  message.interface = address.scope;
  message.destination_header = {static_cast<std::uint16_t>(RTA_LENGTH(bytes.size())), RTA_DST};
  std::ranges::copy(bytes, message.destination.begin());
  // The kernel has answered when the send returns, and the start of its answer is enough.
  if (!netlink || ::send(netlink.get(), &message, length, 0) < 0 ||
      ::recv(netlink.get(), &message, sizeof message, 0) < 0) {
    return std::nullopt;
  }
  if (message.header.nlmsg_type != NLMSG_ERROR) return message.route.rtm_type == RTN_LOCAL;
  int error = 0;
  std::memcpy(&error, &message.route, sizeof error);
  return error == -ENOMEM || error == -ENOBUFS ? std::nullopt : std::optional(false);
}

bool binds_foreign_addresses(bool is_ipv4) {
  const char* path =
      is_ipv4 ? "/proc/sys/net/ipv4/ip_nonlocal_bind" : "/proc/sys/net/ipv6/ip_nonlocal_bind";
  const UniqueFd file = open_descriptor([&] { return ::open(path, O_RDONLY | O_CLOEXEC); });
  char digit = '0';
  return file && ::read(file.get(), &digit, 1) == 1 && digit != '0';
}

// A bind decided whether the node could start, so it decides here too, unless it proves nothing.
std::optional<bool> is_here(const Address& address) {
  return binds_foreign_addresses(address.is_ipv4()) ? has_local_route(address)
                                                    : can_be_bound(address);
}

}  // namespace

AddressWatch::AddressWatch(Context& context, Reactor& reactor)
    : context_(context),
      watch_(reactor, [this](std::uint32_t) { handle_changes(); }),
      retry_timer_(context.timers(), [this] { check_nodes(); }) {}

Status AddressWatch::start() {
  netlink_ = open_descriptor(
      [] { return ::socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE); });
  const sockaddr_nl groups{.nl_family = AF_NETLINK,
                           .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  if (!netlink_ ||
      ::bind(netlink_.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) != 0) {
    return system_failure("cannot follow the machine's addresses");
  }
  return watch_.start(netlink_.get(), EPOLLIN);
}

// The notices are discarded, and every node is checked. One address can stand for many, as
// 127.0.0.1/8 does, and an overrun loses changes anyway.
void AddressWatch::handle_changes() {
  for (int count = 0; count < kChangesPerRound; ++count) {
    if (::recv(netlink_.get(), nullptr, 0, 0) < 0 && errno != ENOBUFS) break;
  }
  check_nodes();
  // The kernel announces a change a moment before its routes follow.
  retry_timer_.start(kRetryDelay);
}

void AddressWatch::check_nodes() {
  for (const auto& [address, node] : context_.nodes()) {
    if (const std::optional<bool> answer = is_here(address)) {
      node->set_has_address(*answer);
    } else {
      retry_timer_.start(kRetryDelay);
    }
  }
}

}  // namespace librds
