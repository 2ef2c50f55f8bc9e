// rds-ping's command line.
#pragma once

#include <cstdint>
#include <optional>

#include "apps/common/command_line.hpp"
#include "apps/common/endpoint.hpp"

namespace librds::tools::ping {

struct Options {
  Endpoint source;
  Endpoint destination;
  std::uint64_t count = 0;  // 0 is endless.
  Duration interval = std::chrono::seconds(1);
  Duration timeout = std::chrono::seconds(3);
  std::uint32_t sockets = 8;
  std::uint8_t tos = 0;
  bool quiet = false;
  bool json = false;
};

// Returns nothing after --help or --version.
std::optional<Options> parse_options(Arguments arguments);

}  // namespace librds::tools::ping
