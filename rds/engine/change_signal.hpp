// Lets threads, of any process that shares the memory, sleep until something has changed.
#pragma once

#include <atomic>
#include <cstdint>

#include "rds/base/types.hpp"

namespace librds {

class ChangeSignal {
 public:
  // Read this before looking at the state, and pass it to `sleep`.
  std::uint32_t count() const { return count_.load(); }
  void notify();

  // May return early. False if a signal handler interrupted it; without a deadline the kernel
  // restarts the sleep after a handler that has SA_RESTART.
  bool sleep(std::uint32_t seen, Time deadline);

 private:
  // `notify` writes the count and then reads the flag, and `sleep` does the reverse.
  std::atomic<std::uint32_t> count_ = 0;
  std::atomic<std::uint32_t> has_sleepers_ = 0;
};

}  // namespace librds
