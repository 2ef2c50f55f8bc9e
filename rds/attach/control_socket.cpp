#include "rds/attach/control_socket.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "rds/base/unix_name.hpp"
#include "rds/engine/clock.hpp"

namespace librds::attach {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  std::array<std::byte, CMSG_SPACE(2 * sizeof(int))> bytes{};
};

Result<UniqueFd> open_unix_socket() {
  UniqueFd socket = open_descriptor(
      [] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
  if (!socket) return system_failure("cannot create a Unix socket");
  return socket;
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

Result<UniqueFd> listen_on(const std::string& name) {
  Result<UniqueFd> socket = open_unix_socket();
  if (!socket.ok()) return socket;
  UnixName address(name);
  if (::bind(socket->get(), address.get(), address.length) != 0 ||
      ::listen(socket->get(), SOMAXCONN) != 0) {
    return system_failure(concat("cannot listen on the Unix socket @", name));
  }
  return socket;
}

Result<HostConnection> HostConnection::open(const std::string& name) {
  Result<UniqueFd> socket = open_unix_socket();
  if (!socket.ok()) return socket.status();
  UnixName address(name);
  if (::connect(socket->get(), address.get(), address.length) != 0) {
    return system_failure(concat("cannot connect to the Unix socket @", name));
  }
  return HostConnection(std::move(*socket));
}

Status HostConnection::check_host(std::optional<gid_t> group) const {
  const Credentials host = Credentials::of_peer(descriptor());
  if (host.is_root() || host.is_trusted(group)) return {};
  return {EACCES, concat("the host, process ", host.pid, ", belongs to user ", host.uid,
                         "; to trust it, set RDS_ATTACH_GROUP in both processes, to a group that "
                         "their users share")};
}

Result<Answer> HostConnection::ask(Request request, int passed, Time deadline) const {
  const Status silent(ETIMEDOUT, "the hosting process does not answer; it may be stopped");
  clear_padding(request);
  const std::span<const int> descriptors(&passed, passed >= 0 ? 1 : 0);
  while (!send_packet(descriptor(), std::as_bytes(std::span(&request, 1)), descriptors)) {
    // A host that refuses us says why before it hangs up.
    if (errno == EPIPE || errno == ECONNRESET) break;
    if (errno != EAGAIN) return system_failure("cannot send to the hosting process");
    if (!wait_for(descriptor(), POLLOUT, deadline)) return silent;
  }

  Answer answer;
  Reply& reply = answer.reply;
  ssize_t size = -1;
  do {
    if (!wait_for(descriptor(), POLLIN, deadline)) return silent;
    const MutableBytes bytes = std::as_writable_bytes(std::span(&reply, 1));
    size = is_answered_with_descriptors(request.operation)
               ? receive_packet(descriptor(), bytes, answer.descriptors)
               : receive_packet(descriptor(), bytes);
    // A reset is reported once, ahead of what was sent before it.
  } while (size < 0 && (errno == EAGAIN || errno == ECONNRESET));
  if (size <= 0) return Status(ECONNRESET, "the hosting process has gone");
  if (reply.version != kVersion || size != sizeof reply) {
    return Status(EPROTONOSUPPORT,
                  concat("the host speaks attach protocol ", reply.version,
                         " and this librds speaks ", kVersion, "; run both with the same librds"));
  }
  reply.text.back() = '\0';
  if (reply.error != 0) return Status(reply.error, reply.text.data());
  return answer;
}

void HostConnection::wake_host() const {
  // If the socket is full, the host has reason enough to wake.
  Request request{.operation = Operation::kWake};
  clear_padding(request);
  send_packet(descriptor(), std::as_bytes(std::span(&request, 1)));
}

}  // namespace librds::attach
