#include <fmt/core.h>

#include "apps/common/failure.hpp"
#include "apps/common/stop_signal.hpp"
#include "apps/rds-info/prometheus.hpp"
#include "apps/rds-info/sections.hpp"

namespace librds::tools::info {
namespace {

void print_once(const RdsSocket& socket, const Options& options) {
  const Snapshot snapshot = take_snapshot(socket, options);
  if (options.json) return fmt::print("{}", as_json(snapshot, options));
  if (options.prometheus) return fmt::print("{}", as_prometheus(snapshot, options.selection));

  const bool redraws = options.watch != Duration() && isatty(STDOUT_FILENO) != 0;
  fmt::print("{}{}", redraws ? "\033[H\033[2J" : "", as_text(snapshot, options));
  if (snapshot.nodes.empty()) {
    fmt::print(stderr,
               "rds-info: no librds host found. Only those are visible that are in this network "
               "namespace, have the same RDS_TCP_PORT, and that this user may attach to.\n");
  }
}

int run(Arguments arguments) {
  const std::optional<Options> options = parse_options(arguments);
  if (!options) return 0;
  // It is never bound, so asking creates no node.
  const RdsSocket socket;
  print_once(socket, *options);
  if (options->watch == Duration()) return 0;
  const StopSignal stop;
  while (!stop.wait_for(options->watch)) print_once(socket, *options);
  return 0;
}

}  // namespace
}  // namespace librds::tools::info

int main(int argc, char** argv) {
  using namespace librds::tools;
  return run_tool("rds-info", [&] { return info::run(arguments_of(argc, argv)); });
}
