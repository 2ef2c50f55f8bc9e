#include "tests/traffic/channel.hpp"

#include <netdb.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>

namespace traffic {
namespace {

rds_peer_address parse_address(const std::string& text, std::uint16_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST};
  addrinfo* found = nullptr;
  if (getaddrinfo(text.c_str(), nullptr, &hints, &found) != 0) {
    throw std::runtime_error(text + " is not a numeric address");
  }
  rds_peer_address address{.ipv6 = {}};
  std::memcpy(&address, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  address.ipv4.sin_port = htons(port);
  return address;
}

socklen_t length_of(const rds_peer_address& address) {
  return address.any.sa_family == AF_INET ? sizeof address.ipv4 : sizeof address.ipv6;
}

}  // namespace

void throw_last_error(const std::string& what) {
  throw std::runtime_error(what + ": " + rds_last_error());
}

Channel::Channel(const Options& options, std::uint16_t port, int receive_buffer)
    : peer_(parse_address(options.peer, port)),
      fd_(rds_socket(AF_RDS, SOCK_SEQPACKET | SOCK_NONBLOCK, 0)) {
  if (fd_ < 0) throw_last_error("socket");
  if (!options.transport.empty()) {
    const int transport = options.transport == "tcp" ? RDS_TRANS_TCP : RDS_TRANS_IB;
    if (rds_setsockopt(fd_, SOL_RDS, SO_RDS_TRANSPORT, &transport, sizeof transport) < 0) {
      throw_last_error("SO_RDS_TRANSPORT");
    }
  }
  if (const int on = 1; options.own_paths && port != options.port &&
                        rds_setsockopt(fd_, SOL_RDS, RDS_OWN_PATH, &on, sizeof on) < 0) {
    throw_last_error("RDS_OWN_PATH");
  }
  set_buffer(SO_SNDBUFFORCE, SO_SNDBUF, 1 << 20);
  set_buffer(SO_RCVBUFFORCE, SO_RCVBUF, receive_buffer);
  const rds_peer_address local = parse_address(options.local, port);
  if (rds_bind(fd_, &local.any, length_of(local)) < 0) throw_last_error("bind");
  std::uint8_t tos = options.tos;
  if (tos != 0 && rds_ioctl(fd_, SIOCRDSSETTOS, &tos) < 0) throw_last_error("SIOCRDSSETTOS");
}

// Forcing gets past the kernel's low maximum, but needs privilege.
void Channel::set_buffer(int forced_option, int option, int size) const {
  if (rds_setsockopt(fd_, SOL_SOCKET, forced_option, &size, sizeof size) == 0) return;
  if (rds_setsockopt(fd_, SOL_SOCKET, option, &size, sizeof size) < 0) throw_last_error("buffer");
}

Channel::Sent Channel::ping() const {
  rds_peer_address host = peer_;
  host.ipv4.sin_port = 0;
  return send_to(host, {});
}

Channel::Sent Channel::send_to(const rds_peer_address& to,
                               std::span<const std::byte> message) const {
  const ssize_t sent = rds_sendto(fd_, message.data(), message.size(), 0, &to.any, length_of(to));
  if (sent == std::ssize(message)) return Sent::kYes;
  if (sent < 0 && errno == EAGAIN) return Sent::kFull;
  if (sent < 0 && errno == ENOBUFS) return Sent::kCongested;
  throw_last_error("send");
}

std::optional<Channel::Arrival> Channel::receive(std::span<std::byte> buffer) const {
  rds_peer_address from{.ipv6 = {}};
  socklen_t length = sizeof from;
  const ssize_t size = rds_recvfrom(fd_, buffer.data(), buffer.size(), 0, &from.any, &length);
  if (size < 0 && errno == EAGAIN) return std::nullopt;
  if (size < 0) throw_last_error("receive");
  const bool is_pong = from.ipv4.sin_port == 0;
  if (is_pong) from.ipv4.sin_port = peer_.ipv4.sin_port;
  if (length != length_of(peer_) || std::memcmp(&from, &peer_, length) != 0) {
    throw std::runtime_error("a message has the wrong source address or port");
  }
  return Arrival{buffer.first(size), is_pong};
}

}  // namespace traffic
