// Who is at the other end of a Unix socket, as the kernel vouches.
#pragma once

#include <sys/types.h>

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
  // This process's own user, or a member of the group, which is a name, a number or empty.
  bool is_trusted(const std::string& group) const;
};

// EINVAL if RDS_ATTACH_GROUP names no group.
Status check_group(const std::string& group);

}  // namespace librds::attach
