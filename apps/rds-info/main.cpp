#include <fmt/core.h>

#include "apps/common/failure.hpp"
#include "apps/common/stop_signal.hpp"
#include "apps/rds-info/check_report.hpp"
#include "apps/rds-info/examine.hpp"
#include "apps/rds-info/prometheus.hpp"
#include "apps/rds-info/sections.hpp"

namespace librds::tools::info {
namespace {

void print(const Snapshot& snapshot, const Options& options) {
  if (options.json) return fmt::print("{}", as_json(snapshot, options));
  if (options.prometheus) return fmt::print("{}", as_prometheus(snapshot, options.selection));

  const bool redraws = options.watch != Duration() && isatty(STDOUT_FILENO) != 0;
  fmt::print("{}{}", redraws ? "\033[H\033[2J" : "", as_text(snapshot, options));
  if (snapshot.nodes.empty() && snapshot.silent_nodes.empty()) {
    fmt::print(stderr,
               "rds-info: no librds host found. Only those are visible that are in this network "
               "namespace, have the same RDS_TCP_PORT, and that this user may attach to.\n");
  }
}

// Returns false if a host is missing from the output.
bool print_once(const RdsSocket& socket, const Options& options) {
  const Snapshot snapshot = take_snapshot(socket, options);
  print(snapshot, options);
  for (const rds_info_node& node : snapshot.silent_nodes) {
    fmt::print(
        stderr, "rds-info: {} hosts {} but does not answer, and is left out; it may be stopped\n",
        node.pid != 0 ? fmt::format("process {}", node.pid) : "a process in another PID namespace",
        address_text(node.address, node.scope));
  }
  return snapshot.silent_nodes.empty();
}

int check(const Options& options) {
  const Machine machine = examine_machine();
  const Readiness readiness = judge(machine);
  fmt::print("{}", options.json ? check_as_json(readiness, machine) : check_as_text(readiness));
  return readiness.is_ready() ? 0 : 1;
}

int run(Arguments arguments) {
  const std::optional<Options> options = parse_options(arguments);
  if (!options) return 0;
  if (options->check) return check(*options);
  // This socket is never bound, so rds-info hosts no address.
  const RdsSocket socket;
  const bool is_complete = print_once(socket, *options);
  if (options->watch == Duration()) return is_complete ? 0 : 1;
  const StopSignal stop;
  exit_if_stuck_after_signal("rds-info");
  while (!stop.wait_for(options->watch)) print_once(socket, *options);
  return 0;
}

}  // namespace
}  // namespace librds::tools::info

int main(int argc, char** argv) {
  using namespace librds::tools;
  return run_tool("rds-info", [&] { return info::run(arguments_of(argc, argv)); });
}
