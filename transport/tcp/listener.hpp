// Accepts the streams and knocks that come to one node, and passes each to its peer's link.
#pragma once

#include "rds/core/node.hpp"
#include "transport/tcp/batcher.hpp"

namespace librds::tcp {

class TcpListener final : public Listener, Reader, ReadyObserver {
 public:
  TcpListener(Batcher& batcher, Node& node, Descriptor socket);

  Status start();
  std::unique_ptr<Link> make_link(Connection& connection) override;

 private:
  void handle_ready(Ready ready) override;
  Plan plan_read() override;
  void finish_read(const Operation& operation, Bytes shared) override;
  void admit(Descriptor socket, const SocketAddress& name);
  void rest(int error);

  Batcher& batcher_;
  Network& network_;
  Node& node_;
  Descriptor socket_;
  int accepts_left_in_round_ = 0;
  bool has_warned_ = false;
  Timer rest_timer_;
};

}  // namespace librds::tcp
