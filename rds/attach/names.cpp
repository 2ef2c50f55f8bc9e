#include "rds/attach/names.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "rds/base/terms.hpp"
#include "rds/base/unique_fd.hpp"

namespace librds::attach {
namespace {

std::string node_prefix(std::uint16_t tcp_port) { return concat("librds/", tcp_port, "/node/"); }

}  // namespace

std::string node_name(std::uint16_t tcp_port, const Address& address) {
  return concat(node_prefix(tcp_port), address);
}

Text heirs_name(std::uint16_t tcp_port, const Address& address) {
  return concat("librds/", tcp_port, "/heirs/", address);
}

std::string daemon_name(const Settings& settings, Daemon kind) {
  if (kind == Daemon::kService) return concat("librds/", settings.tcp_port, "/service");
  const Terms terms = Terms::of(settings);
  return concat("librds/", settings.tcp_port, "/transient/", ::geteuid(), "/",
                static_cast<int>(settings.transport), "/", terms.allow_digest,
                terms.uses_tls != 0 ? concat("/tls/", terms.exempt_digest) : Text());
}

std::vector<std::string> list_node_names(std::uint16_t tcp_port) {
  const std::string marker = concat(" @", node_prefix(tcp_port));
  std::vector<std::string> names;
  const StandardNumbersReserved reserved;
  std::ifstream sockets("/proc/thread-self/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const std::size_t at = line.find(marker);
    if (at != std::string::npos) names.push_back(line.substr(at + 2));
  }
  // Accepted connections are listed under their listener's name.
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

std::optional<Address> address_in_name(std::string_view name) {
  return Address::parse(name.substr(name.rfind('/') + 1));
}

std::optional<SocketName> SocketName::parse(const std::string& text) {
  std::string words = text;
  std::ranges::replace(words, '/', ' ');
  std::istringstream fields(words);
  std::string product;
  std::string kind;
  std::string address;
  std::uint64_t inode = 0;
  SocketName name;
  fields >> product >> name.tcp_port >> kind >> inode >> name.local.port >> address;
  const std::optional<Address> parsed = Address::parse(address);
  if (!fields || product != "librds" || kind != "socket" || !parsed) return std::nullopt;
  name.local.address = *parsed;
  return name;
}

Text SocketName::to_string(std::uint64_t inode) const {
  return concat("librds/", tcp_port, "/socket/", inode, "/", local.port, "/", local.address);
}

}  // namespace librds::attach
