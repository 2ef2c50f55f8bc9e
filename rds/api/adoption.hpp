// How a process takes up a bound socket that it has inherited, or has been passed.
#pragma once

#include "rds/client/client.hpp"

namespace librds::attach {

// `inherited` is the socket as the parent had it, if that is known. ENOTSOCK if the descriptor is
// no such socket. The caller holds the lane's lock, which this may release for a while.
Result<OpenSocket*> adopt(Client& client, int fd, std::uint64_t inode, const OpenSocket* inherited);

}  // namespace librds::attach
