// Packets with descriptors, over a Unix socket.
#pragma once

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
// The same where no descriptor is expected, in one system call. The kernel closes any that come.
ssize_t receive_packet(int socket, MutableBytes packet);

// EADDRINUSE if another socket has the name.
Result<UniqueFd> listen_on(const std::string& name);

struct Answer {
  Reply reply;
  PassedDescriptors descriptors;
};

// A client's end of a control connection.
class HostConnection {
 public:
  // ECONNREFUSED if nothing listens on the name.
  static Result<HostConnection> open(const std::string& name);

  int descriptor() const { return socket_.get(); }
  UniqueFd release() { return std::move(socket_); }
  // EACCES unless the host is root, this user, or in the group.
  Status check_host(std::optional<gid_t> group) const;

  // Sends the request, and returns the reply or the failure that it reports; ECONNRESET if the host
  // has gone. It blocks, so call it without the engine's lock.
  Result<Answer> ask(Request request, int passed = -1, Time deadline = kNever) const;
  void wake_host() const;

 private:
  explicit HostConnection(UniqueFd socket) : socket_(std::move(socket)) {}

  UniqueFd socket_;
};

}  // namespace librds::attach
