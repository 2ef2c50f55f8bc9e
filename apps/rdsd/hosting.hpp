// rdsd as a host: the service that an operator starts, and the transient one.
#pragma once

#include <span>

#include "apps/common/descriptor.hpp"
#include "apps/common/endpoint.hpp"

namespace librds::tools::rdsd {

// Hosts the addresses, or any on demand if there are none, until SIGTERM or SIGINT.
void serve(std::span<const Endpoint> addresses);

// Hosts any address on demand until it is unused. It sends `starter` kLeaseReady, or why it cannot
// start, and counts as used until the starter hangs up.
[[noreturn]] void serve_transiently(Descriptor starter);

}  // namespace librds::tools::rdsd
