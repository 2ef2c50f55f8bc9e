#include "apps/rds-info/options.hpp"

#include "apps/common/failure.hpp"

namespace librds::tools::info {

std::optional<Options> parse_options(Arguments arguments) {
  using namespace std::chrono_literals;
  Options options;
  Selection& show = options.selection;

  CommandLine line("rds-info", "Shows the state of every librds host on this machine.",
                   "  rds-info -n -b             connections, and why one is down\n"
                   "  rds-info -P                ports, and which is congested or drops messages\n"
                   "  rds-info -H                which process hosts each address\n"
                   "  rds-info --check           whether this machine is ready, and what it lacks\n"
                   "  rds-info -n --watch 2      again every two seconds\n"
                   "  rds-info --prometheus      metrics for a textfile collector");
  line.flag("--check", "Instead, check that this machine is ready for librds", options.check);
  line.flag("-a,--all", "Include unbound sockets, and leave room for IPv6 addresses", options.all);
  line.flag("-v,--verbose", "Add RDMA queue sizes, and what each counter means", options.verbose);
  line.flag("-b,--brief", "Fit 120 columns: fewer details, and errors below their row",
            options.brief);
  line.flag("--json", "Print one JSON object", options.json);
  line.flag("--prometheus", "Print metrics in Prometheus's text format", options.prometheus);
  line.optional_duration({"-w,--watch", "TIME", "Repeat at this interval (default 1 s)"},
                         options.watch, 10ms, "1");
  line.section("Sections (default: all)");
  line.flag("-I,--rdma", "RDMA connections", show.rdma);
  line.flag("-T,--tcp", "TCP streams", show.tcp);
  line.flag("-c,--counters", "Counters", show.counters);
  line.flag("-k,--sockets", "Sockets", show.sockets);
  line.flag("-n,--connections", "Connections, with their errors and ciphers", show.connections);
  line.flag("-p,--paths", "When each connection was tried, came up and was lost", show.paths);
  line.flag("-r,--receive-queue", "Messages not yet read", show.receive_queue);
  line.flag("-s,--send-queue", "Messages not yet sent", show.send_queue);
  line.flag("-t,--retransmit-queue", "Messages not yet acknowledged", show.retransmit_queue);
  line.flag("-H,--hosts", "Hosted addresses, their processes and I/O backends", show.nodes);
  line.flag("-P,--ports", "Each port's queues, congestion and dropped messages", show.ports);
  line.unsupported("-o", "--json has every field");
  line.unsupported("-N", "use 'ip -all netns exec rds-info' for every network namespace");
  if (!line.parse(arguments)) return std::nullopt;

  if (options.json && options.prometheus) {
    throw UsageError("--json and --prometheus exclude each other");
  }
  if (options.brief && (options.json || options.prometheus || options.check)) {
    throw UsageError("--brief is for the tables, and excludes --json, --prometheus and --check");
  }
  if (options.check && (show != Selection{} || options.prometheus || options.watch != 0s)) {
    throw UsageError("--check excludes the sections, --prometheus and --watch");
  }
  if (show == Selection{}) show = Selection::all();
  return options;
}

}  // namespace librds::tools::info
