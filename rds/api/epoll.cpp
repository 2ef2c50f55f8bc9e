// rds_epoll_wait. The descriptors show the sockets' states by themselves, so this only adds the
// driving of the lane while it waits.
#include <sys/syscall.h>

#include "rds/api/descriptor_wait.hpp"

namespace librds {

Result<int> wait_for_epoll(int epoll, epoll_event* events, int count, const WaitLimits& limits) {
  DescriptorWait wait;
  const Result<Library*> library = Library::get();
  if (!library.ok()) return library.status();
  const auto take_events = [&]() -> Result<int> {
    // This is a raw system call, because a preloaded wrapper may have replaced epoll_wait.
    const long ready = ::syscall(SYS_epoll_pwait, epoll, events, count, 0, nullptr, 0);
    if (ready < 0) return system_failure("epoll_wait failed");
    return static_cast<int>(ready);
  };
  // An epoll set is readable while it has events, and looking at that consumes none.
  std::array<pollfd, 2> sleep_set{{{epoll, POLLIN, 0}, {-1, 0, 0}}};
  return wait.run((*library)->lane(), limits, take_events, [&] { return std::span(sleep_set); });
}

}  // namespace librds
