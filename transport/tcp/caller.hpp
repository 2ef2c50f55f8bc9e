// An accepted socket that carries no frames, or none yet: a knock, or a stream that has to wait
// for its predecessor. Its first header is read, to tell a peer from a stranger on the same host.
#pragma once

#include <array>
#include <functional>

#include "rds/core/context.hpp"
#include "rds/wire/header.hpp"
#include "transport/tcp/network.hpp"

namespace librds::tcp {

class Caller final : Pinned, ReadyObserver {
 public:
  enum class Role : std::uint8_t { kKnock, kStream };

  // `on_verdict` is called once, when the caller has shown a header or has been closed. It may
  // destroy the caller.
  Caller(Context& context, Network& network, Descriptor socket, Role role,
         std::function<void()> on_verdict);

  bool speaks_rds() const { return size_ == header_.size() && !is_closed(); }
  bool is_closed() const { return !socket_; }
  Bytes already_read() const { return Bytes(header_).first(size_); }
  Descriptor take_socket();

 private:
  void handle_ready(Ready ready) override;
  void stop_watching();
  void close();
  void report();

  Context& context_;
  Network& network_;
  Descriptor socket_;
  Role role_;
  std::function<void()> on_verdict_;
  std::array<std::byte, wire::kHeaderSize> header_{};
  std::size_t size_ = 0;
  Timer timer_;
};

}  // namespace librds::tcp
