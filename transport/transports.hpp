// The transports that reach other hosts, as the lane creates them. Each is defined in its own
// folder under transport/.
#pragma once

#include <memory>
#include <string>

#include "rds/core/context.hpp"
#include "rds/io/reactor.hpp"

namespace librds {

struct TcpParts {
  std::unique_ptr<Transport> transport;
  std::string io;         // "io_uring" or "epoll"
  std::string io_reason;  // Why not io_uring, or empty.
};

// Fails if RDS_IO=uring cannot be met.
Result<TcpParts> make_tcp_transport(Context& context, Reactor& reactor);

// Touches no device before the first `listen`.
std::unique_ptr<Transport> make_rdma_transport(Context& context, Reactor& reactor);

}  // namespace librds
