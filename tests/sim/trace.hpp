// The story of a run, and its end when a check fails.
#pragma once

#include <cstdio>
#include <stdexcept>

#include "rds/base/text.hpp"
#include "rds/base/types.hpp"

namespace librds::sim {

inline constexpr Time kStart{std::chrono::hours(1)};

struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void require(bool holds, const auto&... what) {
  if (!holds) throw Violation(concat(what...));
}

// Costs next to nothing while it is off.
class Trace {
 public:
  Trace(bool is_on, const Time& now) : is_on_(is_on), now_(&now) {}

  bool is_on() const { return is_on_; }
  void operator()(const auto&... pieces) const {
    if (!is_on_) return;
    const std::chrono::duration<double> elapsed = *now_ - kStart;
    std::printf("%11.6f  %s\n", elapsed.count(), concat(pieces...).c_str());
  }

 private:
  bool is_on_;
  const Time* now_;
};

}  // namespace librds::sim
