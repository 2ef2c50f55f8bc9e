// Stands in for the threads of a crowded lane. It runs a transport's errands, and hands their
// results in some steps later, so that anything else can happen to a stream meanwhile.
#pragma once

#include <boost/container/static_vector.hpp>
#include <random>

#include "rds/core/transport.hpp"
#include "rds/wire/extensions.hpp"

namespace librds::tcp {

class FakeCrowd {
 public:
  FakeCrowd(Transport& transport, std::uint64_t seed) : transport_(transport), random_(seed) {}

  // Call this after each round. Returns whether it has done, or still has, anything to do.
  bool step() {
    const bool had_errands = !away_.empty();
    for (auto next = away_.begin(); next != away_.end();) {
      if (random_() % 2 == 0) {
        (*next)->finish();
        next = away_.erase(next);
      } else {
        ++next;
      }
    }
    while (Errand* errand = transport_.take_errand(random_() % wire::kMaxPaths)) {
      errand->run(0);
      away_.push_back(errand);
    }
    transport_.leave_errands(false);
    transport_.finish_transmit();
    // Some rounds and flushes keep the lock even on a crowded lane.
    transport_.leave_errands(random_() % 8 != 0);
    return had_errands || !away_.empty();
  }

 private:
  Transport& transport_;
  std::minstd_rand random_;
  boost::container::static_vector<Errand*, 2 * std::size_t{wire::kMaxPaths}> away_;
};

}  // namespace librds::tcp
