#include "rds/core/node.hpp"

#include <algorithm>

#include "rds/core/socket.hpp"

namespace librds {
namespace {

constexpr unsigned kFirstPort = 2;
constexpr unsigned kPortCount = 65536 - kFirstPort;
constexpr std::size_t kHistoriesPerPeer = 4;
// Bounds the work that one refusal costs.
constexpr int kEvictionCandidates = 16;

}  // namespace

Node::Node(Context& context, const Address& address)
    : context_(context),
      address_(address),
      incarnation_(context.random() | 1),
      regions_(*this),
      hold_timer_(context.timers(), [this] { drop_held(); }) {
  // The loop transport knows whether anyone is waiting for this address, and decides for itself.
  if (context.settings().transport != TransportMode::kLoop) start_holding();
}

Node::~Node() {
  while (!sockets_.empty()) remove_socket(*sockets_.begin()->second);
  drop_held();
  while (!connections_.empty()) {
    const Connections::node_type removed = connections_.extract(connections_.begin());
  }
}

Status Node::start_listening(TransportKind kind) {
  if (listener(kind) != nullptr) return {};
  const TransportMode mode = context_.settings().transport;
  if (mode == (kind == TransportKind::kRdma ? TransportMode::kTcp : TransportMode::kRdma) &&
      kind != TransportKind::kLoop) {
    return {EADDRNOTAVAIL, concat("RDS_TRANSPORT rules out ", name_of(kind))};
  }
  Transport* transport = context_.transport(kind);
  if (transport == nullptr) {
    return {EADDRNOTAVAIL, concat("this librds was built without the ", name_of(kind),
                                  " transport; rebuild it, or change RDS_TRANSPORT")};
  }
  Result<std::unique_ptr<Listener>> started = transport->listen(*this);
  if (!started.ok()) return started.status();
  listeners_[static_cast<int>(kind)] = std::move(*started);
  return {};
}

Result<TransportKind> Node::listen(std::optional<TransportKind> wanted) {
  const TransportMode mode = context_.settings().transport;
  const Status loop = start_listening(TransportKind::kLoop);
  if (mode == TransportMode::kLoop) {
    if (!loop.ok()) return loop;
    return wanted.value_or(TransportKind::kLoop);
  }

  const Status rdma = start_listening(TransportKind::kRdma);
  // A device that cannot be used is an error to fix, and no reason to be quietly slow.
  const bool on_device = mode == TransportMode::kRdma || rdma.code() != EADDRNOTAVAIL;
  const TransportKind chosen =
      wanted.value_or(on_device ? TransportKind::kRdma : TransportKind::kTcp);
  const bool sends_rdma = chosen == TransportKind::kRdma;
  const Status tcp = sends_rdma && !rdma.ok() ? rdma : start_listening(TransportKind::kTcp);

  const Status& needed = sends_rdma ? rdma : tcp;
  if (wanted && needed.code() == EADDRNOTAVAIL) {
    return Status(ENOPROTOOPT, concat("SO_RDS_TRANSPORT cannot be met: ", needed.text()));
  }
  if (!needed.ok()) return needed;
  const Status& other = sends_rdma ? tcp : rdma;
  if (!other.ok() && other.code() != EADDRNOTAVAIL) {
    context_.log().warning(address_, " is reachable over ", name_of(chosen),
                           " only: ", other.text());
  }
  return chosen;
}

Connection* Node::find_connection(const ConnectionKey& key) const {
  const auto found = connections_.find(key);
  return found == connections_.end() ? nullptr : found->second.get();
}

Result<Connection*> Node::admit(const ConnectionKey& key) {
  Connection* known = find_connection(key);
  const bool is_stranger = known == nullptr || known->history().kind == PeerKind::kUnknown;
  if (is_stranger && handshakes_ >= context_.settings().max_handshakes) {
    ++context_.counters().limit_handshakes;
    context_.log().warning("refused ", key.peer, ": RDS_MAX_HANDSHAKES are pending on ", address_);
    return Status(ENOBUFS, "too many handshakes are pending; raise RDS_MAX_HANDSHAKES");
  }
  if (known != nullptr) return known;
  Result<Connection*> opened = open_connection(key);
  if (!opened.ok()) context_.log().warning("refused ", key.peer, ": ", opened.status().text());
  return opened;
}

RDS_COLD Result<Connection*> Node::open_connection(const ConnectionKey& key) {
  if (Connection* known = find_connection(key)) return known;
  const auto& allowed = context_.settings().allow;
  const auto has_peer = [&](const AddressRange& range) { return range.contains(key.peer); };
  if (!allowed.empty() && key.peer != address_ && std::ranges::none_of(allowed, has_peer)) {
    ++context_.counters().limit_not_allowed;
    return Status(EACCES, "the peer's address is in no range of RDS_ALLOW");
  }
  if (listener(key.transport) == nullptr) {
    return Status(ENETDOWN, "the node does not listen on that transport");
  }
  if (connections_.size() >= context_.settings().max_peers && !make_room()) {
    ++context_.counters().limit_peers;
    return Status(EMFILE, "the node has RDS_MAX_PEERS connections; raise that setting");
  }
  const auto earlier = forgotten_.extract(key);
  auto connection =
      std::make_unique<Connection>(*this, key, earlier ? earlier.mapped().history : PeerHistory{});
  return connections_.emplace(key, std::move(connection)).first->second.get();
}

bool Node::make_room() {
  for (int tried = 0; tried < kEvictionCandidates && !down_connections_.empty(); ++tried) {
    Connection& oldest = down_connections_.front();
    if (oldest.state() == Connection::State::kDown && oldest.can_be_forgotten()) {
      forget(oldest);
      return true;
    }
    down_connections_.pop_front();
    down_connections_.push_back(oldest);
  }
  return false;
}

void Node::forget(Connection& connection) {
  ++context_.counters().conn_forgotten;
  if (connection.history().kind != PeerKind::kUnknown) {
    Forgotten& kept = forgotten_[connection.key()] = {{}, connection.key(), connection.history()};
    forgotten_order_.push_back(kept);
    if (forgotten_.size() > kHistoriesPerPeer * context_.settings().max_peers) {
      forgotten_.erase(ConnectionKey(forgotten_order_.front().key));
    }
  }
  const bool was_congested = connection.peer_map().any();
  { const Connections::node_type removed = connections_.extract(connection.key()); }
  if (was_congested) handle_peer_map(~std::uint64_t{0}, true);
}

Socket* Node::find_socket(std::uint16_t port) const {
  if (last_found_ != nullptr && last_found_->local().port == port) return last_found_;
  const auto found = ports_.find(port);
  if (found == ports_.end()) return nullptr;
  return last_found_ = found->second;
}

Result<std::uint16_t> Node::choose_port(std::uint16_t wanted) {
  if (wanted == wire::kProbePort) return Status(EINVAL, "port 1 is reserved for RDS's handshake");
  if (wanted != 0) {
    if (!ports_.contains(wanted)) return wanted;
    return Status(EADDRINUSE, concat("another socket is bound to ", Endpoint{address_, wanted}));
  }
  const std::uint64_t start = context_.random() % kPortCount;
  for (unsigned step = 0; step < kPortCount; ++step) {
    const auto port = static_cast<std::uint16_t>(kFirstPort + (start + step) % kPortCount);
    if (!ports_.contains(port)) return port;
  }
  return Status(EADDRINUSE, concat("every port of ", address_, " is bound"));
}

Result<Socket*> Node::bind(const BindRequest& request, TransportKind transport) {
  const Result<std::uint16_t> port = choose_port(request.local.port);
  if (!port.ok()) return port.status();
  auto owned = std::make_unique<Socket>(*this, *port, transport, request.options, ++sockets_made_);
  Socket* socket = owned.get();
  sockets_.emplace(socket->id(), std::move(owned));
  ports_.emplace(*port, socket);
  held_.extract_if([&](const Message& message) { return message.destination_port == *port; },
                   [&](MessageRef message) { socket->deliver(std::move(message)); });
  return socket;
}

void Node::volunteer_acks() {
  for (const auto& [key, connection] : connections_) connection->volunteer_ack();
}

void Node::release_port(std::uint16_t port) {
  ports_.erase(port);
  last_found_ = nullptr;
  set_congested(port, false);
}

void Node::remove_socket(Socket& socket) {
  const Sockets::node_type removed = sockets_.extract(socket.id());
}

void Node::deliver(MessageRef message) {
  if (Socket* socket = find_socket(message->destination_port)) {
    return socket->deliver(std::move(message));
  }
  if (hold_timer_.running() && message->connection->peer() != address_ &&
      message->source_port != wire::kPingPort) {
    ++context_.counters().recv_held_for_bind;
    return held_.push_back(std::move(message));
  }
  ++context_.counters().recv_drop_no_sock;
  message->connection->release(*message);
}

void Node::start_holding() {
  const Duration hold = context_.settings().startup_hold;
  if (hold > Duration::zero()) hold_timer_.start(hold);
}

void Node::drop_held() {
  while (!held_.empty()) {
    const MessageRef message = held_.pop_front();
    ++context_.counters().recv_drop_no_sock;
    message->connection->release(*message);
  }
}

bool Node::set_congested(std::uint16_t port, bool congested) {
  if (congestion_map_.test(port) == congested) return true;
  try {
    congestion_map_.set(port, congested);
  } catch (const std::bad_alloc&) {
    return false;
  }
  congestion_map_message_.reset();
  for (const auto& [key, connection] : connections_) connection->handle_local_map_changed();
  return true;
}

MessageRef Node::congestion_map_message() {
  if (!congestion_map_message_) {
    congestion_map_message_ = context_.pool().allocate(wire::kCongestionMapSize);
    if (congestion_map_message_) congestion_map_.encode(congestion_map_message_->storage());
  }
  return congestion_map_message_;
}

void Node::refold_peer_maps() {
  congested_at_peers_ = 0;
  for (const auto& [key, connection] : connections_) {
    congested_at_peers_ |= connection->peer_map().folded();
  }
}

void Node::handle_peer_map(std::uint64_t freed_ports, bool folded_changed) {
  if (folded_changed) refold_peer_maps();
  for (const auto& [id, socket] : sockets_) socket->handle_peer_map(freed_ports, folded_changed);
}

}  // namespace librds
