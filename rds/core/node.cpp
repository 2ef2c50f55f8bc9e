#include "rds/core/node.hpp"

#include <algorithm>
#include <bit>
#include <cassert>

#include "rds/base/allocation.hpp"

namespace librds {
namespace {

constexpr unsigned kFirstPort = 2;
constexpr unsigned kPortCount = 65536 - kFirstPort;
constexpr std::size_t kHistoriesPerPeer = 4;
// A PathRelief leaves this many further paths to sockets with RDS_OWN_PATH.
constexpr int kPathsKeptForOption = 3;
// Bounds the work that one refusal costs.
constexpr int kEvictionCandidates = 16;

}  // namespace

Node::Node(Context& context, const Address& address)
    : context_(context), address_(address), incarnation_(context.random() | 1), regions_(*this) {
  // The loop transport knows whether anyone is waiting for this address, and decides for itself.
  if (context.settings().transport != TransportMode::kLoop) unbound_ports_.start_holding();
}

Node::~Node() {
  while (!sockets_.empty()) remove_socket(*sockets_.begin()->second);
  unbound_ports_.drop_all();
  // Further paths sort after their first path, and have to go before it.
  while (!connections_.empty()) {
    const Connections::node_type removed = connections_.extract(std::prev(connections_.end()));
  }
}

void Node::set_has_address(bool has_address) {
  if (std::exchange(has_address_, has_address) == has_address) return;
  context_.log().warning(address_, has_address ? " is an address of this machine again"
                                               : " has left this machine; its messages wait");
  for (const auto& [key, connection] : connections_) connection->handle_address_change();
}

void Node::keep_ledger(Ledger& ledger) {
  ledger_ = &ledger;
  ledger.head().address = address_;
  ledger.head().incarnation = incarnation_;
  ledger.head().congested_ports = congested_at_peers_;
  for (const auto& [key, connection] : connections_) connection->enter_in(ledger);
}

Status Node::restore(std::uint64_t incarnation, std::span<const ConnectionRecord> connections) {
  assert(is_suspended_ && ledger_ != nullptr);
  ledger_->head().incarnation = incarnation_ = incarnation;
  for (const ConnectionRecord& earlier : connections) {
    const Result<Connection*> connection = open_connection(earlier.key);
    if (connection.ok()) {
      (*connection)->restore(earlier);
    } else if (connection.status().code() == ENOMEM) {
      return connection.status();
    } else if (earlier.is_up != 0) {
      context_.log().warning(address_, " cannot go on with ", earlier.key.peer,
                             " under its new host: ", connection.status().text());
    }
  }
  return {};
}

void Node::resume() {
  is_suspended_ = false;
  unbound_ports_.start_holding();
  for (const auto& [key, connection] : connections_) connection->resume();
}

bool Node::finish_with_kernels() {
  bool is_done = true;
  for (const auto& [key, connection] : connections_) {
    if (!connection->has_kernel_without_acks()) continue;
    is_suspended_ = true;
    listener(key.transport)->turn_callers_away();
    if (connection->state() == Connection::State::kDown) continue;
    is_done = false;
    connection->drop("the node is changing its host");
  }
  return is_done;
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
  if (!has_address_) {
    return Status(EADDRNOTAVAIL, concat(address_, " is no longer an address of this machine"));
  }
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

Status Node::check_allowed(const Address& peer) {
  const auto& allowed = context_.settings().allow;
  const auto has_peer = [&](const AddressRange& range) { return range.contains(peer); };
  if (allowed.empty() || peer == address_ || std::ranges::any_of(allowed, has_peer)) return {};
  ++context_.counters().limit_not_allowed;
  return {EACCES, "the peer's address is in no range of RDS_ALLOW"};
}

bool Node::needs_tls(const Address& peer) const {
  const Settings& settings = context_.settings();
  const auto has_peer = [&](const AddressRange& range) { return range.contains(peer); };
  return settings.uses_tls() && std::ranges::none_of(settings.tls_exempt, has_peer);
}

Status Node::screen(const ConnectionKey& key) {
  if (!has_address_) return {EADDRNOTAVAIL, "the node's address has left this machine"};
  if (is_suspended_) return {EAGAIN, "the node is changing its host"};
  const Connection* known = find_connection(key);
  const bool is_stranger = known == nullptr || known->history().kind == PeerKind::kUnknown;
  if (is_stranger && handshakes_ >= context_.settings().max_handshakes) {
    ++context_.counters().limit_handshakes;
    context_.log().warning("refused ", key.peer, ": RDS_MAX_HANDSHAKES are pending on ", address_);
    return {ENOBUFS, "too many handshakes are pending; raise RDS_MAX_HANDSHAKES"};
  }
  Status allowed = check_allowed(key.peer);
  if (!allowed.ok()) context_.log().warning("refused ", key.peer, ": ", allowed.text());
  return allowed;
}

Result<Connection*> Node::admit_screened(const ConnectionKey& key) {
  if (!may_have_links()) return screen(key);
  if (key.path != 0 && find_connection(key) == nullptr) {
    // The path may have been forgotten since it was agreed on.
    Connection* first = find_connection({key.peer, key.transport, key.tos});
    if (first == nullptr || !first->paths().are_offered()) {
      return Status(ENOENT, "the path has not been agreed on");
    }
  }
  Result<Connection*> opened = open_connection(key);
  if (!opened.ok() && opened.status().code() != ENOMEM) {
    context_.log().warning("refused ", key.peer, ": ", opened.status().text());
  }
  return opened;
}

Result<Connection*> Node::admit(const ConnectionKey& key) {
  if (Status screened = screen(key); !screened.ok()) return screened;
  return admit_screened(key);
}

RDS_COLD Result<Connection*> Node::open_connection(const ConnectionKey& key) {
  if (Connection* known = find_connection(key)) return known;
  if (Status allowed = check_allowed(key.peer); !allowed.ok()) return allowed;
  if (key.transport == TransportKind::kRdma && needs_tls(key.peer)) {
    ++context_.counters().limit_not_allowed;
    return Status(EACCES,
                  "RDMA has no TLS, and the peer is in no range of RDS_TLS_EXEMPT; use TCP");
  }
  if (listener(key.transport) == nullptr) {
    return Status(ENETDOWN, "the node does not listen on that transport");
  }
  Result<Connection*> first = nullptr;
  if (key.path >= wire::kMaxPaths) return Status(EPROTO, "there is no such path");
  if (key.path != 0) first = open_connection({key.peer, key.transport, key.tos});
  if (!first.ok()) return first;
  // A further path is no reason to forget another connection, which could even be its first path.
  if (key.path != 0 ? connections_.size() >= context_.settings().max_peers : !make_room()) {
    ++context_.counters().limit_peers;
    return Status(EMFILE, "the node has RDS_MAX_PEERS connections; raise that setting");
  }
  const auto earlier = forgotten_.find(key);
  const PeerHistory history = earlier != forgotten_.end() ? earlier->second.history : PeerHistory{};
  const auto create = [&] {
    connections_.emplace(key, std::make_unique<Connection>(*this, key, history, *first));
  };
  if (!try_allocating(create)) return Status(ENOMEM, "there is no memory for a new connection");
  forgotten_.erase(key);
  Connection* created = find_connection(key);
  if (ledger_ != nullptr) created->enter_in(*ledger_);
  return created;
}

bool Node::make_room() {
  if (connections_.size() < context_.settings().max_peers) return true;
  for (int tried = 0; tried < kEvictionCandidates && !down_connections_.empty(); ++tried) {
    Connection& oldest = down_connections_.front();
    if (oldest.state() == Connection::State::kDown && oldest.can_be_forgotten() && forget(oldest)) {
      return true;
    }
    down_connections_.pop_front();
    down_connections_.push_back(oldest);
  }
  return false;
}

bool Node::forget(Connection& connection) {
  if (connection.history().kind != PeerKind::kUnknown) {
    if (!try_allocating([&] { forgotten_.try_emplace(connection.key()); })) return false;
    Forgotten& kept = forgotten_[connection.key()] = {{}, connection.key(), connection.history()};
    forgotten_order_.push_back(kept);
    if (forgotten_.size() > kHistoriesPerPeer * context_.settings().max_peers) {
      forgotten_.erase(ConnectionKey(forgotten_order_.front().key));
    }
  }
  if (!connection.is_first_path()) connection.paths().vacate(connection);
  ++context_.counters().conn_forgotten;
  if (connection.record() != nullptr) ledger_->remove(*connection.record());
  const Connections::node_type removed = connections_.extract(connection.key());
  return true;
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
  std::optional<std::uint16_t> held;
  for (unsigned step = 0; step < kPortCount; ++step) {
    const auto port = static_cast<std::uint16_t>(kFirstPort + (start + step) % kPortCount);
    if (ports_.contains(port)) continue;
    if (!unbound_ports_.is_held(port)) return port;
    held = port;
  }
  if (held) {
    unbound_ports_.drop(*held);
    return *held;
  }
  return Status(EADDRINUSE, concat("every port of ", address_, " is bound"));
}

Result<Socket*> Node::bind(const BindRequest& request, TransportKind transport) {
  const Result<std::uint16_t> port = choose_port(request.local.port);
  if (!port.ok()) return port.status();
  Socket& socket = add_socket(*port, transport, request.options);
  if (try_allocating([&] { give_port_to(socket); })) return &socket;
  remove_socket(socket);
  return Status(ENOMEM, "there is no memory for another port");
}

void Node::give_port_to(Socket& socket) {
  ports_.emplace(socket.local().port, &socket);
  PortWatchers::handle_change(watchers_by_port_, socket.local().port, true);
  unbound_ports_.release(socket.local().port,
                         [&](MessageRef held) { deliver_acknowledged(socket, std::move(held)); });
}

void Node::pass_port(Socket& from, Socket& to, const Message* left_out) {
  ports_.at(from.local().port) = last_found_ = &to;
  while (!from.received().empty()) {
    MessageRef message(&from.received().front());
    from.consume();
    if (message.get() != left_out) deliver_acknowledged(to, std::move(message));
  }
}

// No peer would send the message again, so it is delivered even if a peer event has to wait.
void Node::deliver_acknowledged(Socket& socket, MessageRef message) {
  static_cast<void>(socket.prepare_to_hear(*message->connection));
  if (socket.deliver(std::move(message))) return;
  context_.log().warning("dropped a message that was held for ", socket.local(),
                         ": its mailbox has no memory");
}

Socket& Node::add_socket(std::uint16_t port, TransportKind transport, const PortOptions& options) {
  auto owned = std::make_unique<Socket>(*this, port, transport, options, ++sockets_made_);
  return *sockets_.emplace(sockets_made_, std::move(owned)).first->second;
}

std::uint8_t Node::choose_path(std::uint16_t port, bool wants_own) const {
  const auto further = std::span(sockets_by_path_).subspan(1);
  if (std::ranges::max(further) > 0 && sockets_.size() > ports_.size()) {
    // A socket stays behind the messages of the port's earlier one.
    for (const auto& [id, socket] : sockets_) {
      if (socket->local().port == port && socket->path() != 0) return socket->path();
    }
  }
  return wants_own ? 1 + (std::ranges::min_element(further) - further.begin()) : 0;
}

std::uint8_t Node::spare_path() const {
  const auto further = std::span(sockets_by_path_).subspan(1);
  // Nobody has asked for this path, so it must not take the place of a peer.
  if (std::ranges::count(further, 0U) <= kPathsKeptForOption ||
      connections_.size() >= context_.settings().max_peers / 2) {
    return 0;
  }
  return 1 + (std::ranges::find(further, 0U) - further.begin());
}

void Node::volunteer_acks() {
  for (; !owing_acks_.empty(); owing_acks_.pop_front()) owing_acks_.front().volunteer_ack();
}

void Node::release_port(const Socket& socket) {
  ports_.erase(socket.local().port);
  last_found_ = nullptr;
  PortWatchers::handle_change(watchers_by_port_, socket.local().port, false);
}

void Node::remove_socket(Socket& socket) {
  const Sockets::node_type removed = sockets_.extract(socket.id());
}

bool Node::deliver(MessageRef message) {
  Connection& connection = *message->connection;
  if (Socket* socket = find_socket(message->destination_port)) {
    return socket->prepare_to_hear(connection) && socket->deliver(std::move(message));
  }
  return unbound_ports_.add(std::move(message));
}

MessageRef Node::empty_map() {
  if (!empty_map_) {
    empty_map_ = context_.pool().allocate(wire::kCongestionMapSize);
    if (empty_map_) std::memset(empty_map_->storage().data(), 0, wire::kCongestionMapSize);
  }
  return empty_map_;
}

void Node::handle_folded_change(std::uint64_t before, std::uint64_t after) {
  std::uint64_t congested = congested_at_peers_;
  for (std::uint64_t changed = before ^ after; changed != 0; changed &= changed - 1) {
    const int index = std::countr_zero(changed);
    const std::uint64_t bit = std::uint64_t{1} << index;
    std::uint32_t& peers = peers_by_folded_bit_[index];
    assert((after & bit) != 0 || peers > 0);
    peers += (after & bit) != 0 ? 1 : -1;
    congested = peers > 0 ? congested | bit : congested & ~bit;
  }
  congested_at_peers_ = congested;
  if (ledger_ == nullptr) return;
  ledger_->head().congested_ports = congested;
  ++ledger_->head().congestion_changes;
}

}  // namespace librds
