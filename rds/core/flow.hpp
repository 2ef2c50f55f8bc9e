// What ties a socket to a connection.
#pragma once

#include <cstdint>
#include <map>

#include "rds/base/list.hpp"
#include "rds/core/message.hpp"
#include "rds/core/port.hpp"

namespace librds {

class PeerWatch;
class Socket;

struct Refused;  // Tags the list of the flows that a peer's congestion has refused.

// A flow's unacknowledged messages, so that a cancel costs only as much as it takes back.
class MessagesByPort {
 public:
  using Messages = boost::intrusive::list<Message, boost::intrusive::base_hook<BareHook<Flow>>,
                                          boost::intrusive::constant_time_size<false>>;
  using Lists = std::map<std::uint16_t, Messages>;

  // May throw std::bad_alloc for a port that has not been used lately.
  Messages& to(std::uint16_t port) {
    if (last_ == nullptr || last_->first != port) select(port);
    return last_->second;
  }
  static void remove(Message& message) {
    Messages::node_algorithms::unlink(Messages::value_traits::to_node_ptr(message));
  }
  Lists& lists() { return lists_; }
  // Copies what the messages borrow from the caller.
  void own_payloads();

 private:
  void select(std::uint16_t port);

  Lists lists_;
  Lists::value_type* last_ = nullptr;
  std::size_t size_after_sweep_ = 0;
};

// One socket's dealings with one peer address. The socket owns it, and the connection lists it.
struct Flow : ListHook<>, ListHook<PeerWatch>, ListHook<Refused> {
  Flow(Socket& owner, Connection& carrier) : socket(owner), connection(&carrier) {}

  Socket& socket;
  Connection* connection;
  Unacked unacked;
  MessagesByPort messages;
  std::uint32_t transfers = 0;
  bool has_sent = false;
  bool hit_peer_limit = false;
  bool restart_is_news = false;
  PeerEvent reported = PeerEvent::kNone;
  Time watched_since;
};

// A transfer from sendmsg until it has been reported. The socket owns it, and the connection lists
// it while the link has it.
struct PendingTransfer : Transfer, ListHook<Connection> {
  PendingTransfer(const Transfer& transfer, Flow& owner) : Transfer(transfer), flow(owner) {}

  Flow& flow;
  bool reports_errors = false;
  // The two let go in either order: the message when it is acknowledged or dropped, the link when
  // the device has finished.
  bool message_done = false;
  bool reported = false;
};

inline bool has_one_sided_operation(const Message& message) {
  return message.transfer != nullptr && message.transfer->kind != Transfer::Kind::kNone;
}

}  // namespace librds
