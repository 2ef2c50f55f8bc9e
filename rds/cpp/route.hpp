// Part of <rds/rds.hpp>: the local address from which a peer is reached.
#ifndef LIBRDS_CPP_ROUTE_HPP
#define LIBRDS_CPP_ROUTE_HPP

#include <unistd.h>

#include <rds/cpp/address.hpp>

namespace rds {

namespace detail {

// Returns 0 or an errno. Connecting a UDP socket makes the kernel choose a route, and sends
// nothing.
inline int find_source(const Address& peer, Address& source) {
  constexpr std::uint16_t kAnyPortButZero = 9;
  const rds_peer_address to = peer.with_port(kAnyPortButZero).native();
  const int probe = ::socket(to.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return errno;
  rds_peer_address from{};
  socklen_t size = sizeof from;
  const bool is_found = ::connect(probe, &to.any, peer.native_size()) == 0 &&
                        ::getsockname(probe, &from.any, &size) == 0;
  const int error = is_found ? 0 : errno;
  ::close(probe);
  source = Address(from).with_port(0);
  return error;
}

}  // namespace detail

}  // namespace rds

#endif  // LIBRDS_CPP_ROUTE_HPP
