// Packets with descriptors, over a Unix socket.
#pragma once

#include <sys/socket.h>

#include <array>

#include "rds/attach/credentials.hpp"
#include "rds/attach/protocol.hpp"
#include "rds/base/unique_fd.hpp"

namespace librds::attach {

using PassedDescriptors = std::array<UniqueFd, 2>;

// Never blocks. False if the packet was not sent.
bool send_packet(int socket, Bytes packet, std::span<const int> descriptors = {});
// Never blocks. Returns the packet's whole size, 0 at the end, or -1 with errno.
ssize_t receive_packet(int socket, MutableBytes packet, PassedDescriptors& descriptors);
// Receives a packet that should bring no descriptors. The kernel closes any that come.
ssize_t receive_packet(int socket, MutableBytes packet);

// Opens a Unix socket that is bound to the abstract name. EADDRINUSE if another of that type has
// it.
Result<UniqueFd> take_name(std::string_view name, int type = SOCK_SEQPACKET);
// Whether a datagram socket has the name. Unlike an attempt to take it, this is in nobody's way.
bool is_datagram_name(std::string_view name);

// All that another process needs of a socket, apart from the program's own descriptor.
struct BoundSocket {
  Endpoint local;
  TransportKind transport = TransportKind::kTcp;
  UniqueFd mailbox;
  UniqueFd hidden_end;
};

struct Answer {
  Reply reply;
  PassedDescriptors descriptors;
};

// The failure that the reply reports, or a failure if the `size` received is not that of a reply.
Status status_of(Reply& reply, ssize_t size);

// A client's end of a control connection.
class HostConnection {
 public:
  // ECONNREFUSED if nothing listens on the name. With an address it looks in that address's network
  // namespace, for which it needs the lane's lock.
  static Result<HostConnection> open(const std::string& name,
                                     const std::optional<Address>& about = {});

  int descriptor() const { return socket_.get(); }
  UniqueFd release() { return std::move(socket_); }
  // EACCES unless the host is root, this user, the user `also`, or in the group.
  Status check_host(std::optional<gid_t> group, std::optional<uid_t> also = {}) const;

  // Never blocks. False, with errno, if the request was not sent.
  bool send(Request request, std::span<const int> passed = {}) const;
  // For a connection with one user. Sends the request, and returns the reply or the failure that it
  // reports; ECONNRESET if the host has gone. It blocks, so call it without the lane's lock.
  Result<Answer> ask(const Request& request, std::span<const int> passed = {},
                     Time deadline = kNever) const;

 private:
  explicit HostConnection(UniqueFd socket) : socket_(std::move(socket)) {}

  UniqueFd socket_;
};

// Whether a signal or a debugger has stopped the process, as far as /proc tells.
bool is_stopped(pid_t pid);

}  // namespace librds::attach
