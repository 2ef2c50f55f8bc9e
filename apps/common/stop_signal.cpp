#include "apps/common/stop_signal.hpp"

#include <poll.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <climits>
#include <csignal>

#include "apps/common/failure.hpp"

namespace librds::tools {

StopSignal::StopSignal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  fd_ = Descriptor(signalfd(-1, &signals, SFD_CLOEXEC));
  if (!fd_) fail_system_call("cannot watch for signals");
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

bool StopSignal::wait_for(Duration time) const {
  pollfd watched{.fd = fd(), .events = POLLIN};
  return poll(&watched, 1, poll_timeout(time)) > 0;
}

int poll_timeout(Duration time) {
  return static_cast<int>(std::clamp<std::int64_t>(
      std::chrono::ceil<std::chrono::milliseconds>(time).count(), 0, INT_MAX));
}

}  // namespace librds::tools
