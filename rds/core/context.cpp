#include "rds/core/context.hpp"

#include "rds/base/allocation.hpp"
#include "rds/core/node.hpp"
#include "rds/core/socket.hpp"

namespace librds {

Context::Context(Settings settings, const Start& start, Log::Sink log_sink)
    : settings_(std::move(settings)),
      log_(settings_.log, std::move(log_sink), timers_.now()),
      wall_offset_(start.wall_time - start.now.time_since_epoch()),
      random_(start.seed) {
  timers_.set_now(start.now);
  pool_.use_timers(timers_);
  for (const std::string& warning : settings_.warnings) log_.warning(warning);
}

Context::~Context() { remove_nodes(); }

void Context::add_transport(TransportKind kind, Transport& transport) {
  transports_[static_cast<int>(kind)] = &transport;
}

Node* Context::find_node(const Address& address) const {
  const auto found = nodes_.find(address);
  return found == nodes_.end() ? nullptr : found->second.get();
}

Result<std::pair<Node*, TransportKind>> Context::listen(const Address& address,
                                                        std::optional<TransportKind> wanted) {
  Node* node = find_node(address);
  const bool is_new = node == nullptr;
  if (is_new)
    node = nodes_.emplace(address, std::make_unique<Node>(*this, address)).first->second.get();
  Result<TransportKind> transport = Status(ENOMEM, "there is no memory to listen on the address");
  static_cast<void>(try_allocating([&] { transport = node->listen(wanted); }));
  if (transport.ok()) return std::pair(node, *transport);
  if (is_new) remove_node(address);
  return transport.status();
}

Result<Node*> Context::open_node(const Address& address, std::optional<TransportKind> wanted) {
  const auto opened = listen(address, wanted);
  if (!opened.ok()) return opened.status();
  return opened->first;
}

Result<Socket*> Context::bind(const BindRequest& request) {
  const auto opened = listen(request.local.address, request.transport);
  if (!opened.ok()) return opened.status();
  return opened->first->bind(request, opened->second);
}

void Context::remove_node(const Address& address) {
  // The node leaves the map first, so that nothing its end sets off can find it.
  const Nodes::node_type removed = nodes_.extract(address);
}

void Context::remove_nodes() {
  while (!nodes_.empty()) remove_node(nodes_.begin()->first);
}

void Context::schedule(Connection& connection) {
  if (!connection.ListHook<PendingWork>::is_linked()) busy_connections_.push_back(connection);
}

void Context::schedule(Socket& socket) {
  if (!socket.ListHook<PendingWork>::is_linked()) changed_sockets_.push_back(socket);
}

void Context::notify_observers() {
  while (!changed_sockets_.empty()) {
    Socket& socket = changed_sockets_.front();
    changed_sockets_.pop_front();
    socket.do_pending_work();
  }
}

RDS_HOT void Context::flush() {
  if (!has_work()) return;
  do {
    notify_observers();
    if (busy_connections_.empty()) break;
    while (!busy_connections_.empty()) {
      Connection& connection = busy_connections_.front();
      busy_connections_.pop_front();
      connection.do_pending_work();
    }
    for (Transport* transport : transports_) {
      if (transport != nullptr) transport->finish_transmit();
    }
  } while (has_work());
  batch_ = {};
}

void Context::volunteer_acks() {
  for (const auto& [address, node] : nodes_) node->volunteer_acks();
}

}  // namespace librds
