// Running out of memory as a value, for code that has to go on from a known state.
#pragma once

#include <cerrno>
#include <new>

#include "rds/base/status.hpp"

namespace librds {

// Runs `step`, and returns false if an allocation in it failed.
[[nodiscard]] bool try_allocating(auto step) {
  try {
    step();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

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
