#include "rds/engine/address_watch.hpp"

#include <linux/rtnetlink.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "rds/core/node.hpp"

namespace librds {
namespace {

constexpr std::chrono::milliseconds kRetryDelay{100};
constexpr int kChangesPerRound = 256;

// Asks in the way that decided whether the node could start, so that the two never disagree.
// Nothing if the system cannot tell now, as when descriptors have run out.
std::optional<bool> can_be_bound(const Address& address) {
  const UniqueFd probe = open_descriptor([&] {
    return ::socket(address.is_ipv4() ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  });
  if (!probe) return std::nullopt;
  const SocketAddress name = Endpoint{address}.to_sockaddr();
  if (::bind(probe.get(), &name.any, name.length) == 0) return true;
  return errno == EADDRNOTAVAIL || errno == ENODEV ? std::optional(false) : std::nullopt;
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

// What changed is not read. One address can stand for many, as 127.0.0.1/8 does, and an overrun
// loses changes anyway.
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
    const std::optional<bool> is_here = can_be_bound(address);
    if (!is_here) return retry_timer_.start(kRetryDelay);
    node->set_has_address(*is_here);
  }
}

}  // namespace librds
