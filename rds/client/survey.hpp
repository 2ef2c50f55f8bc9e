// The information options of the other hosting processes in this network namespace.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "rds/base/address.hpp"
#include "rds/base/unique_fd.hpp"

namespace librds {
class Client;
}

namespace librds::attach {

// A request for information that another host has left unanswered. The connection becomes readable
// when that process runs again, or ends.
struct OpenQuestion {
  pid_t pid = 0;
  UniqueFd connection;
};
using SilentHosts = std::map<std::string, std::shared_ptr<const OpenQuestion>>;  // By node name.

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

// The caller holds the lane's lock, which this releases while it asks.
OtherHosts ask_other_hosts(Client& client, int option);

}  // namespace librds::attach
