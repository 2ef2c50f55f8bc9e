// System calls that a transport has made ready, for a thread to make without the lane's lock.
#pragma once

#include "rds/base/types.hpp"

namespace librds {

// The thread that takes an errand has to run it at once, because others may wait for that.
class Errand : Pinned {
 public:
  // It needs no lock, and never blocks. A read that finds nothing is tried `retries` more times.
  virtual void run(unsigned retries) = 0;
  // Hands in the results, under the lock. Returns whether anything had come. It may throw
  // std::bad_alloc, and has ended even then.
  virtual bool finish() = 0;

 protected:
  ~Errand() = default;
};

}  // namespace librds
