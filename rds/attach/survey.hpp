// The information options of the other hosting processes in this network namespace.
#pragma once

#include <sys/types.h>

#include <vector>

#include "rds/base/address.hpp"

namespace librds {
class Library;
}

namespace librds::attach {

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

// Holds the engine's lock when it begins and ends, but not while it asks.
OtherHosts ask_other_hosts(Library& library, int option);

}  // namespace librds::attach
