// One seed's run: a storm of traffic and faults, then calm, in which everything has to arrive.
#pragma once

#include <memory>
#include <set>

#include "tests/sim/process.hpp"

namespace librds::sim {

class Simulation : Pinned {
 public:
  Simulation(std::uint64_t seed, bool is_traced, Totals& totals);

  // Throws a Violation if a check fails.
  void run();

 private:
  struct Pair {
    Address here;
    Address there;
  };

  // simulation.cpp
  bool step();
  bool advance(Time limit);
  void run_for(Duration time);
  void settle();
  void end_faults();
  void give_up_on_crowded_peers();
  void exchange_last_messages();
  void check_links_stay_up();
  std::vector<Connection*> working_connections();
  void close_everything();
  bool is_crowded_out(const Address& from, const ConnectionKey& key);
  std::string unfinished_business();
  void excuse_doomed(Process& sender);
  void excuse_all_doomed();

  // actions.cpp
  void act(Action action);
  void act_as_program(Action action, Process& process, const Address& peer);
  void send_from(Client& client, const Address& peer);
  void drop_link(Process& process, const Address& peer);
  void set_apart(const Pair& pair, bool is_apart);
  void start(const Address& address);
  void kill(const Address& address);
  Pair choose_pair();
  const PortPlan& choose_port();
  Process* find(const Address& address);

  World world_;
  Dice& dice_ = world_.dice;
  const Plan& plan_ = world_.plan;
  const Trace& trace_ = world_.trace;
  Totals& totals_;
  Media media_;
  std::map<Address, Process> processes_;
  std::set<std::pair<Address, Address>> partitions_;
  Pair last_pair_;
  bool is_calm_ = false;
  std::uint64_t steps_ = 0;
};

}  // namespace librds::sim
