#include "transport/tcp/system_network.hpp"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cassert>
#include <climits>

#include "rds/base/allocation.hpp"

#include "rds/io/namespaces.hpp"

namespace librds::tcp {
namespace {

// The kernel's figures for RDS: a silent peer is dropped after 30 s.
constexpr int kKeepaliveSeconds = 5;
constexpr int kKeepaliveProbes = 5;

constexpr int kKernelPaths = 8;
constexpr int kPortTries = 8;
// One draw in eight fits first_path_port, so all of these miss about once in 10^11 connects.
constexpr int kPortDraws = 192;

void set_option(int fd, int level, int name, int value) {
  ::setsockopt(fd, level, name, &value, sizeof value);
}

int bind_to(int fd, const Endpoint& local) {
  const SocketAddress name = local.to_sockaddr();
  return ::bind(fd, &name.any, name.length);
}

// TCP lets a socket bind to a subnet's broadcast address, where no peer could reach it. Connecting
// a datagram socket sends nothing, and tells.
bool is_broadcast(const Endpoint& local) {
  if (!local.address.is_ipv4()) return false;
  const UniqueFd fd = open_socket_at(local.address, AF_INET, SOCK_DGRAM | SOCK_CLOEXEC);
  const SocketAddress name = local.to_sockaddr();
  if (!fd || ::connect(fd.get(), &name.any, name.length) == 0 || errno != EACCES) return false;
  set_option(fd.get(), SOL_SOCKET, SO_BROADCAST, 1);
  return ::connect(fd.get(), &name.any, name.length) == 0;
}

Status listen_failure(const Endpoint& local, int error) {
  if (error == EADDRNOTAVAIL || error == EAFNOSUPPORT || error == ENODEV) {
    return {EADDRNOTAVAIL, concat(local.address, " is not an address of this host")};
  }
  Text cause = errno_text(error);
  if (error == EADDRINUSE && ::access("/sys/module/rds_tcp", F_OK) == 0) {
    cause =
        "the kernel's rds_tcp module holds the port on every address; unload it (modprobe -r "
        "rds_tcp), or give all peers another RDS_TCP_PORT";
  } else if (error == EADDRINUSE) {
    cause =
        "another process holds the port (ss -ltnp names it); stop it, bind another address, or "
        "give all peers another RDS_TCP_PORT";
  } else if (error == EACCES) {
    cause += "; a port below 1024 needs privileges, so choose a higher RDS_TCP_PORT";
  }
  return {error, concat("cannot listen on TCP ", local, ": ", cause)};
}

bool is_accept(const Operation& operation) { return operation.kind == Operation::Kind::kAccept; }

ssize_t call_system(Operation& operation) {
  const int fd = operation.socket;
  if (is_accept(operation)) {
    return ::accept4(fd, &operation.peer.any, &operation.peer.length, SOCK_NONBLOCK | SOCK_CLOEXEC);
  }
  const bool is_send = operation.kind == Operation::Kind::kSend;
  if (operation.pieces.size() == 1) {
    const auto [bytes, size] = operation.pieces[0];
    return is_send ? ::send(fd, bytes, size, MSG_NOSIGNAL) : ::recv(fd, bytes, size, 0);
  }
  msghdr message{.msg_iov = operation.pieces.data(), .msg_iovlen = operation.pieces.size()};
  return is_send ? ::sendmsg(fd, &message, MSG_NOSIGNAL) : ::recvmsg(fd, &message, 0);
}

void run_plainly(Operation& operation) {
  const ssize_t result = call_system(operation);
  operation.result = result >= 0 ? result : errno == EINTR ? -EAGAIN : -errno;
}

std::uint16_t port_of(int fd, decltype(::getsockname) get_name) {
  SocketAddress name;
  if (get_name(fd, &name.any, &name.length) != 0) return 0;
  return Endpoint::from(&name.any, name.length).value_or(Endpoint{}).port;
}

// A recent kernel that once had another kernel at our address puts a stream on the path that is its
// source port modulo the number of paths, and librds uses only the first. Binding a datagram socket
// draws a port from the system's range. The port is not rounded, because the result could be
// outside that range or in ip_local_reserved_ports. This returns 0 if no draw fits.
std::uint16_t first_path_port(const Address& local) {
  for (int draws = 0; draws < kPortDraws; ++draws) {
    const UniqueFd fd =
        open_socket_at(local, local.is_ipv4() ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC);
    if (!fd || bind_to(fd.get(), {local, 0}) != 0) return 0;
    const std::uint16_t port = port_of(fd.get(), ::getsockname);
    if (port % kKernelPaths == 0) return port;
  }
  return 0;
}

}  // namespace

SystemNetwork::Slot::Slot(Reactor& reactor)
    : watch(reactor, [this](std::uint32_t events) {
        const bool has_ended = (events & (EPOLLERR | EPOLLHUP)) != 0;
        observer->handle_ready(
            {has_ended || (events & EPOLLIN) != 0, has_ended || (events & EPOLLOUT) != 0});
      }) {
  watch.allow_guesses();
}

// An accepted socket inherits these options from its listener.
Result<UniqueFd> SystemNetwork::open_socket(const Address& local) {
  if (!reserve_slots(1)) return Status(ENOMEM, "there is no memory for a TCP socket");
  UniqueFd socket = open_socket_at(local, local.is_ipv4() ? AF_INET : AF_INET6,
                                   SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_TCP);
  if (!socket) return system_failure("cannot create a TCP socket");
  const int fd = socket.get();
  set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, kKeepaliveSeconds);
  set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, kKeepaliveSeconds);
  set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, kKeepaliveProbes);
  const Settings& settings = context_.settings();
  if (settings.tcp_sndbuf != 0) set_option(fd, SOL_SOCKET, SO_SNDBUF, settings.tcp_sndbuf);
  if (settings.tcp_rcvbuf != 0) set_option(fd, SOL_SOCKET, SO_RCVBUF, settings.tcp_rcvbuf);
  return socket;
}

bool SystemNetwork::reserve_slots(std::size_t count) {
  return try_allocating([&] {
    while (spare_slots_.size() < count) spare_slots_.try_emplace(spare_slots_.size(), reactor_);
  });
}

int SystemNetwork::keep(UniqueFd fd) {
  assert(!spare_slots_.empty());
  Slots::node_type slot = spare_slots_.extract(std::prev(spare_slots_.end()));
  const int socket = slot.key() = fd.get();
  slot.mapped().fd = std::move(fd);
  slots_.insert(std::move(slot));
  return socket;
}

Result<int> SystemNetwork::listen(const Endpoint& local) {
  Result<UniqueFd> opened = open_socket(local.address);
  if (!opened.ok()) return listen_failure(local, opened.status().code());
  UniqueFd& fd = *opened;
  // The streams of an earlier life may still be in TIME_WAIT.
  set_option(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind_to(fd.get(), local) != 0) return listen_failure(local, errno);
  if (is_broadcast(local)) return listen_failure(local, EADDRNOTAVAIL);
  if (::listen(fd.get(), INT_MAX) != 0) return listen_failure(local, errno);
  return keep(std::move(fd));
}

Result<int> SystemNetwork::connect(const Address& local, const Endpoint& remote) {
  for (int tries = 0; tries < kPortTries; ++tries) {
    const std::uint16_t port = first_path_port(local);
    if (port == 0) break;
    Result<int> socket = connect_from({local, port}, remote);
    const int error = socket.status().code();
    if (error != EADDRINUSE && error != EADDRNOTAVAIL && error != EACCES) return socket;
  }
  // No port for the first path could be had. Most peers take any port.
  return connect_from({local, 0}, remote);
}

Result<int> SystemNetwork::connect_from(const Endpoint& local, const Endpoint& remote) {
  Result<UniqueFd> opened = open_socket(local.address);
  if (!opened.ok()) return opened.status();
  UniqueFd& fd = *opened;
  // Either option lets streams to different peers share a port, so that their number is not
  // limited by ports.
  if (local.port == 0) {
    set_option(fd.get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
  } else {
    set_option(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  }
  if (bind_to(fd.get(), local) != 0) return system_failure("cannot bind a TCP socket");
  const SocketAddress name = remote.to_sockaddr();
  if (::connect(fd.get(), &name.any, name.length) != 0 && errno != EINPROGRESS) {
    return system_failure("cannot connect");
  }
  return keep(std::move(fd));
}

int SystemNetwork::connect_result(int socket) {
  // The state is read before the error, so an error that arrives in between is not lost.
  tcp_info info{};
  socklen_t length = sizeof info;
  if (::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) != 0) return errno;
  if (info.tcpi_state == TCP_SYN_SENT || info.tcpi_state == TCP_SYN_RECV) return EINPROGRESS;
  if (info.tcpi_state != TCP_CLOSE) return 0;
  int error = 0;
  length = sizeof error;
  if (::getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &length) != 0) return errno;
  return error == ECONNRESET || error == EPIPE || error == ECONNABORTED ? 0 : error;
}

RDS_HOT void SystemNetwork::run(std::span<Operation> operations) {
  if (std::ranges::any_of(operations, is_accept)) return run_accepts(operations);
  carry_out(operations);
}

// There is one ring, so it stays under the lock.
void SystemNetwork::run_without_lock(std::span<Operation> operations) {
  std::ranges::for_each(operations, run_plainly);
}

RDS_COLD void SystemNetwork::run_accepts(std::span<Operation> operations) {
  if (!reserve_slots(std::ranges::count_if(operations, is_accept))) {
    for (Operation& operation : operations) {
      operation.result = -ENOMEM;
      if (!is_accept(operation)) carry_out({&operation, 1});
    }
    return;
  }
  const StandardNumbersReserved reserved;
  carry_out(operations);
  for (Operation& operation : operations) {
    if (!is_accept(operation) || operation.result < 0) continue;
    UniqueFd accepted(static_cast<int>(operation.result));
    operation.result = accepted ? keep(std::move(accepted)) : -EMFILE;
  }
}

void SystemNetwork::carry_out(std::span<Operation> operations) {
  const bool uses_ring = operations.size() > 1 && ring_ && ring_->status().ok();
  if (uses_ring) {
    ring_->run(operations);
    if (!ring_->status().ok())
      context_.log().info("TCP goes on with epoll: ", ring_->status().text());
  }
  for (Operation& operation : operations) {
    if (!uses_ring || operation.result == kNotRun) run_plainly(operation);
    if (operation.result == -EINTR) operation.result = -EAGAIN;
  }
}

Status SystemNetwork::watch(int socket, Ready wanted, ReadyObserver& observer) {
  Slot& slot = slots_.at(socket);
  slot.observer = &observer;
  if (wanted == Ready{}) {
    slot.watch.stop();
    return {};
  }
  return slot.watch.start(socket, (wanted.read ? +EPOLLIN : 0U) | (wanted.write ? +EPOLLOUT : 0U));
}

void SystemNetwork::unwatch(int socket) { slots_.at(socket).watch.stop(); }

void SystemNetwork::shutdown(int socket, Shutdown how) {
  ::shutdown(socket, how == Shutdown::kSending ? SHUT_WR : SHUT_RDWR);
}

void SystemNetwork::reset_on_close(int socket) {
  const linger at_once{1, 0};
  ::setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

void SystemNetwork::close(int socket) { slots_.erase(socket); }

Result<std::uint64_t> SystemNetwork::unacknowledged_bytes(int socket) {
  int count = 0;
  if (::ioctl(socket, SIOCOUTQ, &count) != 0) return system_failure("cannot read a send queue");
  return static_cast<std::uint64_t>(count);
}

Progress SystemNetwork::progress(int socket) {
  const Result<std::uint64_t> outstanding = unacknowledged_bytes(socket);
  tcp_info info{};
  socklen_t length = sizeof info;
  if (!outstanding.ok() || *outstanding == 0 ||
      ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) != 0) {
    return {};
  }
  // Both counts start again at each answer. Probes go to a peer whose window is closed.
  const bool is_in_vain = info.tcpi_retransmits >= 2 || info.tcpi_probes >= 3;
  return {true, std::chrono::milliseconds(is_in_vain ? std::max(info.tcpi_last_ack_recv, 1U) : 0)};
}

std::uint64_t SystemNetwork::sending_rate(int socket) {
  // The C library's tcp_info may end just before the pacing rate. Unlike the delivery rate, that
  // does not fall when this process is slow to write.
  struct {
    std::array<std::byte, offsetof(tcp_info, tcpi_total_retrans) + sizeof(std::uint32_t)> earlier;
    std::uint64_t pacing_rate;
  } info{};
  socklen_t length = sizeof info;
  return ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 ? info.pacing_rate : 0;
}

void SystemNetwork::limit_unsent(int socket, std::uint32_t bytes) {
  set_option(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, static_cast<int>(bytes));
}

PortPair SystemNetwork::ports(int socket) {
  return {port_of(socket, ::getsockname), port_of(socket, ::getpeername)};
}

}  // namespace librds::tcp
