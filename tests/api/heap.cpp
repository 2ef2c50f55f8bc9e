#include "tests/api/heap.hpp"

#include <atomic>
#include <cstdlib>
#include <new>

namespace api_test {
namespace {

std::atomic<std::uint64_t> allocations;
thread_local int allocations_left = -1;
thread_local bool allocation_failed = false;

void* allocate(std::size_t size) {
  if (allocations_left == 0) {
    allocation_failed = true;
    return nullptr;
  }
  if (allocations_left > 0) --allocations_left;
  allocations.fetch_add(1, std::memory_order_relaxed);
  return std::malloc(size == 0 ? 1 : size);
}

}  // namespace

std::uint64_t heap_allocations() { return allocations; }

void fail_allocations_after(int count) {
  allocations_left = count;
  if (count >= 0) allocation_failed = false;
}

bool has_allocation_failed() { return allocation_failed; }

}  // namespace api_test

// The library has to see these in place of the C++ runtime's.
#pragma GCC visibility push(default)

void* operator new(std::size_t size) {
  void* block = api_test::allocate(size);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return api_test::allocate(size);
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }

#pragma GCC visibility pop
