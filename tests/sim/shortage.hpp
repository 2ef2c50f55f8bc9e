// Makes one process's allocations fail. The simulator replaces operator new, so that includes
// those of the standard library.
#pragma once

#include <new>

#include "rds/base/status.hpp"
#include "tests/sim/dice.hpp"
#include "tests/support/whose_code.hpp"

namespace librds::sim {

class Shortage : Pinned {
 public:
  // `usual_percent` of allocations fail at any time, until `end`.
  Shortage(std::uint64_t seed, const Time& now, unsigned usual_percent)
      : dice_(seed), now_(now), usual_percent_(usual_percent) {}

  void worsen(unsigned percent, Time until) {
    percent_ = percent;
    until_ = until;
  }
  void end() { usual_percent_ = percent_ = 0; }
  std::uint64_t failures() const { return failures_; }

  // Runs a call into the library, as the process that has this shortage.
  auto operator()(auto call) {
    const Scope scope(*this);
    return call();
  }
  static bool fails_now();

 private:
  struct Scope : test::LibraryCode {
    explicit Scope(Shortage& shortage) { current_ = &shortage; }
    ~Scope() { current_ = nullptr; }
  };

  static inline Shortage* current_ = nullptr;
  Dice dice_;
  const Time& now_;
  unsigned usual_percent_;
  unsigned percent_ = 0;
  Time until_;
  std::uint64_t failures_ = 0;
};

// For the few calls that may throw, which the socket calls turn into ENOMEM.
template <typename Value>
Result<Value> as_call(Shortage& shortage, auto call) try {
  return shortage(call);
} catch (const std::bad_alloc&) {
  return Status(ENOMEM, "the call threw std::bad_alloc");
}

}  // namespace librds::sim
