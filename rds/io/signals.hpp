// What the library has to know about the application's signals. It installs no handler.
#pragma once

#include <csignal>

#include "rds/base/types.hpp"

namespace librds {

// Blocks every signal in this thread for as long as it lives.
class BlockedSignals : Pinned {
 public:
  BlockedSignals();
  ~BlockedSignals();

  // Whether a handler that is about to run would make a system call fail with EINTR.
  bool will_interrupt() const;
  const sigset_t& mask_before() const { return before_; }

 private:
  sigset_t before_{};
};

}  // namespace librds
