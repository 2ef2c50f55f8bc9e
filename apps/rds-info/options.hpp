// rds-info's command line.
#pragma once

#include <optional>

#include "apps/common/command_line.hpp"

namespace librds::tools::info {

// The sections, in the order that they are printed.
struct Selection {
  bool rdma = false;
  bool tcp = false;
  bool counters = false;
  bool sockets = false;
  bool connections = false;
  bool paths = false;
  bool receive_queue = false;
  bool send_queue = false;
  bool retransmit_queue = false;
  bool nodes = false;
  bool ports = false;

  static Selection all() {
    return {true, true, true, true, true, true, true, true, true, true, true};
  }
  friend bool operator==(const Selection&, const Selection&) = default;
};

struct Options {
  Selection selection;
  bool check = false;
  bool all = false;
  bool verbose = false;
  bool brief = false;
  bool json = false;
  bool prometheus = false;
  Duration watch{};  // 0 prints once.
};

// Returns nothing after --help or --version.
std::optional<Options> parse_options(Arguments arguments);

}  // namespace librds::tools::info
