#include "rds/attach/control_socket.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <fstream>

#include "rds/attach/names.hpp"
#include "rds/base/allocation.hpp"
#include "rds/base/unix_name.hpp"
#include "rds/io/clock.hpp"
#include "rds/io/namespaces.hpp"

namespace librds::attach {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  std::array<std::byte, CMSG_SPACE(2 * sizeof(int))> bytes{};
};

// Abstract names belong to a network namespace, which is the address's if there is one.
Result<UniqueFd> open_unix_socket(const std::optional<Address>& address, int type) {
  type |= SOCK_CLOEXEC | SOCK_NONBLOCK;
  UniqueFd socket = address ? open_socket_at(*address, AF_UNIX, type)
                            : open_descriptor([type] { return ::socket(AF_UNIX, type, 0); });
  if (!socket) return system_failure("cannot create a Unix socket");
  return socket;
}

Result<UniqueFd> open_socket_for(std::string_view name, int type) {
  return open_unix_socket(has_pinned_addresses() ? address_in_name(name) : std::nullopt, type);
}

// Signals do not end the wait: the reply has to be read, or the next request would get it.
bool wait_for(int socket, short event, Time deadline) {
  for (;;) {
    const timespec left = to_timespec(std::max(deadline - clock_now(), Duration::zero()));
    pollfd state{socket, event, 0};
    const int ready = ::ppoll(&state, 1, deadline == kNever ? nullptr : &left, nullptr);
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

}  // namespace

bool send_packet(int socket, Bytes packet, std::span<const int> descriptors) {
  iovec piece{const_cast<std::byte*>(packet.data()), packet.size()};
  msghdr message{.msg_iov = &piece, .msg_iovlen = 1};
  ControlBuffer control;
  if (!descriptors.empty()) {
    const cmsghdr header{CMSG_LEN(descriptors.size_bytes()), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(control.bytes.data(), &header, sizeof header);
    std::memcpy(&control.bytes[CMSG_LEN(0)], descriptors.data(), descriptors.size_bytes());
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
  }
  return ::sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

ssize_t receive_packet(int socket, MutableBytes packet, PassedDescriptors& descriptors) {
  iovec piece{packet.data(), packet.size()};
  ControlBuffer control;
  msghdr message{nullptr, 0, &piece, 1, control.bytes.data(), control.bytes.size(), 0};
  const StandardNumbersReserved reserved;
  const ssize_t size = ::recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC | MSG_TRUNC);
  const cmsghdr* header = size >= 0 ? CMSG_FIRSTHDR(&message) : nullptr;
  if (header == nullptr || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
    return size;
  for (std::size_t i = 0; i < (header->cmsg_len - CMSG_LEN(0)) / sizeof(int); ++i) {
    int fd = -1;
    std::memcpy(&fd, &control.bytes[CMSG_LEN(i * sizeof fd)], sizeof fd);
    descriptors[i] = UniqueFd(fd);
  }
  return size;
}

ssize_t receive_packet(int socket, MutableBytes packet) {
  return ::recv(socket, packet.data(), packet.size(), MSG_DONTWAIT | MSG_TRUNC);
}

Result<UniqueFd> take_name(std::string_view name, int type) {
  Result<UniqueFd> socket = open_socket_for(name, type);
  if (!socket.ok()) return socket;
  UnixName address(name);
  if (::bind(socket->get(), address.get(), address.length) != 0) {
    return system_failure(concat("cannot bind the Unix socket @", name));
  }
  return socket;
}

bool is_datagram_name(std::string_view name) {
  const Result<UniqueFd> socket = open_socket_for(name, SOCK_DGRAM);
  UnixName address(name);
  // If no descriptor is free to find out, it is safer to assume that the name is taken.
  return !socket.ok() || ::connect(socket->get(), address.get(), address.length) == 0 ||
         errno != ECONNREFUSED;
}

Status status_of(Reply& reply, ssize_t size) {
  if (size <= 0) return {ECONNRESET, "the hosting process has gone"};
  if (reply.version != kVersion || size != sizeof reply) {
    return {EPROTONOSUPPORT,
            concat("the host speaks attach protocol ", reply.version, " and this librds speaks ",
                   kVersion, "; run both with the same librds")};
  }
  reply.text.back() = '\0';
  return reply.error != 0 ? Status(reply.error, std::string_view(reply.text.data())) : Status();
}

Result<HostConnection> HostConnection::open(const std::string& name,
                                            const std::optional<Address>& about) {
  Result<UniqueFd> socket = open_unix_socket(about, SOCK_SEQPACKET);
  if (!socket.ok()) return socket.status();
  UnixName address(name);
  if (::connect(socket->get(), address.get(), address.length) != 0) {
    return system_failure(concat("cannot connect to the Unix socket @", name));
  }
  return HostConnection(std::move(*socket));
}

Status HostConnection::check_host(std::optional<gid_t> group, std::optional<uid_t> also) const {
  const Credentials host = Credentials::of_peer(descriptor());
  if (host.is_root() || host.is_trusted(group) || host.uid == also) return {};
  return {EACCES, concat("the host, process ", host.pid, ", belongs to user ", host.uid,
                         "; to trust it, set RDS_ATTACH_GROUP in both processes, to a group that "
                         "their users share")};
}

bool HostConnection::send(Request request, std::span<const int> passed) const {
  clear_padding(request);
  return send_packet(descriptor(), std::as_bytes(std::span(&request, 1)), passed);
}

Result<Answer> HostConnection::ask(const Request& request, std::span<const int> passed,
                                   Time deadline) const {
  const Status silent(ETIMEDOUT, "the hosting process does not answer; it may be stopped");
  while (!send(request, passed)) {
    // A host that refuses us says why before it hangs up.
    if (errno == EPIPE || errno == ECONNRESET) break;
    if (errno != EAGAIN) return system_failure("cannot send to the hosting process");
    if (!wait_for(descriptor(), POLLOUT, deadline)) return silent;
  }
  for (;;) {
    if (!wait_for(descriptor(), POLLIN, deadline)) return silent;
    Answer answer;
    const ssize_t size = receive_packet(
        descriptor(), std::as_writable_bytes(std::span(&answer.reply, 1)), answer.descriptors);
    // A reset is reported once, ahead of what was sent before it.
    if (size < 0 && (errno == EAGAIN || errno == ECONNRESET)) continue;
    if (Status status = status_of(answer.reply, size); !status.ok()) return status;
    if (answer.reply.operation == request.operation) return answer;
  }
}

bool is_stopped(pid_t pid) {
  bool found = false;
  static_cast<void>(try_allocating([&] {
    const StandardNumbersReserved reserved;
    std::ifstream status(concat("/proc/", pid, "/status"));
    for (std::string line; std::getline(status, line);) {
      if (line.starts_with("State:")) found = line.find("stop") != std::string::npos;
    }
  }));
  return found;
}

}  // namespace librds::attach
