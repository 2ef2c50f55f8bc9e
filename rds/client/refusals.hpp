// For RDS_EXACT_POLLOUT: the destinations whose sends have been refused and not yet succeeded.
//
// One POLLOUT serves them all. So it is withheld only while each has been refused since congestion
// last ended; otherwise a refusal for one destination could hide the news for another.
#pragma once

#include <map>
#include <optional>

#include "rds/base/address.hpp"
#include "rds/base/types.hpp"

namespace librds {

class Refusals {
 public:
  // Congestion has ended somewhere.
  void handle_lifted() {
    for (auto& [to, refusal] : refusals_) refusal.is_blocked = false;
  }

  void handle_success(const Endpoint& to) { refusals_.erase({to.address, to.port}); }

  // Returns whether to withhold POLLOUT. `is_blocked` is false if only the send buffer was full.
  bool handle_refusal(const Endpoint& to, bool is_blocked, Time now) {
    refusals_[{to.address, to.port}] = {is_blocked};
    bool all_are_blocked = true;
    for (auto next = refusals_.begin(); next != refusals_.end();) {
      Refusal& refusal = next->second;
      if (is_blocked && !refusal.is_blocked && !refusal.retry_by)
        refusal.retry_by = now + kPatience;
      const bool is_given_up = refusal.retry_by && now > *refusal.retry_by;
      all_are_blocked &= refusal.is_blocked || is_given_up;
      next = is_given_up ? refusals_.erase(next) : std::next(next);
    }
    return all_are_blocked;
  }

 private:
  // A destination that is not retried this soon has been given up, and must not keep a loop busy.
  static constexpr std::chrono::milliseconds kPatience{100};

  struct Refusal {
    bool is_blocked = false;
    std::optional<Time> retry_by;
  };

  std::map<std::pair<Address, std::uint16_t>, Refusal> refusals_;
};

}  // namespace librds
