// A failed allocation as a value, for code that has to go on after it.
#pragma once

#include <new>

#include "rds/base/allocation.hpp"
#include "rds/base/status.hpp"

namespace librds {

inline Status no_memory() { return {ENOMEM, "the process is out of memory"}; }

// Runs `body`, which returns a Status or a Result, and gives ENOMEM if an allocation fails in it.
template <typename Body>
auto or_no_memory(Body body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return no_memory();
  }
}

}  // namespace librds
