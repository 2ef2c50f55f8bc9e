#include "transport/rdma/address_events.hpp"

#include <linux/rtnetlink.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

namespace librds::rdma {
namespace {

struct AddressNotice {
  nlmsghdr header;
  ifaddrmsg subject;
  std::array<std::byte, 1024> attributes;
};

std::optional<Address> address_of(const AddressNotice& notice, std::size_t size) {
  std::optional<Address> found;
  Bytes rest = Bytes(notice.attributes).first(size - offsetof(AddressNotice, attributes));
  for (rtattr attribute{}; rest.size() >= sizeof attribute;) {
    std::memcpy(&attribute, rest.data(), sizeof attribute);
    if (attribute.rta_len < sizeof attribute || attribute.rta_len > rest.size()) break;
    const Bytes value = rest.subspan(sizeof attribute, attribute.rta_len - sizeof attribute);
    rest = rest.subspan(std::min<std::size_t>(RTA_ALIGN(attribute.rta_len), rest.size()));
    // Where both are given, IFA_ADDRESS is the other end of a point-to-point link.
    if (attribute.rta_type != IFA_LOCAL && (attribute.rta_type != IFA_ADDRESS || found)) continue;
    if (in_addr ipv4{}; value.size() == sizeof ipv4) {
      std::memcpy(&ipv4, value.data(), sizeof ipv4);
      found = Address::from(ipv4);
    } else if (in6_addr ipv6{}; value.size() == sizeof ipv6) {
      std::memcpy(&ipv6, value.data(), sizeof ipv6);
      found = Address::from(ipv6, IN6_IS_ADDR_LINKLOCAL(&ipv6) ? notice.subject.ifa_index : 0);
    }
  }
  return found;
}

}  // namespace

Status AddressEvents::open() {
  if (socket_) return {};
  UniqueFd made = open_descriptor(
      [] { return ::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE); });
  const sockaddr_nl groups{.nl_family = AF_NETLINK,
                           .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  if (!made || ::bind(made.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) != 0) {
    return system_failure("cannot watch the machine's addresses");
  }
  Status status = watch_.start(made.get(), EPOLLIN);
  if (status.ok()) socket_ = std::move(made);
  return status;
}

bool AddressEvents::next_event(Event& event) {
  if (!is_readable_) return false;
  AddressNotice notice{};
  const ssize_t size = ::recv(socket_.get(), &notice, sizeof notice, 0);
  // ENOBUFS says that notices were lost, so any address may have moved.
  is_readable_ = size >= 0 || errno == ENOBUFS;
  if (!is_readable_) return false;
  event = {.kind = Event::Kind::kAddressChange};
  if (std::cmp_greater(size, offsetof(AddressNotice, attributes)) &&
      notice.header.nlmsg_type == RTM_DELADDR) {
    event.removed = address_of(notice, size);
  }
  return true;
}

}  // namespace librds::rdma
