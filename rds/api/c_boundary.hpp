// Turns results into the C convention: -1, errno, and words for rds_last_error.
#pragma once

#include <exception>
#include <new>

#include "rds/base/allocation.hpp"
#include "rds/base/status.hpp"
#include "rds/client/binding.hpp"
#include "rds/io/cancellation.hpp"
#include "rds/lane/lane_lock.hpp"

namespace librds {

// Returns -1.
int report_failure(const Status& failure);

template <typename Value>
Value to_c(const Result<Value>& result) {
  return result.ok() ? *result : report_failure(result.status());
}

inline int to_c(const Status& status) { return status.ok() ? 0 : report_failure(status); }

// If so, the caller is a signal handler or the log callback.
inline bool is_inside_call() {
  return LaneLock::is_held_here() || Binding::is_locked_here.load(std::memory_order_relaxed);
}

// Runs `body(Cancellable)`, which returns a Status or a Result. Only a thread's cancellation passes
// through.
template <typename Body>
auto run_for_c(Body body) -> decltype(to_c(body(Cancellable::kNo))) {
  if (is_inside_call()) {
    return report_failure(
        {EDEADLK, "a signal handler or the log callback has interrupted another librds call"});
  }
  const Uncancellable uncancellable;
  try {
    return to_c(body(uncancellable.before()));
  } catch (const std::bad_alloc&) {
    return report_failure(no_memory());
  } catch (const std::exception&) {
    return report_failure({EIO, "librds met an internal error"});
  }
}

template <typename Body>
auto c_call(Body body) {
  return run_for_c([&](Cancellable) { return body(); });
}

// For a call that is a cancellation point.
template <typename Body>
auto cancellable_c_call(Body body) {
  ::pthread_testcancel();
  return run_for_c(body);
}

}  // namespace librds
