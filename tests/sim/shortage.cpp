#include "tests/sim/shortage.hpp"

#include <cstdlib>
#include <new>

namespace librds::sim {

bool Shortage::fails_now() {
  if (current_ == nullptr || !test::runs_library_code) return false;
  Shortage& shortage = *current_;
  const bool is_worse = shortage.now_ < shortage.until_;
  const bool fails = shortage.dice_.chance(is_worse ? shortage.percent_ : shortage.usual_percent_);
  shortage.failures_ += fails ? 1 : 0;
  return fails;
}

}  // namespace librds::sim

// Every form is replaced, because a sanitizer's runtime does not build one on another. None is
// inlined, or GCC would take the pairing of new with free for a mistake.
[[gnu::noinline]] void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return librds::sim::Shortage::fails_now() ? nullptr : std::malloc(size);
}
[[gnu::noinline]] void* operator new(std::size_t size) {
  void* memory = operator new(size, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new[](std::size_t size, const std::nothrow_t& tag) noexcept {
  return operator new(size, tag);
}
void* operator new[](std::size_t size) { return operator new(size); }

[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { operator delete(memory); }
void operator delete[](void* memory) noexcept { operator delete(memory); }
void operator delete[](void* memory, std::size_t /*size*/) noexcept { operator delete(memory); }
