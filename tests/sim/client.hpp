// A program that uses one socket. It looks at the socket only when it has been told of a change, so
// a wake-up that the core forgets shows as a run that makes no progress.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <unordered_map>

#include "rds/core/node.hpp"
#include "rds/core/socket.hpp"
#include "tests/sim/shortage.hpp"
#include "tests/sim/world.hpp"

namespace librds::sim {

class Client final : Pinned, public SocketObserver {
 public:
  Client(World& world, Shortage& shortage, Socket& socket);

  const Endpoint& local() const { return local_; }
  bool is_open() const { return socket_ != nullptr && !socket_->is_closed(); }

  // A send that waits is tried again at each change, until it works.
  void send(const Endpoint& to, std::uint32_t size, bool waits);
  void read(std::size_t most);
  void set_reads_at_once(bool reads_at_once);
  bool reads_at_once() const { return reads_at_once_; }
  void reconfigure(const PortPlan& port);
  void stop_watching_peers();
  void cancel(const Endpoint& to);
  void close();
  // The process is about to die.
  void abandon();
  // Acts on what has changed. Returns whether anything had.
  bool step();

  // Calls visit(connection, message, id) for all that the socket still has to deliver.
  void for_each_queued(auto visit) const {
    if (socket_ == nullptr || socket_->queued().messages == 0) return;
    for (const auto& [key, connection] : socket_->node().connections()) {
      for (const MessageQueue* queue : {&connection->unacked(), &connection->unsent()}) {
        for (const Message& message : *queue) {
          if (message.flow == nullptr || &message.flow->socket != socket_) continue;
          visit(*connection, message, ids_.at(&message));
        }
      }
    }
  }
  const std::vector<Endpoint>& destinations() const { return destinations_; }
  // The connection that carries what it sends to the peer.
  ConnectionKey key_for(const Address& peer) const;
  // It has just sent to each of its destinations, so none may stay reported as down.
  void expect_peers_up() { expects_peers_up_ = true; }
  // What it still waits for, or null.
  const char* unfinished_business() const;

 private:
  struct Waiting {
    Endpoint to;
    std::uint32_t size;
  };

  void handle_socket_changed() override { has_changed_ = true; }
  void handle_socket_gone() override;

  Status try_send(const Endpoint& to, std::uint32_t size, bool waits);
  std::optional<Transfer> choose_transfer(const Endpoint& to);
  void note_queued(const Outgoing& outgoing, MessageId id);
  void send_waiting();
  void note_arrival(const Incoming& incoming);
  void note_unread();
  void take_notices();

  World& world_;
  Shortage& shortage_;
  Socket* socket_;
  const Endpoint local_;
  bool has_changed_ = true;
  bool reads_at_once_ = true;
  bool expects_peers_up_ = false;
  std::deque<Waiting> waiting_;
  std::vector<Endpoint> destinations_;
  std::unordered_map<const Message*, MessageId> ids_;
  std::map<MessageId, std::vector<std::byte>> lent_;  // Until their zero-copy cookies come back.
  std::set<MessageId> notices_due_;
  std::set<Address> reported_down_;
  Time linger_ends_ = kNever;
  std::vector<MessageId> lingering_;
};

}  // namespace librds::sim
