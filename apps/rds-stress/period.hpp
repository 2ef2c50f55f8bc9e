// A stretch of a run, and the figures that are printed for it.
#pragma once

#include <optional>

#include "apps/rds-stress/tally.hpp"

namespace librds::tools::stress {

struct Period {
  Duration length{};
  Tally tally;
  std::optional<double> cpu_percent;  // With -c

  double per_second(std::uint64_t count) const {
    return length == Duration() ? 0 : count / in_seconds(length);
  }
  double kibibytes_per_second(std::uint64_t bytes) const { return per_second(bytes) / 1024; }
  double send_microseconds() const {
    return tally.requests_sent == 0
               ? 0
               : in_microseconds(tally.request_send_time) / tally.requests_sent;
  }
  double round_trip_microseconds() const { return in_microseconds(tally.round_trips.mean()); }
};

}  // namespace librds::tools::stress
