#include "apps/common/stop_signal.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <thread>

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

void exit_if_stuck_after_signal(std::string_view tool, Duration time_to_finish) {
  // This is longer than the library waits for another host to answer an RDS_INFO_* request.
  constexpr std::chrono::seconds kGrace{4};
  const Duration patience = time_to_finish + kGrace;
  std::string last_words = fmt::format(
      "{}: still stuck {} s after the signal; a hosting process may be stopped, see 'rds-info "
      "-H'\n",
      tool, in_seconds(patience));
  // The thread is never joined, because closing sockets and exiting can get stuck too.
  std::thread([stop = StopSignal(), patience, last_words = std::move(last_words)] {
    while (!stop.wait_for(std::chrono::hours(24))) {
    }
    std::this_thread::sleep_for(patience);
    // This avoids stdio, whose lock the stuck thread may hold.
    if (pollfd output{STDERR_FILENO, POLLOUT}; poll(&output, 1, 0) > 0) {
      [[maybe_unused]] const ssize_t size = write(output.fd, last_words.data(), last_words.size());
    }
    std::_Exit(1);
  }).detach();
}

int poll_timeout(Duration time) {
  return static_cast<int>(std::clamp<std::int64_t>(
      std::chrono::ceil<std::chrono::milliseconds>(time).count(), 0, INT_MAX));
}

}  // namespace librds::tools
