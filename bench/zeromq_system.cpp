// ZeroMQ over TCP, with a pair of DEALER sockets and its one default I/O thread, plain or with
// CURVE.
#include <zmq.h>

#include <algorithm>
#include <array>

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
  ZeromqSystem(const Setup& setup, bool has_curve)
      : context_(zmq_ctx_new(), zmq_ctx_term),
        socket_(zmq_socket(context_.get(), ZMQ_DEALER), zmq_close) {
    // Its limits count messages, and are never put below its default.
    const int messages =
        std::max(kDefaultHighWaterMark, static_cast<int>(kBufferBytes / setup.size));
    for (const int option : {ZMQ_SNDHWM, ZMQ_RCVHWM}) {
      checked_zmq(zmq_setsockopt(socket_.get(), option, &messages, sizeof messages),
                  "cannot set a limit");
    }
    if (has_curve) use_curve(setup);
    const std::string url = "tcp://" + (setup.is_server ? setup.local : setup.peer).to_string();
    checked_zmq((setup.is_server ? zmq_bind : zmq_connect)(socket_.get(), url.c_str()), url);
  }

  std::string greeting() override { return public_key_.data(); }

  void send(Bytes message) override {
    if (zmq_send(socket_.get(), message.data(), message.size(), 0) < 0)
      checked_zmq(-1, "cannot send");
  }

  std::size_t receive(MutableBytes into) override {
    const int size = zmq_recv(socket_.get(), into.data(), into.size(), 0);
    return size >= 0 ? size : checked_zmq(size, "cannot receive");
  }

 private:
  using Key = std::array<char, 41>;  // In Z85

  void use_curve(const Setup& setup) {
    const auto set = [&](int option, const void* value, std::size_t size) {
      checked_zmq(zmq_setsockopt(socket_.get(), option, value, size), "cannot set CURVE up");
    };
    Key secret_key{};
    checked_zmq(zmq_curve_keypair(public_key_.data(), secret_key.data()), "cannot make a key");
    set(ZMQ_CURVE_SECRETKEY, secret_key.data(), secret_key.size());
    const int on = 1;
    if (setup.is_server) return set(ZMQ_CURVE_SERVER, &on, sizeof on);
    set(ZMQ_CURVE_PUBLICKEY, public_key_.data(), public_key_.size());
    set(ZMQ_CURVE_SERVERKEY, setup.server_greeting.c_str(), setup.server_greeting.size() + 1);
  }

  Key public_key_{};
  std::unique_ptr<void, int (*)(void*)> context_;
  std::unique_ptr<void, int (*)(void*)> socket_;
};

const bool kHasZeromq =
    add_system<ZeromqSystem>("zeromq", false) && add_system<ZeromqSystem>("zeromq-curve", true);

}  // namespace
}  // namespace librds::bench
