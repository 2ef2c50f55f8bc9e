// The options that change how a program waits for a socket.
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "rds/api/calls.hpp"

namespace librds {
namespace {

void wake_receivers(OpenSocket& socket) {
  ++socket.wakes;
  socket.has_kept_wake = socket.blocked_receivers == 0;
  socket.notify(ChangeSignal::Sleepers::kAll);
}

Status set_linger_ms(Call& call, int milliseconds) {
  if (milliseconds < 0) return {EINVAL, "RDS_LINGER cannot be negative"};
  PortOptions options = call.options().port;
  options.linger_ms = milliseconds;
  return call.configure(options);
}

// Opens an epoll set of the socket and the lane, for RDS_LOOP_DESCRIPTOR. It does not keep the
// socket open.
Result<int> open_loop_descriptor(Call& call) {
  UniqueFd set = open_descriptor([] { return ::epoll_create1(EPOLL_CLOEXEC); });
  if (!set) return system_failure("cannot create the loop's descriptor");
  for (const int fd : {call.fd(), call.lane().reactor().descriptor()}) {
    epoll_event readable{EPOLLIN, {}};
    // This is a raw system call, because rds-run's wrapper of epoll_ctl would want the lock.
    if (::syscall(SYS_epoll_ctl, set.get(), EPOLL_CTL_ADD, fd, &readable) != 0) {
      return system_failure("cannot fill the loop's descriptor");
    }
  }
  call.socket().has_loop_descriptor = true;
  return set.give_to_program(true);
}

}  // namespace

bool is_waiting_option(int name) { return name >= RDS_EXACT_POLLOUT && name <= RDS_LINGER; }

Status set_waiting_option(Call& call, int name, int value) {
  OpenSocket& socket = call.socket();
  DescriptorState& state = *socket.descriptor().state();
  switch (name) {
    case RDS_WAKE_RECEIVERS: wake_receivers(socket); return {};
    case RDS_EXACT_POLLOUT:
      state.has_exact_pollout = value != 0 ? 1 : 0;
      state.withholds_pollout = 0;
      socket.refusals = {};
      return {};
    case RDS_EVERY_EDGE:
      // Another process may be adding a byte just now, which only this option's code would take.
      if (value == 0 && state.gives_every_edge != 0) {
        return {EINVAL, "RDS_EVERY_EDGE cannot be turned off again"};
      }
      // A new setting ends the socket's rings, whose senders give no edges.
      if (value != 0 && state.gives_every_edge.exchange(1) == 0) {
        return call.configure(call.options().port);
      }
      return {};
    case RDS_LINGER: return set_linger_ms(call, value);
    default: return {ENOPROTOOPT, "RDS_LOOP_DESCRIPTOR can only be read"};
  }
}

Result<int> get_waiting_option(Call& call, int name) {
  const DescriptorState& state = *call.socket().descriptor().state();
  switch (name) {
    case RDS_LOOP_DESCRIPTOR: return open_loop_descriptor(call);
    case RDS_EXACT_POLLOUT: return state.has_exact_pollout != 0 ? 1 : 0;
    case RDS_EVERY_EDGE: return state.gives_every_edge != 0 ? 1 : 0;
    case RDS_LINGER:
      return static_cast<int>(std::min<std::uint32_t>(call.options().port.linger_ms, INT_MAX));
    default: return Status(ENOPROTOOPT, "RDS_WAKE_RECEIVERS can only be set");
  }
}

}  // namespace librds
