// One local IP address: its ports and its connections.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <unordered_map>

#include "rds/core/connection.hpp"
#include "rds/core/context.hpp"
#include "rds/core/regions.hpp"
#include "rds/core/socket.hpp"
#include "rds/core/unbound_ports.hpp"

namespace librds {

class Node : Pinned {
 public:
  Node(Context& context, const Address& address);
  ~Node();

  Context& context() const { return context_; }
  const Address& address() const { return address_; }
  // Tells this life of the address from any other.
  std::uint64_t incarnation() const { return incarnation_; }

  // While the machine lacks the address, the node has no links and takes no new sockets, because
  // another machine may be answering for it. Its sockets and their messages wait.
  bool has_address() const { return has_address_; }
  void set_has_address(bool has_address);
  bool may_have_links() const { return has_address_ && !is_suspended_; }

  // From now on the node records in the ledger what its next host would need. The ledger has to
  // outlive the node, whose end leaves it as it is.
  void keep_ledger(Ledger& ledger);
  // A node that goes on from an earlier host has no links until every socket is back. It may throw
  // while it restores the connections.
  void suspend() { is_suspended_ = true; }
  Status restore(std::uint64_t incarnation, std::span<const ConnectionRecord> connections);
  void resume();
  bool is_suspended() const { return is_suspended_; }
  // Call this before the host goes. A kernel on TCP forgets what the system has acknowledged, so
  // its streams are read to their end, with the node suspended. Returns whether that is done.
  bool finish_with_kernels();

  // Listens on each transport that it does not listen on yet, and returns the one that a socket
  // which asked for `wanted` sends over.
  Result<TransportKind> listen(std::optional<TransportKind> wanted);
  Listener* listener(TransportKind kind) const { return listeners_[static_cast<int>(kind)].get(); }

  using Connections = std::map<ConnectionKey, std::unique_ptr<Connection>>;
  const Connections& connections() const { return connections_; }
  Connection* find_connection(const ConnectionKey& key) const;
  // For a peer that calls: whether it may begin a handshake. A refusal by RDS_ALLOW or
  // RDS_MAX_HANDSHAKES is counted and logged here, and allocates nothing.
  Status screen(const ConnectionKey& key);
  // For a peer that has been screened: `open_connection`, with a refusal logged.
  Result<Connection*> admit_screened(const ConnectionKey& key);
  // Does `screen` and then `admit_screened`.
  Result<Connection*> admit(const ConnectionKey& key);
  // RDMA has no TLS, so a peer that needs TLS is never reached or accepted over RDMA.
  bool needs_tls(const Address& peer) const;
  // Finds or creates the connection, within RDS_ALLOW and RDS_MAX_PEERS.
  Result<Connection*> open_connection(const ConnectionKey& key);

  using Sockets = std::map<std::uint64_t, std::unique_ptr<Socket>>;
  // Closed sockets stay here while they linger.
  const Sockets& sockets() const { return sockets_; }
  Socket* find_socket(std::uint16_t port) const;
  Result<Socket*> bind(const BindRequest& request, TransportKind transport);
  // The two steps of `bind`, for a socket from an earlier host. Both may throw.
  Socket& add_socket(std::uint16_t port, TransportKind transport, const PortOptions& options);
  void give_port_to(Socket& socket);
  // Passes a port, with its unread messages, to a socket that has none.
  void pass_port(Socket& from, Socket& to, const Message* left_out);

  Regions& regions() { return regions_; }
  UnboundPorts& unbound_ports() { return unbound_ports_; }
  const std::map<std::uint16_t, std::uint64_t>& dropped_by_port() const {
    return unbound_ports_.dropped_by_port();
  }

  // The rest is for connections and sockets.
  // False if there is no memory, and the message has not been taken.
  [[nodiscard]] bool deliver(MessageRef message);
  void list_as_owing_ack(Connection& connection) { owing_acks_.push_back(connection); }
  void volunteer_acks();
  void release_port(const Socket& socket);
  PortWatchers::ByPort& watchers_by_port() { return watchers_by_port_; }
  void remove_socket(Socket& socket);
  // False if there is no memory for the record that it leaves, and the connection then stays.
  bool forget(Connection& connection);
  // A congestion map with no bit set, which all connections share. Null if there is no memory.
  MessageRef empty_map();
  // The congested ports of one connection's peer have changed. Both sets are of wire::folded_bit.
  void handle_folded_change(std::uint64_t before, std::uint64_t after);
  // The ports, modulo 64, that are congested at any peer.
  std::uint64_t congested_at_peers() const { return congested_at_peers_; }
  void list_as_down(Connection& connection) { down_connections_.push_back(connection); }
  // At RDS_MAX_PEERS it tries to forget a connection that is down. Returns whether one more fits.
  bool make_room();
  // The path for a socket of this port that is about to send for the first time.
  std::uint8_t choose_path(std::uint16_t port, bool wants_own) const;
  // A further path that no socket uses and that RDS_OWN_PATH can do without, or 0.
  std::uint8_t spare_path() const;
  bool has_sockets_on_path(std::uint8_t path) const { return sockets_by_path_[path] != 0; }
  void count_socket_on_path(std::uint8_t path, int change) { sockets_by_path_[path] += change; }
  void count_handshake(int change) { handshakes_ += change; }

 private:
  struct Forgotten : ListHook<> {
    ConnectionKey key;
    PeerHistory history;
  };

  Result<std::uint16_t> choose_port(std::uint16_t wanted);
  Status start_listening(TransportKind kind);
  Status check_allowed(const Address& peer);
  void deliver_acknowledged(Socket& socket, MessageRef message);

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
  std::array<std::uint32_t, wire::kMaxPaths> sockets_by_path_{};
  Sockets sockets_;
  std::unordered_map<std::uint16_t, Socket*> ports_;
  mutable Socket* last_found_ = nullptr;
  bool has_address_ = true;
  bool is_suspended_ = false;
  Ledger* ledger_ = nullptr;
  List<Connection, OwesAck> owing_acks_;  // They have received since `volunteer_acks`.
  MessageRef empty_map_;
  std::uint64_t congested_at_peers_ = 0;
  std::array<std::uint32_t, 64> peers_by_folded_bit_{};
  PortWatchers::ByPort watchers_by_port_;
  UnboundPorts unbound_ports_{context_};
};

}  // namespace librds
