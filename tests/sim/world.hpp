// What all parts of one run share.
#pragma once

#include <map>
#include <vector>

#include "rds/core/counters.hpp"
#include "tests/sim/dice.hpp"
#include "tests/sim/ledger.hpp"
#include "tests/sim/plan.hpp"
#include "tests/sim/trace.hpp"
#include "tests/sim/transfers.hpp"

namespace librds::sim {

struct World : Pinned {
  World(std::uint64_t seed, bool is_traced) : dice(seed), plan(dice), trace(is_traced, now) {}

  void excuse(MessageId id, const char* why) {
    if (ledger.excuse(id)) trace("#", id, " may be lost: ", why);
  }

  Transfers transfers;
  Time now = kStart;
  Dice dice;
  const Plan plan;
  const Trace trace;
  Ledger ledger;
  // Each host's latest region, which may be gone.
  std::map<Address, std::uint64_t> cookies;
};

}  // namespace librds::sim
