// Senders that use MSG_ZEROCOPY: the kernel's on a bare TCP stream, and that of librds. They are
// for the one-way rate, and their receivers are the ordinary ones.
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>

// This needs timespec from the headers above.
#include <linux/errqueue.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <vector>

#include "apps/common/descriptor.hpp"
#include "apps/common/failure.hpp"
#include "apps/common/rds_socket.hpp"
#include "bench/system.hpp"
#include "bench/workload.hpp"

namespace librds::bench {
namespace {

constexpr int kPatienceForCompletionMs = 60'000;

// A workload changes its message as soon as a send returns, so a zero-copy send needs a buffer of
// its own. Only a message's first bytes ever change, and only those are copied here. That stands
// for a program that makes each message where it will be sent from.
class Rotation {
 public:
  // One more than a send queue holds.
  explicit Rotation(std::size_t size) : buffers_(kBufferBytes / size + 1) {}

  std::size_t count() const { return buffers_.size(); }

  Bytes place(std::uint64_t number, Bytes message) {
    std::vector<std::byte>& buffer = buffers_[number % count()];
    if (buffer.empty()) buffer.assign(message.begin(), message.end());
    std::ranges::copy(message.first(kSmallestMessage), buffer.begin());
    return buffer;
  }

 private:
  std::vector<std::vector<std::byte>> buffers_;
};

// Room for one control message with such a value.
template <typename Value>
class Control {
 public:
  msghdr in_header() { return {.msg_control = bytes_.data(), .msg_controllen = bytes_.size()}; }
  cmsghdr& header() { return *reinterpret_cast<cmsghdr*>(bytes_.data()); }
  Value& value() { return *reinterpret_cast<Value*>(CMSG_DATA(&header())); }

 private:
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(Value))> bytes_{};
};

class TcpZerocopySender final : public System {
 public:
  explicit TcpZerocopySender(const Setup& setup)
      : rotation_(setup.size),
        lent_after_use_(rotation_.count()),
        socket_(::socket(setup.local.family(), SOCK_STREAM, 0)) {
    const int on = 1;
    ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    can_lend_ = ::setsockopt(socket_.get(), SOL_SOCKET, SO_ZEROCOPY, &on, sizeof on) == 0;
    if (::connect(socket_.get(), setup.peer.data(), setup.peer.size()) != 0) {
      tools::fail_system_call("cannot open the TCP stream");
    }
  }

  ~TcpZerocopySender() override {
    reap_until(lent_);
    std::cerr << "tcp-zerocopy: the kernel took " << lent_ << " sends with the flag, copied "
              << copied_ << " of them all the same, and refused it for " << refused_ << '\n';
  }

  void send(Bytes message) override {
    std::uint32_t& lent_after_use = lent_after_use_[messages_ % rotation_.count()];
    if (!reap_until(lent_after_use)) throw tools::Failure("the kernel does not release a buffer");
    for (Bytes rest = rotation_.place(messages_++, message); !rest.empty();) {
      rest = rest.subspan(send_some(rest));
    }
    lent_after_use = lent_;
  }

  std::size_t receive(MutableBytes into) override {
    const ssize_t size = ::recv(socket_.get(), into.data(), into.size(), MSG_WAITALL);
    if (size < 0) tools::fail_system_call("cannot receive");
    return size;
  }

 private:
  struct Completion {
    sock_extended_err range;
    sockaddr_in6 unused_origin;
  };

  // The kernel refuses the flag with ENOBUFS beyond `ulimit -l`.
  std::size_t send_some(Bytes bytes) {
    const auto send_with = [&](int flag) {
      return ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | flag);
    };
    ssize_t sent = can_lend_ ? send_with(MSG_ZEROCOPY) : -1;
    ++(sent >= 0 ? lent_ : refused_);
    if (sent < 0 && (!can_lend_ || errno == ENOBUFS)) sent = send_with(0);
    if (sent < 0) tools::fail_system_call("cannot send");
    return sent;
  }

  // A completion covers a range of sends, which the kernel numbers from 0.
  bool reap_until(std::uint32_t sends) {
    while (completed_ < sends) {
      pollfd error_queue{socket_.get(), 0, 0};
      Control<Completion> control;
      msghdr header = control.in_header();
      if (::poll(&error_queue, 1, kPatienceForCompletionMs) != 1 ||
          ::recvmsg(socket_.get(), &header, MSG_ERRQUEUE) != 0) {
        return false;
      }
      const sock_extended_err& range = control.value().range;
      if (range.ee_origin != SO_EE_ORIGIN_ZEROCOPY) return false;
      const std::uint32_t count = range.ee_data - range.ee_info + 1;
      completed_ += count;
      if (range.ee_code == SO_EE_CODE_ZEROCOPY_COPIED) copied_ += count;
    }
    return true;
  }

  Rotation rotation_;
  std::vector<std::uint32_t> lent_after_use_;  // For each buffer, `lent_` after its last send
  tools::Descriptor socket_;
  bool can_lend_ = false;
  std::uint64_t messages_ = 0;
  // These count calls of `send`.
  std::uint32_t lent_ = 0;
  std::uint32_t refused_ = 0;
  std::uint32_t completed_ = 0;
  std::uint32_t copied_ = 0;
};

class RdsZerocopySender final : public System {
 public:
  explicit RdsZerocopySender(const Setup& setup)
      : peer_(setup.peer), rotation_(setup.size), socket_(setup.local, 0) {
    if (!socket_.set_option(SOL_SOCKET, SO_SNDBUF, kBufferBytes) ||
        !socket_.set_option(SOL_SOCKET, SO_RCVBUF, kBufferBytes) ||
        !socket_.set_option(SOL_SOCKET, SO_ZEROCOPY, 1) ||
        rds_fcntl(socket_.fd(), F_SETFL, 0) != 0) {
      tools::fail_rds_call("cannot set up the socket");
    }
  }

  void send(Bytes message) override {
    while (sent_ - released_ == rotation_.count()) reap();
    const Bytes placed = rotation_.place(sent_, message);
    iovec piece{const_cast<std::byte*>(placed.data()), placed.size()};
    Control<std::uint32_t> cookie;
    cookie.header() = {CMSG_LEN(sizeof sent_), SOL_RDS, RDS_CMSG_ZCOPY_COOKIE};
    cookie.value() = sent_++;
    msghdr header = cookie.in_header();
    header.msg_name = const_cast<sockaddr*>(peer_.data());
    header.msg_namelen = peer_.size();
    header.msg_iov = &piece;
    header.msg_iovlen = 1;
    if (rds_sendmsg(socket_.fd(), &header, MSG_ZEROCOPY) < 0) tools::fail_rds_call("cannot send");
  }

  std::size_t receive(MutableBytes into) override {
    const ssize_t size = rds_recv(socket_.fd(), into.data(), into.size(), MSG_TRUNC);
    if (size < 0) tools::fail_rds_call("cannot receive");
    return size;
  }

 private:
  void reap() {
    pollfd readable{socket_.fd(), POLLIN, 0};
    Control<rds_zcopy_cookies> control;
    msghdr header = control.in_header();
    if (rds_poll(&readable, 1, kPatienceForCompletionMs) != 1 ||
        rds_recvmsg(socket_.fd(), &header, MSG_DONTWAIT) != 0 ||
        control.header().cmsg_type != RDS_CMSG_ZCOPY_COMPLETION) {
      throw tools::Failure("librds does not release a buffer");
    }
    for (const std::uint32_t cookie : std::span(control.value().cookies, control.value().num)) {
      if (cookie != released_++) throw tools::Failure("a cookie came back out of order");
    }
  }

  tools::Endpoint peer_;
  Rotation rotation_;  // It outlives the socket, whose last message may still be queued.
  tools::RdsSocket socket_;
  std::uint32_t sent_ = 0;
  std::uint32_t released_ = 0;
};

template <typename Sender>
bool add_sender(const std::string& name, const char* receiver) {
  systems()[name] = [receiver](const Setup& setup) -> std::unique_ptr<System> {
    return setup.is_server ? systems().at(receiver)(setup) : std::make_unique<Sender>(setup);
  };
  return true;
}

const bool kHasZerocopy = add_sender<TcpZerocopySender>("tcp-zerocopy", "tcp-blocking") &&
                          add_sender<RdsZerocopySender>("rds-zerocopy", "rds");

}  // namespace
}  // namespace librds::bench
