// Standing in for a function of libc.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cerrno>

namespace librds::preload {

inline int fail_with(int code) {
  errno = code;
  return -1;
}

// The function that the program would have called without this library.
template <typename Function>
class Original {
 public:
  explicit constexpr Original(const char* name) : name_(name) {}

  // Null if this libc is too old to have it.
  Function* find() {
    Function* function = function_.load(std::memory_order_relaxed);
    if (function == nullptr) {
      function = reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name_));
      function_.store(function, std::memory_order_relaxed);
    }
    return function;
  }

  auto operator()(auto... arguments) { return find()(arguments...); }

 private:
  const char* name_;
  std::atomic<Function*> function_ = nullptr;
};

}  // namespace librds::preload

// Begins the definition of the exported function `name`, in which `libc_<name>` is the original.
//
// The assembler name keeps it apart from libc's declaration, whose attributes and inline fortified
// forms differ between releases. The original is looked up at load time, because dlsym is not safe
// in a signal handler; and on demand, for a library whose constructor runs before ours.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of a declaration.
#define RDS_WRAP(result, name, parameters)                                     \
  static constinit Original<result parameters> libc_##name(#name);             \
  [[maybe_unused]] static const bool found_##name = libc_##name.find();        \
  [[gnu::visibility("default")]] result wrap_##name parameters __asm__(#name); \
  result wrap_##name parameters
// NOLINTEND(bugprone-macro-parentheses)
