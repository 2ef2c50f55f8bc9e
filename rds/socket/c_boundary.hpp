// Turns results into the C convention: -1, errno, and words for rds_last_error.
#pragma once

#include <exception>
#include <new>

#include "rds/base/status.hpp"

namespace librds {

// Returns -1.
int report_failure(const Status& failure);

template <typename Value>
Value to_c(const Result<Value>& result) {
  return result.ok() ? *result : report_failure(result.status());
}

inline int to_c(const Status& status) { return status.ok() ? 0 : report_failure(status); }

// Runs `body`, which returns a Status or a Result. Only a thread's cancellation passes through.
template <typename Body>
auto c_call(Body body) -> decltype(to_c(body())) {
  try {
    return to_c(body());
  } catch (const std::bad_alloc&) {
    return report_failure({ENOMEM, "the process is out of memory"});
  } catch (const std::exception&) {
    return report_failure({EIO, "librds met an internal error"});
  }
}

}  // namespace librds
