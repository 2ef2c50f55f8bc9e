// Running out of memory as one more way in which a step can fail.
#pragma once

#include <new>

#include "rds/base/status.hpp"

namespace librds::rdma {

inline const Status kNoMemory{ENOMEM, "the process has run out of memory"};

// Returns the Status or Result of `step`, or kNoMemory if an allocation in it failed.
auto or_no_memory(auto step) -> decltype(step()) {
  try {
    return step();
  } catch (const std::bad_alloc&) {
    return kNoMemory;
  }
}

}  // namespace librds::rdma
