// The workloads. The client decides when each phase ends, and says so inside its messages.
#pragma once

#include "apps/common/json.hpp"
#include "apps/common/numbers.hpp"
#include "bench/system.hpp"

namespace librds::bench {

struct Plan {
  bool is_server = false;
  std::size_t size = 64;
  std::size_t batch = 1;
  unsigned threads = 1;
  tools::Duration warm_up = std::chrono::milliseconds(200);
  tools::Duration length = std::chrono::seconds(1);
  pid_t helper = 0;
};

inline constexpr std::size_t kSmallestMessage = 8;

// Each returns this end's figures for the measured phase.
tools::Json run_round_trips(System& system, const Plan& plan);
tools::Json run_one_way(System& system, const Plan& plan);
tools::Json run_idle(System& system, const Plan& plan);
// Round trips that any of the server's threads may answer, all on one system.
tools::Json run_shared_round_trips(System& system, const Plan& plan);
// It needs no server. Each thread has a pair of systems, and sends and then reads bursts on it.
tools::Json run_bursts(const Factory& factory, const Setup& setup, const Plan& plan);

}  // namespace librds::bench
