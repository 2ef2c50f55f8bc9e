// Accepts the streams and knocks that come to one node. A knock goes to its peer's link at once,
// and a stream when its handshake is complete. With TLS, a knock has a handshake to pass too.
#pragma once

#include "rds/core/node.hpp"
#include "transport/tcp/batcher.hpp"
#include "transport/tcp/handshake.hpp"
#include "transport/tcp/socket_budget.hpp"

namespace librds::tcp {

class TcpListener final : public Listener, Reader, ReadyObserver {
 public:
  // Without TLS, `security` is null.
  TcpListener(Batcher& batcher, SocketBudget& budget, Security* security, Node& node,
              OwnedSocket socket);
  ~TcpListener() override;

  Status start();
  std::unique_ptr<Link> make_link(Connection& connection) override;

  void turn_callers_away() override;

  // Handshakes call these.
  Node& node() const { return node_; }
  Network& network() const { return network_; }
  Security* security() const { return security_; }
  // Reads one address's handshakes, and passes on or closes those that have ended.
  void review(const Address& peer);

 private:
  struct PeerOf {
    using type = Address;
    const Address& operator()(const Handshake& handshake) const { return handshake.peer(); }
  };

  void handle_ready(Ready ready) override;
  void accept_next();
  Plan plan_read() override;
  void finish_read(const Operation& operation, Shared shared) override;
  void screen(OwnedSocket socket, const SocketAddress& name);
  Status take_knock(const ConnectionKey& key);
  void take_screened_knock(Handshake& handshake);
  Status take_stream(const ConnectionKey& key);
  void close_those_before(Handshake& handshake);
  bool pass_on(Handshake& handshake);
  void rest(int error);
  void end_rest();

  Batcher& batcher_;
  SocketBudget& budget_;
  Security* security_;
  Network& network_;
  Node& node_;
  OwnedSocket socket_;
  int accepts_left_in_round_ = 0;
  bool has_warned_ = false;
  Timer rest_timer_;
  std::unique_ptr<Handshake> next_handshake_;
  // Owns its members. Those of one address are in the order in which they were accepted.
  boost::intrusive::multiset<Handshake, boost::intrusive::key_of_value<PeerOf>,
                             boost::intrusive::constant_time_size<false>>
      handshakes_;
};

}  // namespace librds::tcp
