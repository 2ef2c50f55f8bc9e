#include "rds/attach/names.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

#include "rds/base/unique_fd.hpp"

namespace librds::attach {
namespace {

std::string node_prefix(std::uint16_t tcp_port) { return concat("librds/", tcp_port, "/node/"); }

}  // namespace

std::uint64_t allow_digest(const Settings& settings) {
  if (settings.allow.empty()) return 0;
  std::set<std::string> prefixes;
  for (const AddressRange& range : settings.allow) {
    std::string bits;
    for (unsigned bit = 0; bit < range.prefix_bits; ++bit) {
      bits += (range.base.bytes[bit / 8] & 0x80 >> bit % 8) != 0 ? '1' : '0';
    }
    prefixes.insert(bits + ',');
  }
  // FNV-1a, because std::hash may differ between two programs.
  std::uint64_t digest = 0xcbf29ce484222325;
  for (const std::string& prefix : prefixes) {
    for (const unsigned char letter : prefix) digest = (digest ^ letter) * 0x100000001b3;
  }
  return std::max<std::uint64_t>(digest, 1);
}

std::string node_name(std::uint16_t tcp_port, const Address& address) {
  return concat(node_prefix(tcp_port), address);
}

Text heirs_name(std::uint16_t tcp_port, const Address& address) {
  return concat("librds/", tcp_port, "/heirs/", address);
}

std::string daemon_name(const Settings& settings, Daemon kind) {
  if (kind == Daemon::kService) return concat("librds/", settings.tcp_port, "/service");
  return concat("librds/", settings.tcp_port, "/transient/", ::geteuid(), "/",
                static_cast<int>(settings.transport), "/", allow_digest(settings));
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
