// The abstract Unix names under which processes find each other. Each holds the TCP port setting,
// so that nodes on different ports never meet.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rds/base/address.hpp"
#include "rds/base/settings.hpp"

namespace librds::attach {

enum class Daemon : std::uint8_t {
  kService,    // Started by an operator. Any process that binds an address without a host asks it.
  kTransient,  // Started by a tool, for one user. Only a process with RDS_HOST=never asks it.
};

// A node's TCP port setting and address. A socket from another process can have another setting
// than this process has.
using NodeKey = std::pair<std::uint16_t, Address>;

std::string node_name(std::uint16_t tcp_port, const Address& address);
// Every name but a daemon's ends with the address that it concerns.
std::optional<Address> address_in_name(std::string_view name);
// This name is taken while any process holds the deeds of the address (see deeds.hpp).
Text heirs_name(std::uint16_t tcp_port, const Address& address);
std::string daemon_name(const Settings& settings, Daemon kind);
// The names of all the nodes in this network namespace with that port setting.
std::vector<std::string> list_node_names(std::uint16_t tcp_port);

// What the name of a bound socket's hidden end says.
struct SocketName {
  std::uint16_t tcp_port = 0;
  Endpoint local;

  static std::optional<SocketName> parse(const std::string& text);
  // The inode makes the name unique.
  Text to_string(std::uint64_t inode) const;
};

}  // namespace librds::attach
