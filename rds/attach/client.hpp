// How a socket finds its node: in this process, or in the one that hosts the address.
// Each call holds the engine's lock, and may release it for a while.
#pragma once

#include "rds/socket/open_socket.hpp"

namespace librds::attach {

// Hosts the address, or attaches to its host, as RDS_HOST allows.
Status bind_anywhere(OpenSocket& socket, const BindRequest& request);

// Attaches to a bound socket that came from another process. `inherited` are its options there, if
// they are known. ENOTSOCK if the descriptor is no such socket.
Result<OpenSocket*> adopt(Library& library, int fd, std::uint64_t inode,
                          const OpenSocket* inherited);

}  // namespace librds::attach
