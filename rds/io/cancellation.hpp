// pthread_cancel. Unwinding from the middle of a round would leave the core half changed, so a
// call can be cancelled only before it begins and while it sleeps.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include "rds/base/types.hpp"

namespace librds {

enum class Cancellable : bool { kNo, kYes };

// Puts off this thread's cancellation for as long as it lives.
class Uncancellable : Pinned {
 public:
  Uncancellable() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state_before_); }
  ~Uncancellable() { ::pthread_setcancelstate(state_before_, nullptr); }

  // What the application had chosen for this thread.
  Cancellable before() const { return Cancellable{state_before_ == PTHREAD_CANCEL_ENABLE}; }

 private:
  int state_before_ = PTHREAD_CANCEL_ENABLE;
};

// syscall(), as a cancellation point in the way that libc makes its own. A cancellation can unwind
// this frame at any instruction, so it has to be a frame of its own and without clean-ups.
template <typename... Arguments>
__attribute__((noinline, no_sanitize("address", "thread"))) long sleep_in_system_call(
    Cancellable cancellable, long number, Arguments... arguments) {
  if (cancellable == Cancellable::kNo) return ::syscall(number, arguments...);
  int type = PTHREAD_CANCEL_DEFERRED;
  ::pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, nullptr);
  ::pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
  const long result = ::syscall(number, arguments...);
  ::pthread_setcanceltype(type, nullptr);
  ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
  return result;
}

}  // namespace librds
