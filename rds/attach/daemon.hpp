// What rdsd and the programs that start it need. All but lease_daemon need the engine's lock.
#pragma once

#include "rds/attach/names.hpp"
#include "rds/socket/library.hpp"

namespace librds::attach {

// EADDRINUSE if another process hosts the address.
Status host_address(Library& library, const Address& address);
// From now on hosts any address that a client asks for. EADDRINUSE if such a daemon runs already.
Status offer_hosting(Library& library, Daemon kind);
// Whether there are attached sockets, closed ones that still linger, or leases.
bool is_in_use(Library& library);

// A connection that keeps the daemon in use while any process holds it. The daemon has answered
// on it. It is closed on exec, and in a forked child unless it is released.
Result<UniqueFd> lease_daemon(const Settings& settings, Daemon kind);

}  // namespace librds::attach
