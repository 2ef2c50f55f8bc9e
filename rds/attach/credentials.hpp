// Who is at the other end of a Unix socket, as the kernel vouches.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "rds/base/status.hpp"

namespace librds::attach {

struct Credentials {
  pid_t pid = 0;  // 0 if it is in another PID namespace.
  uid_t uid = static_cast<uid_t>(-1);
  std::vector<gid_t> groups;

  static Credentials of_peer(int socket);

  bool is_root() const { return uid == 0; }
  // Whether the peer is this process's own user, or a member of the group if there is one.
  bool is_trusted(std::optional<gid_t> group) const;
};

// The group that a value of RDS_ATTACH_GROUP names: nothing if it is empty, and EINVAL if there is
// no such group. The name service may take long or use sockets itself, so hold no lock.
Result<std::optional<gid_t>> find_group(const std::string& name);

}  // namespace librds::attach
