// Ctrl-C and SIGTERM as a descriptor to poll, so that a tool can finish its output.
#pragma once

#include <string_view>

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

// Binding or closing an attached socket waits for as long as its host is stopped, and nobody looks
// at a StopSignal meanwhile. This ends the process with status 1 if it is still there a few seconds
// after a signal, not counting `time_to_finish`. It blocks the signals as a StopSignal does.
void exit_if_stuck_after_signal(std::string_view tool, Duration time_to_finish = {});

// A timeout for poll, rounded up.
int poll_timeout(Duration time);

}  // namespace librds::tools
