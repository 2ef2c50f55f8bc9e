// The clock, the phases of a run, and what has to hold at its end.
#include "tests/sim/simulation.hpp"

#include <algorithm>

namespace librds::sim {
namespace {

using namespace std::chrono_literals;

// Longer than any chain of timeouts that the last fault can have set off.
constexpr Duration kTimeToSettle = 90s;
constexpr Duration kTimeToReconnect = 10s;
// Far more than any run needs.
constexpr std::uint64_t kMostSteps = 500'000;

}  // namespace

Simulation::Simulation(std::uint64_t seed, bool is_traced, Totals& totals)
    : world_(seed, is_traced), totals_(totals), last_pair_{plan_.addresses[0], plan_.addresses[1]} {
  if (plan_.uses(TransportKind::kTcp)) media_.push_back(make_tcp_medium(world_));
#if RDS_SIM_HAS_RDMA
  if (plan_.uses(TransportKind::kRdma)) media_.push_back(make_rdma_medium(world_));
#endif
}

void Simulation::run() {
  for (const Address& address : plan_.addresses) start(address);
  for (unsigned done = 0; done < plan_.actions; ++done) {
    act(plan_.choose_action(dice_));
    if (dice_.chance(70)) run_for(dice_.up_to(plan_.pause));
    if (Process* process = find(last_pair_.here)) process->check_memory_is_bounded();
  }
  end_faults();
  settle();
  exchange_last_messages();
  settle();
  if (dice_.chance(30)) check_links_stay_up();
  close_everything();
  world_.ledger.check_nothing_is_lost();
  world_.transfers.check_memory();
  totals_["sim_steps"] += steps_;
  totals_["sim_messages_checked"] += world_.ledger.received();
}

// ---- Time ----

bool Simulation::step() {
  require(++steps_ < kMostSteps, "the hosts never come to rest");
  bool worked = false;
  for (const auto& medium : media_) medium->advance();
  for (auto& [address, process] : processes_) {
    if (!process.step()) continue;
    worked = true;
    excuse_doomed(process);
  }
  return worked;
}

// Moves to the next event and deals with it. Returns false if the limit came first.
bool Simulation::advance(Time limit) {
  Time next = limit;
  for (const auto& medium : media_) next = std::min(next, medium->next_event());
  for (auto& [address, process] : processes_) next = std::min(next, process.next_event());
  world_.now = std::max(world_.now, next);
  while (step()) {
  }
  return world_.now < limit;
}

void Simulation::run_for(Duration time) {
  const Time end = world_.now + time;
  advance(world_.now);
  while (advance(end)) {
  }
}

// ---- What may be lost ----

// A message that has left for a life that is over, or for a port that is not bound.
void Simulation::excuse_doomed(Process& sender) {
  for (const Client& client : sender.clients()) {
    client.for_each_queued([&](const Connection& connection, const Message& message, MessageId id) {
      if (message.sequence == 0 && connection.key().transport != TransportKind::kLoop) return;
      const Process* receiver = find(connection.peer());
      if (receiver == nullptr ||
          (receiver != &sender && receiver->node().incarnation() != connection.history().life)) {
        world_.excuse(id, "it was sent to a life that is over");
      } else if (receiver->node().find_socket(message.destination_port) == nullptr) {
        world_.excuse(id, "its port is not bound");
      }
    });
  }
}

void Simulation::excuse_all_doomed() {
  for (auto& [address, process] : processes_) excuse_doomed(process);
}

// ---- The calm ----

void Simulation::end_faults() {
  trace_("---- The faults stop ----");
  is_calm_ = true;
  for (const auto& medium : media_) medium->heal();
  for (const auto& [a, b] : std::set(partitions_)) set_apart({a, b}, false);
  for (auto& [address, process] : processes_) {
    process.stall_until(world_.now);
    process.fail_allocations(0);
    process.shortage().end();
    process.node().set_has_address(true);
  }
  advance(world_.now);
  for (const Address& address : plan_.addresses) {
    if (find(address) == nullptr) start(address);
    Process* process = find(address);
    require(process != nullptr, address, " cannot start");
    for (const PortPlan& port : plan_.ports) {
      if (process->client(port.number) == nullptr) process->bind(port);
      process->client(port.number)->set_reads_at_once(true);
    }
  }
}

// A node at RDS_MAX_PEERS may turn a peer away for good.
bool Simulation::is_crowded_out(const Address& from, const ConnectionKey& key) {
  const auto has_no_room = [&](const Address& address, const Address& peer) {
    const Node& node = find(address)->node();
    return node.connections().size() >= node.context().settings().max_peers &&
           node.find_connection({peer, key.transport, key.tos, key.path}) == nullptr;
  };
  if (key.path != 0 && is_crowded_out(from, {key.peer, key.transport, key.tos})) return true;
  return has_no_room(key.peer, from) || has_no_room(from, key.peer);
}

std::string Simulation::unfinished_business() {
  for (auto& [address, process] : processes_) {
    if (std::string what = process.unfinished_business(); !what.empty()) return what;
    for (const auto& [key, connection] : process.node().connections()) {
      if (connection->peer_map().any() && !is_crowded_out(address, key)) {
        return concat(*connection, " takes a port for congested");
      }
    }
  }
  return "";
}

void Simulation::settle() {
  const Time deadline = world_.now + kTimeToSettle;
  Time next_look = world_.now;
  for (Duration pause = plan_.network_delay;; pause = std::min<Duration>(2 * pause, 1s)) {
    run_for(next_look - world_.now);
    const std::string what = unfinished_business();
    if (what.empty()) return;
    require(world_.now < deadline, "no progress: ", what);
    next_look = world_.now + pause;
    if (pause == 1s) give_up_on_crowded_peers();
  }
}

void Simulation::give_up_on_crowded_peers() {
  for (auto& [address, process] : processes_) {
    for (Client& client : process.clients()) {
      if (!client.is_open()) continue;
      for (const Endpoint& to : std::vector(client.destinations())) {
        if (is_crowded_out(address, client.key_for(to.address))) client.cancel(to);
      }
    }
  }
}

// Whatever the storm has left behind, new traffic gets through.
void Simulation::exchange_last_messages() {
  trace_("---- The last messages ----");
  for (auto& [address, process] : processes_) {
    for (Client& client : process.clients()) {
      if (!client.is_open()) continue;
      for (const Endpoint& to : std::vector(client.destinations())) client.send(to, 8, true);
      client.expect_peers_up();
    }
  }
}

// Those that are up at both ends. On RDMA an idle one can be up at one end only.
std::vector<Connection*> Simulation::working_connections() {
  std::vector<Connection*> working;
  for (auto& [address, process] : processes_) {
    for (const auto& [key, here] : process.node().connections()) {
      const Connection* there =
          find(key.peer)->node().find_connection({address, key.transport, key.tos, key.path});
      if (there != nullptr && std::min(here->state(), there->state()) == Connection::State::kUp) {
        working.push_back(here.get());
      }
    }
  }
  return working;
}

// Nothing that is left of an earlier link may disturb the present one.
void Simulation::check_links_stay_up() {
  trace_("---- One link is dropped, and then nothing happens ----");
  for (auto& [address, process] : processes_) {
    for (const PortPlan& port : plan_.ports) process.client(port.number)->stop_watching_peers();
  }
  for (const auto& medium : media_) medium->delay_last_words();
  if (const std::vector<Connection*> all = working_connections(); !all.empty()) {
    all[dice_.below(all.size())]->drop("the simulator dropped it");
  }
  run_for(kTimeToReconnect);

  const auto census = [this] {
    std::set<std::string> links;
    for (const Connection* connection : working_connections()) {
      links.insert(concat("link ", connection->reconnects(), " of ", *connection));
    }
    return links;
  };
  const std::set<std::string> before = census();
  run_for(kTimeToSettle);
  const std::set<std::string> after = census();
  for (const std::string& link : before)
    require(after.contains(link), link, " ended for no reason");
  for (const auto& [address, process] : processes_) process.check_at_rest();
}

void Simulation::close_everything() {
  trace_("---- The end ----");
  for (auto& [address, process] : processes_) process.check_memory_is_bounded();
  for (auto& [address, process] : processes_) process.end(totals_);
  processes_.clear();
}

}  // namespace librds::sim
