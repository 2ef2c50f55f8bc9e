// ZeroMQ over TCP, with a pair of DEALER sockets and its one default I/O thread.
#include <zmq.h>

#include <algorithm>

#include "apps/common/failure.hpp"
#include "bench/system.hpp"

namespace librds::bench {
namespace {

constexpr int kDefaultHighWaterMark = 1000;

int checked_zmq(int result, const std::string& action) {
  if (result < 0) throw tools::Failure(action + ": " + zmq_strerror(zmq_errno()));
  return result;
}

class ZeromqSystem final : public System {
 public:
  explicit ZeromqSystem(const Setup& setup)
      : context_(zmq_ctx_new(), zmq_ctx_term),
        socket_(zmq_socket(context_.get(), ZMQ_DEALER), zmq_close) {
    // Its limits count messages, and are never put below its default.
    const int messages =
        std::max(kDefaultHighWaterMark, static_cast<int>(kBufferBytes / setup.size));
    for (const int option : {ZMQ_SNDHWM, ZMQ_RCVHWM}) {
      checked_zmq(zmq_setsockopt(socket_.get(), option, &messages, sizeof messages),
                  "cannot set a limit");
    }
    const std::string url = "tcp://" + (setup.is_server ? setup.local : setup.peer).to_string();
    checked_zmq((setup.is_server ? zmq_bind : zmq_connect)(socket_.get(), url.c_str()), url);
  }

  void send(Bytes message) override {
    if (zmq_send(socket_.get(), message.data(), message.size(), 0) < 0)
      checked_zmq(-1, "cannot send");
  }

  std::size_t receive(MutableBytes into) override {
    const int size = zmq_recv(socket_.get(), into.data(), into.size(), 0);
    return size >= 0 ? size : checked_zmq(size, "cannot receive");
  }

 private:
  std::unique_ptr<void, int (*)(void*)> context_;
  std::unique_ptr<void, int (*)(void*)> socket_;
};

const bool kHasZeromq = add_system<ZeromqSystem>("zeromq");

}  // namespace
}  // namespace librds::bench
