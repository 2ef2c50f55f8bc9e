// What happens during the storm.
#include "tests/sim/simulation.hpp"

namespace librds::sim {

using namespace std::chrono_literals;

Process* Simulation::find(const Address& address) {
  const auto found = processes_.find(address);
  return found == processes_.end() ? nullptr : &found->second;
}

// Mostly the last pair again, either way round, so that faults meet traffic and each other.
Simulation::Pair Simulation::choose_pair() {
  if (dice_.chance(75)) {
    if (dice_.chance(40)) std::swap(last_pair_.here, last_pair_.there);
    return last_pair_;
  }
  const std::size_t count = plan_.addresses.size();
  const std::size_t here = dice_.below(count);
  const std::size_t there = (here + 1 + dice_.below(count - 1)) % count;
  return last_pair_ = {plan_.addresses[here], plan_.addresses[there]};
}

const PortPlan& Simulation::choose_port() { return plan_.ports[dice_.below(plan_.ports.size())]; }

void Simulation::act(Action action) {
  const Pair pair = choose_pair();
  Process* process = find(pair.here);
  if (process == nullptr && dice_.chance(40)) return start(pair.here);
  if (!partitions_.empty() && dice_.chance(10)) {
    set_apart({partitions_.begin()->first, partitions_.begin()->second}, false);
  }

  switch (action) {
    case Action::kNetworkFault:
      return media_[dice_.below(media_.size())]->inject_fault(pair.here, pair.there);
    case Action::kPartition: return set_apart(pair, true);
    case Action::kLongWait: return run_for(dice_.up_to(dice_.one_of({1s, 1s, 3s, 7s, 40s})));
    case Action::kRestart:
      if (process != nullptr) kill(pair.here);
      if (dice_.chance(60)) start(pair.here);
      return;
    case Action::kSendBothWays:
      if (Process* peer = find(pair.there)) act_as_program(Action::kSend, *peer, pair.here);
      action = Action::kSend;
      [[fallthrough]];
    default:
      if (process != nullptr) act_as_program(action, *process, pair.there);
  }
}

void Simulation::act_as_program(Action action, Process& process, const Address& peer) {
  if (process.is_stalled()) return;
  const Address& address = process.node().address();
  const PortPlan& port = choose_port();
  Client* client = process.client(port.number);
  if (client == nullptr) return dice_.chance(50) ? process.bind(port) : void();

  switch (action) {
    case Action::kSend: return send_from(*client, dice_.chance(4) ? address : peer);
    case Action::kSendBurst:
      for (unsigned left = dice_.between(2, 20); left > 0; --left) send_from(*client, peer);
      return;
    case Action::kPing:
      for (unsigned left = dice_.between(1, 4); left > 0; --left) {
        client->send({peer, wire::kPingPort}, 0, false);
      }
      return;
    case Action::kRead: return client->read(dice_.between(1, 10));
    case Action::kChangePace: return client->set_reads_at_once(!client->reads_at_once());
    case Action::kReconfigure: return client->reconfigure(port);
    case Action::kCancel: return client->cancel({peer, choose_port().number});
    case Action::kCloseOrBind:
      client->close();
      if (dice_.chance(50)) process.bind(port);
      return excuse_all_doomed();
    case Action::kDropLink: return drop_link(process, peer);
    case Action::kStall: {
      const Duration time = dice_.up_to(dice_.chance(80) ? 5 * plan_.pause : 3s);
      trace_("FAULT ", address, " stalls for ", time / 1us, " us");
      return process.stall_until(world_.now + time);
    }
    case Action::kExhaustHeap: {
      const unsigned percent = dice_.one_of({20, 50, 100, 100});
      const Duration time = dice_.up_to(dice_.chance(80) ? 10 * plan_.pause : 3s);
      trace_("FAULT ", percent, "% of allocations fail at ", address, " for ", time / 1us, " us");
      return process.shortage().worsen(percent, world_.now + time);
    }
    case Action::kMoveAddress: {
      const bool is_here = !process.node().has_address() || dice_.chance(50);
      trace_("FAULT ", address, is_here ? " is on its machine" : " leaves its machine");
      return process.shortage()([&] { process.node().set_has_address(is_here); });
    }
    default: {
      const unsigned count = dice_.between(1, 4);
      trace_("FAULT ", count, " messages find no memory at ", address);
      return process.fail_allocations(count);
    }
  }
}

void Simulation::send_from(Client& client, const Address& peer) {
  const Endpoint to{peer, choose_port().number};
  const std::uint32_t size = plan_.choose_size(dice_);
  client.send(to, size, dice_.chance(30));
}

void Simulation::drop_link(Process& process, const Address& peer) {
  const PortPlan& port = choose_port();
  const auto path = static_cast<std::uint8_t>(port.owns_path ? dice_.below(3) : 0);
  Connection* connection = process.node().find_connection({peer, port.transport, port.tos, path});
  if (connection == nullptr) return;
  trace_("FAULT ", *connection, " is dropped");
  connection->drop("the simulator dropped it");
}

void Simulation::set_apart(const Pair& pair, bool is_apart) {
  trace_("FAULT ", pair.here, " and ", pair.there, is_apart ? " are apart" : " are together again");
  if (is_apart) {
    partitions_.insert(std::minmax(pair.here, pair.there));
  } else {
    partitions_.erase(std::minmax(pair.here, pair.there));
  }
  for (const auto& medium : media_) medium->partition(pair.here, pair.there, is_apart);
}

void Simulation::start(const Address& address) {
  Process& process = processes_.try_emplace(address, world_, media_, address).first->second;
  if (is_calm_) process.shortage().end();
  if (!process.start()) {
    process.end(totals_);
    processes_.erase(address);
    return;
  }
  for (const PortPlan& port : plan_.ports) {
    if (!dice_.chance(90)) continue;
    process.bind(port);
    if (Client* client = process.client(port.number)) client->set_reads_at_once(dice_.chance(75));
  }
}

void Simulation::kill(const Address& address) {
  const bool loses_power = dice_.chance(40);
  trace_("FAULT ", address, loses_power ? " loses power" : " is killed");
  if (loses_power) {
    for (const auto& medium : media_) medium->vanish(address);
  }
  find(address)->end(totals_);
  processes_.erase(address);
  excuse_all_doomed();
}

}  // namespace librds::sim
