// One seed's run with mailboxes: programs on two addresses send to each other, while their hosts
// are killed and replaced. Between programs that met with no fault, nothing may be lost, repeated
// or reordered.
#pragma once

#include <exception>

#include "tests/sim/process.hpp"
#include "tests/sim/take_over/program.hpp"

namespace librds::sim {

class TakeOver : Pinned {
 public:
  TakeOver(std::uint64_t seed, bool is_traced, Totals& totals);

  // Throws a Violation if a check fails.
  void run();

 private:
  struct Site {
    Address address;
    // The first meets with no fault, so the address always has a process that holds its ledger.
    std::vector<Program*> programs;
    std::unique_ptr<HostProcess> host;
    Time next_host_starts = kNever;
  };

  void start_host(Site& site);
  void bury_if_dead(Site& site);
  bool step(Site& site);
  void run_for(Duration time);
  void settle();

  void act();
  void make_call(Program& program);
  void harm_a_program(Site& site);
  void doom_host(Site& site);
  void run_a_program_meanwhile(Site& site);
  Program& choose_program(const Site& site);
  Site& choose_site() { return sites_[dice_.below(sites_.size())]; }

  World world_;
  Dice& dice_ = world_.dice;
  Totals& totals_;
  std::unique_ptr<Medium> medium_ = make_tcp_medium(world_);
  Programs programs_;
  std::array<Site, 2> sites_;
  const bool harms_programs_ = dice_.chance(25);
  const bool has_network_faults_ = dice_.chance(15);
  const bool has_large_messages_ = dice_.chance(1);
  bool is_calm_ = false;
  std::uint64_t steps_ = 0;
  std::exception_ptr failure_in_trap_;
};

}  // namespace librds::sim
