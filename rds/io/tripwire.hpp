// Tells a sleeping thread that the program has closed the library's descriptors in bulk.
//
// Closing a descriptor wakes nobody who waits for it. But closing a pipe's writing end wakes those
// who wait for its reading end, which their wait keeps alive.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "rds/base/status.hpp"
#include "rds/base/unique_fd.hpp"

namespace librds {

class Tripwire {
 public:
  // Call this before other descriptors are opened, so that a loop of closes gets here first.
  Status open() {
    const StandardNumbersReserved reserved;
    std::array<int, 2> ends{-1, -1};
    const bool created = ::pipe2(ends.data(), O_CLOEXEC) == 0;
    writing_end_ = UniqueFd(ends[1]);
    reading_end_ = UniqueFd(ends[0]);
    return created && writing_end_ && reading_end_ ? Status()
                                                   : system_failure("cannot create a pipe");
  }

  // It reports no event to poll(2) until the pipe has been closed.
  int descriptor() const { return reading_end_.get(); }

 private:
  UniqueFd writing_end_;
  UniqueFd reading_end_;
};

}  // namespace librds
