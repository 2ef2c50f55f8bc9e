// Ctrl-C and SIGTERM as a descriptor to poll, so that a tool can finish its output.
#pragma once

#include "apps/common/descriptor.hpp"
#include "apps/common/numbers.hpp"

namespace librds::tools {

// Blocks the two signals for good, in this thread and in the threads and processes that it starts
// afterwards.
class StopSignal {
 public:
  StopSignal();

  // Readable from the first signal on.
  int fd() const { return fd_.get(); }
  // True if a signal came before the time was up.
  bool wait_for(Duration time) const;

 private:
  Descriptor fd_;
};

// A timeout for poll, rounded up.
int poll_timeout(Duration time);

}  // namespace librds::tools
