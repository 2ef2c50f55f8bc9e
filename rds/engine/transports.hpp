// The transports that reach other hosts, as the engine creates them. Each is defined in its own
// folder under transport/.
#pragma once

#include <memory>
#include <string>

#include "rds/core/context.hpp"
#include "rds/engine/reactor.hpp"

namespace librds {

// How the background thread sleeps. It is used by that thread alone, without the engine's lock.
class Sleeper : Pinned {
 public:
  virtual ~Sleeper() = default;
  // Leaves nothing armed when it returns.
  virtual void sleep_until_readable(int fd) = 0;
};

struct TcpParts {
  std::unique_ptr<Transport> transport;
  std::unique_ptr<Sleeper> sleeper;  // Null without io_uring.
  std::string io;                    // "io_uring" or "epoll"
  std::string io_reason;             // Why not io_uring, or empty.
};

// Fails if RDS_IO=uring cannot be met.
Result<TcpParts> make_tcp_transport(Context& context, Reactor& reactor);

// Touches no device before the first `listen`.
std::unique_ptr<Transport> make_rdma_transport(Context& context, Reactor& reactor);

}  // namespace librds
