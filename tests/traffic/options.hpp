// The command line of the traffic program.
#pragma once

#include <cstdint>
#include <string>

namespace traffic {

struct Options {
  std::string local;
  std::string peer;
  std::uint64_t port = 4000;
  std::uint64_t sockets = 4;
  std::uint64_t count = 2000;
  std::uint64_t seconds = 0;
  std::string until;
  std::string started;
  std::uint64_t max_size = 1 << 20;
  std::uint64_t window = 256;
  std::uint64_t tos = 0;
  std::string transport;
  std::uint64_t pings = 0;
  std::uint64_t drops = 0;
  std::uint64_t timeout = 60;
  std::uint64_t max_stall = 0;
  bool own_paths = false;
  bool second = false;
  bool ping_only = false;
  bool slow_reader = false;
  bool allow_loss = false;
  bool both_ends = false;
  bool info = false;
};

// Exits with a message if the command line is bad.
Options parse_options(int count, char** words);

}  // namespace traffic
