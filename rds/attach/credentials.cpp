#include "rds/attach/credentials.hpp"

#include <grp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

namespace librds::attach {
namespace {

constexpr std::size_t kLargestGroupEntry = 1 << 20;

std::optional<gid_t> look_up_group(const std::string& name) {
  gid_t number = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
  if (error == std::errc{} && end == name.data() + name.size()) return number;

  group entry{};
  group* found = nullptr;
  std::vector<char> text(1024);
  while (::getgrnam_r(name.c_str(), &entry, text.data(), text.size(), &found) == ERANGE &&
         text.size() < kLargestGroupEntry) {
    text.resize(2 * text.size());
  }
  return found != nullptr ? std::optional(found->gr_gid) : std::nullopt;
}

}  // namespace

Credentials Credentials::of_peer(int socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) return {};
  // Without room the call only reports the size.
  length = 0;
  ::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &length);
  std::vector<gid_t> groups(length / sizeof(gid_t));
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &length) != 0) groups.clear();
  groups.push_back(peer.gid);
  return {peer.pid, peer.uid, std::move(groups)};
}

bool Credentials::is_trusted(std::optional<gid_t> group) const {
  return uid == ::geteuid() || (group && std::ranges::find(groups, *group) != groups.end());
}

Result<std::optional<gid_t>> find_group(const std::string& name) {
  if (name.empty()) return std::optional<gid_t>();
  if (const std::optional<gid_t> group = look_up_group(name)) return group;
  return Status(EINVAL,
                concat("RDS_ATTACH_GROUP='", name, "' is not valid: there is no such group"));
}

}  // namespace librds::attach
