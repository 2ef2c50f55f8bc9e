// A program that is built with ThreadSanitizer cannot see the atomics of a librds that is not. It
// would report races in the library's system calls and copies, so it is told of each hand-over.
#pragma once

// NOLINTBEGIN(*-reserved-identifier, *-identifier-naming): these are the sanitizer's own names.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __tsan_acquire(void* address);
[[gnu::weak, gnu::visibility("default")]] void __tsan_release(void* address);
}
// NOLINTEND(*-reserved-identifier, *-identifier-naming)

namespace librds {

inline void note_acquired(void* address) {
  if (__tsan_acquire != nullptr) [[unlikely]]
    __tsan_acquire(address);
}

inline void note_releasing(void* address) {
  if (__tsan_release != nullptr) [[unlikely]]
    __tsan_release(address);
}

}  // namespace librds
