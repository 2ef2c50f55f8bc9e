// RDS: librds, or the kernel's in the build that links rds_kernel.
#include <fcntl.h>

#include <optional>
#include <vector>

#include "apps/common/failure.hpp"
#include "apps/common/rds_socket.hpp"
#include "bench/event_loop.hpp"
#include "bench/system.hpp"

namespace librds::bench {
namespace {

enum class Waiting : std::uint8_t { kInReceive, kInRdsEpollWait, kOnLoopDescriptor };

class RdsSystem : public System {
 public:
  RdsSystem(const Setup& setup, Waiting waiting) : setup_(setup), socket_(setup.local, 0) {
    const bool has_buffers =
        setup.keeps_default_buffers || (socket_.set_option(SOL_SOCKET, SO_SNDBUF, kBufferBytes) &&
                                        socket_.set_option(SOL_SOCKET, SO_RCVBUF, kBufferBytes));
    if (!has_buffers || rds_fcntl(socket_.fd(), F_SETFL, 0) != 0) {
      tools::fail_rds_call("cannot set up the socket");
    }
    if (waiting == Waiting::kInRdsEpollWait) loop_.emplace(socket_.fd(), rds_epoll_wait);
    if (waiting == Waiting::kOnLoopDescriptor) loop_.emplace(open_loop_descriptor(), ::epoll_wait);
  }

  void send(Bytes message) override { send_to(setup_.peer, message); }

  std::size_t receive(MutableBytes into) override {
    for (;;) {
      if (loop_) loop_->wait_until_readable();
      sockaddr_in6 from{};
      socklen_t length = sizeof from;
      const ssize_t size = rds_recvfrom(socket_.fd(), into.data(), into.size(),
                                        loop_ ? MSG_TRUNC | MSG_DONTWAIT : MSG_TRUNC,
                                        reinterpret_cast<sockaddr*>(&from), &length);
      if (size >= 0) return size;
      if (!loop_ || errno != EAGAIN) tools::fail_rds_call("cannot receive");
    }
  }

  void send_batch(Bytes messages, std::size_t size) override {
    std::span<mmsghdr> rest = lay_out(messages, size, &setup_.peer);
    while (!rest.empty()) {
      const int sent = rds_sendmmsg(socket_.fd(), rest.data(), rest.size(), 0);
      if (sent < 0) tools::fail_rds_call("cannot send");
      rest = rest.subspan(sent);
    }
  }

  std::size_t receive_batch(MutableBytes into, std::size_t size) override {
    const std::span<mmsghdr> all = lay_out(into, size, nullptr);
    const int count =
        rds_recvmmsg(socket_.fd(), all.data(), all.size(), MSG_WAITFORONE | MSG_TRUNC, nullptr);
    if (count < 0) tools::fail_rds_call("cannot receive");
    for (const mmsghdr& message : all.first(count)) {
      if (message.msg_len != size) throw tools::Failure("a message has the wrong length");
    }
    return count;
  }

  void add_peers(unsigned count) override {
    const tools::Endpoint& server = setup_.is_server ? setup_.local : setup_.peer;
    for (unsigned i = 1; i <= count; ++i) {
      const tools::Endpoint peer(in_addr{htonl(ntohl(server.ipv4().s_addr) + i)});
      if (setup_.is_server) {
        hosted_.emplace_back(peer, 0);
      } else {
        send_to(peer, {});
        receive({});
      }
    }
  }

 protected:
  tools::RdsSocket& socket() { return socket_; }

 private:
  int open_loop_descriptor() {
    int descriptor = -1;
    socklen_t length = sizeof descriptor;
    if (rds_getsockopt(socket_.fd(), SOL_RDS, RDS_LOOP_DESCRIPTOR, &descriptor, &length) != 0) {
      tools::fail_rds_call("cannot get the loop's descriptor");
    }
    loop_descriptor_ = tools::Descriptor(descriptor);
    return descriptor;
  }

  void send_to(const tools::Endpoint& to, Bytes message) const {
    if (rds_sendto(socket_.fd(), message.data(), message.size(), 0, to.data(), to.size()) < 0) {
      tools::fail_rds_call("cannot send");
    }
  }

  // A workload uses one buffer throughout, so the headers are made once.
  std::span<mmsghdr> lay_out(Bytes messages, std::size_t size, const tools::Endpoint* to) {
    if (!headers_.empty()) return headers_;
    for (std::size_t at = 0; at < messages.size(); at += size) {
      pieces_.push_back({const_cast<std::byte*>(&messages[at]), size});
    }
    for (iovec& piece : pieces_) {
      headers_.push_back({{to != nullptr ? const_cast<sockaddr*>(to->data()) : nullptr,
                           to != nullptr ? to->size() : 0, &piece, 1}});
    }
    return headers_;
  }

  Setup setup_;
  tools::RdsSocket socket_;
  tools::Descriptor loop_descriptor_{-1};
  std::optional<EventLoop> loop_;
  std::vector<tools::RdsSocket> hosted_;
  std::vector<iovec> pieces_;
  std::vector<mmsghdr> headers_;
};

class RdsOnOwnPath final : public RdsSystem {
 public:
  explicit RdsOnOwnPath(const Setup& setup) : RdsSystem(setup, Waiting::kInReceive) {
    if (!socket().set_option(SOL_RDS, RDS_OWN_PATH, 1)) tools::fail_rds_call("cannot get a path");
  }
};

const bool kHasOwnPath = add_system<RdsOnOwnPath>("rds-own-path");
const bool kHasRds = add_system<RdsSystem>("rds", Waiting::kInReceive) &&
                     add_system<RdsSystem>("rds-epoll", Waiting::kInRdsEpollWait) &&
                     add_system<RdsSystem>("rds-own-loop", Waiting::kOnLoopDescriptor);

}  // namespace
}  // namespace librds::bench
