#include "tests/sim/process.hpp"

#include <algorithm>

namespace librds::sim {
namespace {

Settings settings_for(World& world) {
  Settings settings = world.plan.choose_settings(world.dice);
  settings.log = world.trace.is_on() ? LogLevel::kDebug : LogLevel::kOff;
  return settings;
}

Context::Start start_for(World& world) {
  // The wall clock may have been set back, which makes a new life's numbers lower than the last's.
  const std::chrono::days day(world.dice.one_of({20'000, 20'000, 19'999, 20'001}));
  return {world.now, day + world.now.time_since_epoch(), world.dice.roll()};
}

}  // namespace

Process::Process(World& world, const Media& media, const Address& address)
    : world_(world),
      address_(address),
      shortage_(world.dice.roll(), world.now, world.plan.heap_failure_percent),
      context_(settings_for(world), start_for(world),
               [&world](LogLevel, std::string_view line) { world.trace("    log: ", line); }) {
  context_.add_transport(TransportKind::kLoop, loop_);
  for (const auto& medium : media) attachments_.push_back(medium->attach(context_, address));
}

bool Process::start() {
  if (world_.trace.is_on()) world_.trace(address_, " starts: ", describe(context_.settings()));
  for (const PortPlan& port : world_.plan.ports) {
    const Result<Node*> opened =
        as_call<Node*>(shortage_, [&] { return context_.open_node(address_, port.transport); });
    if (!opened.ok()) {
      world_.trace(address_, " cannot listen: ", opened.status().text());
      return false;
    }
    node_ = *opened;
  }
  return true;
}

void Process::end(Totals& totals) {
  for (Client& client : clients_) client.abandon();
  shortage_([&] { context_.remove_nodes(); });
  for (const auto& attachment : attachments_) attachment->release();
  totals["sim_failed_allocations"] += shortage_.failures();
  const Counters& counters = context_.counters();
  require(context_.pool().live_messages() == 0, address_, " has leaked ",
          context_.pool().live_messages(), " messages");
  // No fault here damages a byte, so any such frame was made by the sender.
  require(counters.ib_bad_frame == 0, address_, " received a malformed frame");
  require(counters.recv_hole == 0, address_, " has lost bytes in the middle of a stream");
  counters.for_each([&](const char* name, std::uint64_t value) {
    if (value != 0) totals[name] += value;
  });
}

Client* Process::client(std::uint16_t port) {
  const auto found = std::ranges::find_if(clients_, [&](const Client& client) {
    return client.local().port == port && client.is_open();
  });
  return found == clients_.end() ? nullptr : &*found;
}

void Process::bind(const PortPlan& port) {
  const BindRequest request{
      {address_, port.number}, port.transport, world_.plan.choose_options(world_.dice, port)};
  if (world_.trace.is_on()) {
    world_.trace(request.local, " is bound on ", name_of(port.transport), ": ",
                 describe(request.options));
  }
  const Result<Socket*> socket =
      as_call<Socket*>(shortage_, [&] { return context_.bind(request); });
  if (socket.ok()) {
    clients_.emplace_back(world_, shortage_, **socket);
    return;
  }
  world_.trace(request.local, " is not bound after all: ", socket.status().text());
  require(socket.status().code() == ENOMEM || !node_->has_address(),
          "a bind failed: ", socket.status().text());
}

bool Process::step() {
  if (is_stalled()) return false;
  context_.set_time(world_.now);
  bool worked = context_.timers().next_deadline() <= world_.now;
  shortage_([&] {
    for (const auto& attachment : attachments_) worked |= attachment->poll();
    context_.fire_timers();
  });
  for (Client& client : clients_) worked |= client.step();
  worked |= context_.has_work();
  shortage_([&] { context_.flush(); });
  if (worked) return true;
  shortage_([&] {
    for (const auto& attachment : attachments_) worked |= !attachment->prepare_to_sleep();
  });
  return worked;
}

Time Process::next_event() { return is_stalled() ? resumes_ : context_.timers().next_deadline(); }

void Process::check_memory_is_bounded() {
  const Settings& settings = context_.settings();
  require(node_->connections().size() <= settings.max_peers, address_, " is over RDS_MAX_PEERS");

  // Each limit is soft by one message, whose block is at most twice its size.
  const std::uint64_t slack = 2 * (world_.plan.largest_message + sizeof(Message));
  std::map<const Connection*, std::uint64_t> unread;
  for (const auto& [id, socket] : node_->sockets()) {
    require(socket->queued().bytes <= socket->options().send_limit + slack &&
                socket->queued().messages <= settings.max_socket_messages,
            socket->local(), " has queued more than it may");
    for (const Message& message : socket->received()) {
      if (message.peer_event != PeerEvent::kNone) continue;
      require(
          (unread[message.connection] += message.footprint()) <= settings.max_peer_bytes + slack,
          *message.connection, " is over RDS_MAX_PEER_BYTES");
    }
  }
  for (const auto& [key, connection] : node_->connections()) {
    const auto is_pong = [](const Message& message) { return message.flow == nullptr; };
    const std::size_t pongs =
        std::count_if(connection->unsent().begin(), connection->unsent().end(), is_pong) +
        std::count_if(connection->unacked().begin(), connection->unacked().end(), is_pong);
    require(pongs <= settings.max_pongs, *connection, " is over RDS_MAX_PONGS");
  }
}

void Process::check_at_rest() const {
  for (const auto& attachment : attachments_)
    attachment->check_at_rest(node_->connections().size());
}

std::string Process::unfinished_business() const {
  for (const Client& client : clients_) {
    if (const char* what = client.unfinished_business()) return concat(client.local(), " ", what);
  }
  return "";
}

}  // namespace librds::sim
