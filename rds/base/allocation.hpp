// Running out of memory as a value, for code that has to go on from a known state.
#pragma once

#include <new>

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

}  // namespace librds
