// rds-stress's command line.
#pragma once

#include <optional>
#include <string>

#include "apps/common/command_line.hpp"
#include "apps/rds-stress/parameters.hpp"

namespace librds::tools::stress {

enum class Role : std::uint8_t { kPassive, kActive, kBoth };

struct Options {
  Role role = Role::kPassive;
  std::optional<Endpoint> local;
  // On the passive side, the control connection fills these in.
  Parameters parameters;

  // The fields below are not sent to the other side.
  std::string peer_version = "2.0.7";  // What the configure script of every 2.3 release says
  Duration start_timeout = std::chrono::seconds(10);
  Duration abort_after{};                  // 0 is never.
  std::uint32_t outlier_microseconds = 0;  // 0 reports none.
  bool json = false;
  bool report_cpu = false;
  bool show_histogram = false;
  bool cancel_sent_to = false;
  bool bursts_in_step = false;
  bool only_resets = false;
};

// Returns nothing after --help or --version.
std::optional<Options> parse_options(Arguments arguments);

// Prints a line about the run's progress: on stdout, unless that carries JSON.
void print_note(const Options& options, std::string_view line);

}  // namespace librds::tools::stress
