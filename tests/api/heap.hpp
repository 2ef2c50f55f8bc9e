// Watches operator new, through which the library makes all its allocations.
#pragma once

#include <cstdint>

namespace api_test {

// By all threads.
std::uint64_t heap_allocations();
// This thread's allocations fail once `count` more have been made; with -1 they never do.
void fail_allocations_after(int count);
bool has_allocation_failed();

}  // namespace api_test
