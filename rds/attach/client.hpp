// How a socket finds its node: in this process, or in the one that hosts the address.
// Each call holds the engine's lock, and may release it for a while.
#pragma once

#include <vector>

#include "rds/socket/open_socket.hpp"

namespace librds::attach {

// Hosts the address, or attaches to its host, as RDS_HOST allows.
Result<std::unique_ptr<Binding>> bind_anywhere(OpenSocket& socket, const BindRequest& request);

// Attaches to a bound socket that came from another process. `inherited` are its options there, if
// they are known. ENOTSOCK if the descriptor is no such socket.
Result<OpenSocket*> adopt(Library& library, int fd, std::uint64_t inode,
                          const SocketOptions* inherited);

struct HostRecords {
  pid_t pid = 0;
  std::vector<std::byte> records;
};

// An address whose host does not answer, as when it is stopped.
struct SilentNode {
  pid_t pid = 0;
  Address address;
};

struct OtherHosts {
  std::vector<HostRecords> answers;
  std::vector<SilentNode> silent;
};

// Asks every other hosting process for an information option.
OtherHosts ask_other_hosts(Library& library, int option);

}  // namespace librds::attach
