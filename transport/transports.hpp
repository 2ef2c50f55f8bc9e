// The transports that reach other machines, as the lane creates them. Each is defined in its own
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

// Refuses RDS_TLS_* settings that are blank, do not fit together, or cannot be met by this build.
Status check_tls_settings(const Settings& settings,
                          Environment environment = process_environment());
// Refuses the files that they name, if those are bad. It loads OpenSSL and reads the files only if
// the process needs them.
Status check_tls_files(const Settings& settings);

// If the program uses OpenSSL too, OpenSSL may clean up at exit before the last messages have gone.
// Links that are up go on after that, but no new one can be made. So `handler` is called just
// before, without the lock, to wait for the messages that are queued.
void call_before_tls_ends(void (*handler)());

// Fails if RDS_IO=uring or the TLS settings cannot be met.
Result<TcpParts> make_tcp_transport(Context& context, Reactor& reactor);

// Touches no device before the first `listen`.
std::unique_ptr<Transport> make_rdma_transport(Context& context, Reactor& reactor);

}  // namespace librds
