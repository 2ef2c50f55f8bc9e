#include "tests/conformance/harness/socket.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

namespace conformance {
namespace {

int open_socket(int type_flags) {
  return must(outcome(rds_socket(AF_RDS, SOCK_SEQPACKET | type_flags, 0)), "socket");
}

int open_socket_for(const Address& address) {
  if (net.far_namespace < 0 || !role_of(address.ip()).starts_with("far")) return open_socket(0);
  static const int home = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
  must(outcome(setns(net.far_namespace, CLONE_NEWNET)), "setns");
  const int fd = open_socket(0);
  must(outcome(setns(home, CLONE_NEWNET)), "setns");
  return fd;
}

}  // namespace

Control& Control::add_bytes(int level, int type, const void* data, std::size_t size) {
  const std::size_t start = bytes.size();
  bytes.resize(start + CMSG_SPACE(size));
  const cmsghdr header{.cmsg_len = CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type};
  std::memcpy(&bytes[start], &header, sizeof header);
  std::memcpy(&bytes[start + CMSG_LEN(0)], data, size);
  return *this;
}

std::string Received::describe() const {
  std::string text = text_of(result);
  if (result < 0) return text;
  if (!data.empty() && data.size() <= 16) text += " \"" + data + "\"";
  if (from.length == 0) text += " nameless";
  if ((flags & MSG_TRUNC) != 0) text += " TRUNC";
  if ((flags & MSG_CTRUNC) != 0) text += " CTRUNC";
  if (const int rest = flags & ~(MSG_TRUNC | MSG_CTRUNC)) text += " flags=" + std::to_string(rest);
  for (const Item& item : control) {
    text += (item.level == SOL_RDS ? " rds:" : " socket:") + std::to_string(item.type) + "/" +
            std::to_string(item.data.size());
  }
  return text;
}

Socket::Socket(int type_flags) : fd(open_socket(type_flags)) {}

Socket::Socket(const Address& address, std::uint16_t port) : fd(open_socket_for(address)) {
  static std::uint16_t spare_port = kFirstSparePort;
  must(bind(address.with_port(port != 0 ? port : spare_port++)), "bind");
}

Socket::~Socket() {
  if (fd < 0) return;
  set(SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
  close();
}

long Socket::close() { return outcome(rds_close(std::exchange(fd, -1))); }

long Socket::bind(const Address& address) const {
  // In memory, a socket acts as one on TCP or RDMA only if it asks to.
  if (running("memory+!loop") && get(SOL_RDS, SO_RDS_TRANSPORT) == "-1") {
    set(SOL_RDS, SO_RDS_TRANSPORT, running("tcp") ? RDS_TRANS_TCP : RDS_TRANS_IB);
  }
  return outcome(rds_bind(fd, &address.any, address.length));
}

long Socket::connect(const Address& address) const {
  return outcome(rds_connect(fd, &address.any, address.length));
}

Address Socket::name() const {
  Address address;
  address.length = sizeof address.storage;
  must(outcome(rds_getsockname(fd, &address.any, &address.length)), "getsockname");
  return address;
}

std::string Socket::peer_name() const {
  Address address;
  address.length = sizeof address.storage;
  const long result = outcome(rds_getpeername(fd, &address.any, &address.length));
  return result < 0 ? text_of(result) : address.describe();
}

std::string Socket::get(int level, int option) const {
  int value = 0;
  socklen_t size = sizeof value;
  const long result = outcome(rds_getsockopt(fd, level, option, &value, &size));
  return result < 0 ? text_of(result) : std::to_string(value);
}

long Socket::ioctl(unsigned long request, void* argument) const {
  return outcome(rds_ioctl(fd, request, argument));
}

long Socket::cancel(const Address& to) const {
  return set(SOL_RDS, RDS_CANCEL_SENT_TO, to.storage, to.length);
}

long Socket::send(const Address& to, std::string_view data, int flags,
                  const Control& control) const {
  iovec piece{const_cast<char*>(data.data()), data.size()};
  const msghdr message{
      .msg_name = to.length != 0 ? const_cast<sockaddr*>(&to.any) : nullptr,
      .msg_namelen = to.length,
      .msg_iov = &piece,
      .msg_iovlen = 1,
      .msg_control = control.bytes.empty() ? nullptr : const_cast<char*>(control.bytes.data()),
      .msg_controllen = control.bytes.size()};
  return outcome(rds_sendmsg(fd, &message, flags));
}

Received Socket::receive(Room room) const {
  Received received;
  received.data.resize(room.data);
  std::vector<char> control(room.control);
  iovec piece{received.data.data(), room.data};
  msghdr message{.msg_name = &received.from.any,
                 .msg_namelen = sizeof received.from.storage,
                 .msg_iov = &piece,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  received.result = outcome(rds_recvmsg(fd, &message, room.flags));
  received.data.resize(std::min<std::size_t>(std::max(received.result, 0L), room.data));
  if (received.result < 0) return received;
  received.flags = message.msg_flags;
  received.from.length = message.msg_namelen;
  for (cmsghdr* item = CMSG_FIRSTHDR(&message); item; item = CMSG_NXTHDR(&message, item)) {
    const auto* data = reinterpret_cast<const char*>(CMSG_DATA(item));
    received.control.push_back(
        {item->cmsg_level, item->cmsg_type, std::string(data, item->cmsg_len - CMSG_LEN(0))});
  }
  return received;
}

Received Socket::await(Room room) const {
  room.flags |= MSG_DONTWAIT;
  Received received;
  eventually([&] {
    received = receive(room);
    return received.result != -EAGAIN;
  });
  return received;
}

void Socket::flush(const Address& host) const {
  const Socket witness(host);
  must(send(witness.name(), ""), "send a marker");
  must(witness.await().result, "receive the marker");
}

std::string Socket::events(short wanted) const {
  pollfd watched{fd, wanted, 0};
  must(outcome(rds_poll(&watched, 1, 0)), "poll");
  return events_text(watched.revents);
}

Socket quiet_socket(const Address& address, std::uint16_t port) {
  Socket socket(address, port);
  must(socket.set(SOL_RDS, RDS_CONG_MONITOR, 1), "monitor");
  return socket;
}

std::string events_text(int events) {
  const std::pair<int, const char*> names[] = {
      {POLLIN, "IN"},         {POLLPRI, "PRI"},       {POLLOUT, "OUT"},
      {POLLERR, "ERR"},       {POLLHUP, "HUP"},       {POLLNVAL, "NVAL"},
      {POLLRDNORM, "RDNORM"}, {POLLRDBAND, "RDBAND"}, {POLLWRNORM, "WRNORM"},
      {POLLWRBAND, "WRBAND"}, {POLLRDHUP, "RDHUP"}};
  std::string text;
  for (const auto& [bit, name] : names) {
    if ((events & bit) != 0) text += (text.empty() ? "" : " ") + std::string(name);
  }
  return text.empty() ? "none" : text;
}

long fill_send_buffer(const Socket& sender) {
  must(sender.set(SOL_SOCKET, SO_SNDBUF, 4096), "SO_SNDBUF");
  for (int count = 0; count < 100; ++count) {
    if (const long sent = sender.send(net.absent, filler(1024)); sent < 0) return sent;
  }
  return 0;
}

long congest(const Socket& sender, const Socket& receiver) {
  must(receiver.set(SOL_SOCKET, SO_RCVBUF, 4096), "SO_RCVBUF");
  const Address to = receiver.name();
  must(sender.send(to, filler(5000)), "overfill the receiver");
  long sent = 0;
  eventually([&] { return (sent = sender.send(to, "")) < 0; });
  return sent;
}

void drain(const Socket& receiver) {
  while (receiver.receive().result >= 0) {
  }
}

}  // namespace conformance
