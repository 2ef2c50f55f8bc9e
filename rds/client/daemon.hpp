// What rdsd and the programs that start it need. The functions that take a Client need the lane's
// lock.
#pragma once

#include "rds/attach/names.hpp"
#include "rds/client/client.hpp"

namespace librds::attach {

// Those that a process asks to host an address, in that order.
std::span<const Daemon> daemons_to_ask(const Settings& settings);

// Takes the address over from any process that hosts it. EADDRINUSE if that one will not yield.
Status host_address(Client& client, const Address& address);
// From now on hosts any address that a client asks for, and a service takes back those that a
// daemon has hosted before. EADDRINUSE if such a daemon runs already.
Status offer_hosting(Client& client, Daemon kind);
// Whether there are attached sockets, closed ones that still linger, or leases.
bool is_in_use(Client& client);
// For a daemon that has no stderr. A lease that is not being read misses lines.
void send_log_to_leases(Client& client);

// Opens a lease: a connection that keeps the daemon in use while any process holds it. The daemon
// has answered on it. It is closed on exec, and in a forked child unless it is released.
Result<UniqueFd> lease_daemon(const Settings& settings, Daemon kind);
// Writes the lines that have come on a lease to stderr, up to `level`. False if the daemon has
// gone.
bool copy_log(const UniqueFd& lease, LogLevel level);

}  // namespace librds::attach
