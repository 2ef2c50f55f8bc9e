// How a socket finds its node: in this process, or in the one that hosts the address.
#pragma once

#include "rds/client/open_socket.hpp"

namespace librds::attach {

// Hosts the address, or attaches to its host, as RDS_HOST allows. The caller holds the lane's lock,
// which this may release for a while.
Status bind_anywhere(OpenSocket& socket, const BindRequest& request);

}  // namespace librds::attach
