// One local IP address: its ports, its congestion map and its connections.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <unordered_map>

#include "rds/core/connection.hpp"
#include "rds/core/context.hpp"
#include "rds/core/regions.hpp"
#include "rds/wire/congestion_map.hpp"

namespace librds {

class Node : Pinned {
 public:
  Node(Context& context, const Address& address);
  ~Node();

  Context& context() const { return context_; }
  const Address& address() const { return address_; }
  // Tells this life of the address from any other.
  std::uint64_t incarnation() const { return incarnation_; }

  // Listens on each transport that it does not listen on yet, and returns the one that a socket
  // which asked for `wanted` sends over.
  Result<TransportKind> listen(std::optional<TransportKind> wanted);
  Listener* listener(TransportKind kind) const { return listeners_[static_cast<int>(kind)].get(); }

  using Connections = std::map<ConnectionKey, std::unique_ptr<Connection>>;
  const Connections& connections() const { return connections_; }
  Connection* find_connection(const ConnectionKey& key) const;
  // For a peer that calls: finds or creates its connection. A refusal by RDS_ALLOW, RDS_MAX_PEERS
  // or RDS_MAX_HANDSHAKES is counted and logged here, and allocates nothing.
  Result<Connection*> admit(const ConnectionKey& key);
  // For a socket that sends: the same, without the limit on handshakes.
  Result<Connection*> open_connection(const ConnectionKey& key);

  using Sockets = std::map<std::uint64_t, std::unique_ptr<Socket>>;
  // Closed sockets stay here while they linger.
  const Sockets& sockets() const { return sockets_; }
  Socket* find_socket(std::uint16_t port) const;
  Result<Socket*> bind(const BindRequest& request, TransportKind transport);

  Regions& regions() { return regions_; }
  // For RDS_STARTUP_HOLD_MS, keeps what other hosts send to unbound ports.
  void start_holding();

  // The rest is for connections and sockets.
  void deliver(MessageRef message);
  void volunteer_acks();
  void release_port(std::uint16_t port);
  void remove_socket(Socket& socket);
  void forget(Connection& connection);
  // False if there is no memory to mark the port.
  bool set_congested(std::uint16_t port, bool congested);
  // Null if there is no memory.
  MessageRef congestion_map_message();
  void handle_peer_map(std::uint64_t freed_ports, bool folded_changed);
  // The ports, modulo 64, that are congested at any peer.
  std::uint64_t congested_at_peers() const { return congested_at_peers_; }
  void list_as_down(Connection& connection) { down_connections_.push_back(connection); }
  void count_handshake(int change) { handshakes_ += change; }

 private:
  struct Forgotten : ListHook<> {
    ConnectionKey key;
    PeerHistory history;
  };

  Result<std::uint16_t> choose_port(std::uint16_t wanted);
  Status start_listening(TransportKind kind);
  bool make_room();
  void refold_peer_maps();
  void drop_held();

  Context& context_;
  Address address_;
  std::uint64_t incarnation_;
  std::array<std::unique_ptr<Listener>, 4> listeners_;
  Regions regions_;
  List<Connection, Node> down_connections_;  // Longest down first.
  Connections connections_;
  // What forgotten connections knew of their peers, so that a late resend is still a duplicate.
  std::map<ConnectionKey, Forgotten> forgotten_;
  List<Forgotten> forgotten_order_;  // Oldest first.
  std::int64_t handshakes_ = 0;
  std::uint64_t sockets_made_ = 0;
  Sockets sockets_;
  std::unordered_map<std::uint16_t, Socket*> ports_;
  mutable Socket* last_found_ = nullptr;
  wire::CongestionMap congestion_map_;
  MessageRef congestion_map_message_;
  std::uint64_t congested_at_peers_ = 0;
  // Messages for unbound ports, kept for a moment after the start so that programs can bind.
  MessageQueue held_;
  Timer hold_timer_;
};

}  // namespace librds
