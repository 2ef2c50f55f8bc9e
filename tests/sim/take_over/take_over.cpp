#include "tests/sim/take_over/take_over.hpp"

namespace librds::sim {
namespace {

using namespace std::chrono_literals;

constexpr std::uint16_t kFirstProgramPort = 4000;
constexpr Duration kTimeToRecover = 90s;
constexpr std::uint64_t kMostTakeOverSteps = 200'000;
// Longer than a new host waits for a program, and than an inbox waits before it shrinks.
constexpr Duration kLongWhile = 2300ms;

}  // namespace

TakeOver::TakeOver(std::uint64_t seed, bool is_traced, Totals& totals)
    : world_(seed, is_traced), totals_(totals) {}

void TakeOver::run() {
  for (std::size_t index = 0; index < sites_.size(); ++index) {
    Site& site = sites_[index];
    site.address = world_.plan.addresses[index];
    start_host(site);
    for (unsigned count = dice_.one_of({1, 2, 2, 3}); site.programs.size() < count;) {
      const auto port = static_cast<std::uint16_t>(kFirstProgramPort + site.programs.size());
      auto program =
          std::make_unique<Program>(world_, programs_, Endpoint{site.address, port}, *site.host);
      site.programs.push_back(program.get());
      programs_[{site.address, port}] = std::move(program);
    }
  }
  for (unsigned left = dice_.between(10, 40); left > 0; --left) {
    act();
    if (dice_.chance(70)) run_for(dice_.up_to(world_.plan.pause));
  }
  settle();
  for (const auto& [local, program] : programs_) {
    program->excuse_losses();
    totals_["sim_ring_messages"] += program->ring_messages();
  }
  world_.ledger.check_nothing_is_lost();
  totals_["sim_steps"] += steps_;
  totals_["sim_messages_checked"] += world_.ledger.received();
  totals_["sim_store_instructions_seen"] = StoreTrap::instructions_seen();
  totals_["sim_store_instructions_killed_at"] = StoreTrap::instructions_killed_at();
}

// ---- Hosts and time ----

void TakeOver::start_host(Site& site) {
  site.next_host_starts = kNever;
  site.host = std::make_unique<HostProcess>(world_, *medium_, site.address,
                                            [this, &site] { run_a_program_meanwhile(site); });
}

void TakeOver::bury_if_dead(Site& site) {
  if (failure_in_trap_) std::rethrow_exception(failure_in_trap_);
  if (!site.host || !site.host->trap().is_dead()) return;
  ++totals_["sim_hosts_killed"];
  totals_["sim_sockets_relieved_by_killed_hosts"] += site.host->counters().conn_relieved;
  site.next_host_starts = world_.now + dice_.up_to(world_.plan.network_delay);
  // Some programs take long enough for the new host to have reconnected, if it did not wait.
  for (Program* program : site.programs) {
    const Duration longest = world_.plan.network_delay * dice_.one_of({0, 1, 10});
    program->lose_host(site.next_host_starts + dice_.up_to(longest));
  }
  site.host.reset();
}

bool TakeOver::step(Site& site) {
  if (world_.now >= site.next_host_starts) start_host(site);
  if (!site.host) return false;
  bool worked = false;
  for (Program* program : site.programs) {
    if (world_.now < program->next_return() || site.host->trap().is_dead()) continue;
    if (!is_calm_ && dice_.chance(6)) {
      ++totals_["sim_successors_doomed"];
      doom_host(site);
    }
    program->rejoin(*site.host);
    worked = true;
  }
  if (!site.host->trap().is_dead()) worked |= site.host->step();
  worked |= site.host->trap().is_dead();
  bury_if_dead(site);
  return worked;
}

void TakeOver::run_for(Duration time) {
  for (const Time end = world_.now + time;;) {
    for (bool worked = true; worked;) {
      require(++steps_ < kMostTakeOverSteps, "the hosts never come to rest");
      medium_->advance();
      worked = false;
      for (Site& site : sites_) worked |= step(site);
    }
    if (world_.now >= end) return;
    Time next = std::min(end, medium_->next_event());
    for (Site& site : sites_) {
      next = std::min(next, site.host ? site.host->next_event() : site.next_host_starts);
      if (!site.host) continue;
      for (const Program* program : site.programs) next = std::min(next, program->next_return());
    }
    world_.now = std::max(world_.now, next);
  }
}

void TakeOver::settle() {
  // A host that is doomed gets its chance to die over the last messages.
  run_for(15ms);
  world_.trace("---- The faults stop ----");
  is_calm_ = true;
  medium_->heal();
  for (Site& site : sites_) {
    if (site.host) site.host->trap().disarm();
  }
  const Time deadline = world_.now + kTimeToRecover;
  for (Duration pause = 5ms;; pause = std::min<Duration>(2 * pause, 1s)) {
    run_for(pause);
    for (const auto& [local, program] : programs_) program->read_as_event_loop();
    std::string what;
    for (const auto& [local, program] : programs_) {
      if (const char* left = program->unfinished_business()) {
        what = concat(program->local(), " ", left);
      }
    }
    if (what.empty()) return;
    require(world_.now < deadline, "no progress: ", what);
  }
}

// ---- Actions ----

Program& TakeOver::choose_program(const Site& site) {
  return *site.programs[dice_.below(site.programs.size())];
}

void TakeOver::act() {
  Site& site = choose_site();
  const unsigned choice = dice_.below(100);
  if (choice < 9) {
    doom_host(site);
  } else if (choice < 17 && harms_programs_) {
    harm_a_program(site);
  } else if (choice < 22 && has_network_faults_) {
    medium_->inject_fault(site.address, sites_[&site == sites_.data() ? 1 : 0].address);
  } else if (choice < 30 && has_large_messages_) {
    for (Program* program : site.programs) {
      if (program->runs()) program->read(UINT32_MAX);
    }
    run_for(1ms);
    doom_host(site);
    run_for(kLongWhile);
    Program& program = choose_program(site);
    if (program.runs()) program.shrink();
  } else if (choice >= 85) {
    Program& program = choose_program(site);
    program.ask_for_ring(choose_program(site).local().port);
    bury_if_dead(site);
  } else {
    for (unsigned calls = dice_.between(1, 4); calls > 0; --calls) make_call(choose_program(site));
  }
}

void TakeOver::make_call(Program& program) {
  if (!program.runs()) return;
  const unsigned choice = dice_.below(100);
  if (choice < 25) return program.read(dice_.one_of({1U, 2U, UINT32_MAX}));
  const Site& other = sites_[sites_[0].address == program.local().address ? 1 : 0];
  const bool is_remote = dice_.chance(program.has_rings() ? 20 : 70);
  const Endpoint to = choose_program(is_remote ? other : choose_site()).local();
  if (choice < 26) return program.cancel(to);
  // The network in memory is too slow for large ones.
  const bool is_large = has_large_messages_ && to.address == program.local().address;
  program.send(to, is_large ? 300'000 : dice_.between(4, dice_.one_of({8, 64, 300})));
}

void TakeOver::harm_a_program(Site& site) {
  Program& program = choose_program(site);
  if (&program == site.programs.front()) return;
  const unsigned choice = dice_.below(10);
  if (choice < 6) {
    program.write_garbage();
  } else if (program.runs() && choice < 8) {
    program.exit();
  } else if (program.runs()) {
    program.stop_until(world_.now + kLongWhile);
  }
  if (dice_.chance(50)) doom_host(site);
  if (choice >= 8 && dice_.chance(50)) run_for(kLongWhile - dice_.up_to(world_.plan.pause));
}

// Each trapped write costs two signals, so most hosts die after a few.
void TakeOver::doom_host(Site& site) {
  if (!site.host || site.host->trap().is_armed()) return;
  site.host->trap().arm(dice_.below(dice_.one_of({4, 8, 16, 16, 32, 64})));
}

void TakeOver::run_a_program_meanwhile(Site& site) {
  if (!dice_.chance(15)) return;
  try {
    make_call(choose_program(site));
  } catch (...) {
    failure_in_trap_ = std::current_exception();
  }
}

}  // namespace librds::sim
