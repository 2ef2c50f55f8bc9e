// A bare TCP stream with one system call per message: the floor for any latency over TCP.
#include <netinet/tcp.h>

#include <cerrno>
#include <optional>

#include "apps/common/descriptor.hpp"
#include "apps/common/failure.hpp"
#include "bench/event_loop.hpp"
#include "bench/system.hpp"

namespace librds::bench {
namespace {

enum class Pause : std::uint8_t { kNone, kInReceive, kInEpollWait };

class TcpSystem final : public System {
 public:
  TcpSystem(const Setup& setup, Pause pause)
      : socket_(::socket(setup.local.family(), SOCK_STREAM, 0)), pause_(pause) {
    // An accepted socket inherits both.
    const int on = 1;
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    const bool opened = setup.is_server
                            ? ::bind(socket_.get(), setup.local.data(), setup.local.size()) == 0 &&
                                  ::listen(socket_.get(), 1) == 0
                            : ::connect(socket_.get(), setup.peer.data(), setup.peer.size()) == 0;
    if (!opened) tools::fail_system_call("cannot open the TCP stream");
  }

  void accept() override {
    socket_ = tools::Descriptor(::accept(socket_.get(), nullptr, nullptr));
    if (!socket_) tools::fail_system_call("cannot accept");
  }

  void send(Bytes message) override {
    while (!message.empty()) {
      const ssize_t sent = ::send(socket_.get(), message.data(), message.size(), MSG_NOSIGNAL);
      if (sent < 0) tools::fail_system_call("cannot send");
      message = message.subspan(sent);
    }
  }

  std::size_t receive(MutableBytes into) override {
    if (pause_ == Pause::kInEpollWait && !loop_) loop_.emplace(socket_.get(), ::epoll_wait);
    const int flags = pause_ == Pause::kInReceive ? 0 : MSG_DONTWAIT;
    for (MutableBytes rest = into; !rest.empty();) {
      if (loop_) loop_->wait_until_readable();
      const ssize_t size = ::recv(socket_.get(), rest.data(), rest.size(), flags);
      if (size == 0) throw tools::Failure("the peer closed the stream");
      if (size < 0 && errno != EAGAIN) tools::fail_system_call("cannot receive");
      if (size > 0) rest = rest.subspan(size);
    }
    return into.size();
  }

 private:
  tools::Descriptor socket_;
  Pause pause_;
  std::optional<EventLoop> loop_;
};

const bool kHasTcp = add_system<TcpSystem>("tcp-spinning", Pause::kNone) &&
                     add_system<TcpSystem>("tcp-blocking", Pause::kInReceive) &&
                     add_system<TcpSystem>("tcp-epoll", Pause::kInEpollWait);

}  // namespace
}  // namespace librds::bench
