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
  tools::Duration warm_up = std::chrono::milliseconds(200);
  tools::Duration length = std::chrono::seconds(1);
  pid_t helper = 0;
};

inline constexpr std::size_t kSmallestMessage = 8;

// Each returns this end's figures for the measured phase.
tools::Json run_round_trips(System& system, const Plan& plan);
tools::Json run_one_way(System& system, const Plan& plan);
tools::Json run_idle(System& system, const Plan& plan);

}  // namespace librds::bench
