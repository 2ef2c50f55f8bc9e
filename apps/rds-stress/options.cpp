#include "apps/rds-stress/options.hpp"

#include <fmt/core.h>

#include "apps/common/failure.hpp"
#include "apps/rds-stress/options_block.hpp"

namespace librds::tools::stress {
namespace {

using namespace std::chrono_literals;

constexpr const char* kRunSection = "The run (set on the active side)";
constexpr const char* kRdmaSection = "RDMA (set on the active side)";

constexpr const char* kExamples =
    "  rds-stress                               on db2: wait for one run\n"
    "  rds-stress -s db2 -t 4 -d 8 -v -T 10     on db1: a verified run of ten seconds\n"
    "  rds-stress -s db2 -D 64k -T 10           with an RDMA read or write for each request\n"
    "  rds-stress --both-sides -v -T 3          on this machine alone\n"
    "Sizes take k and m, such as 8k. The other side may be Oracle's rds-stress.";

// The options that need more work after parsing, or are accepted and have no effect.
struct Words {
  std::string local;
  std::string peer;
  std::uint8_t rdma_mode = 0;
  bool both_sides = false;
  bool ipv4 = false;
  bool ipv6 = false;
  bool no_effect = false;
};

void add_addresses(CommandLine& line, Options& options, Words& words) {
  line.section("Addresses");
  line.text({"-s,--send-addr", "HOST", "The passive side. Without it, this side is passive."},
            words.peer);
  line.text({"-r,--recv-addr", "HOST", "The local address (default: the control connection's)"},
            words.local);
  line.number({"-p,--port", "PORT", "TCP control port; the tasks' RDS ports follow (default 4000)"},
              options.parameters.base_port, {1, 65534});
  line.flag("-4,--ipv4", "Resolve names to IPv4 addresses only", words.ipv4);
  line.flag("-6,--ipv6", "Resolve names to IPv6 addresses only", words.ipv6);
  line.flag("--both-sides", "Run both here, by default on 127.0.0.1 (-r) and 127.0.0.2 (-s)",
            words.both_sides);
}

void add_run(CommandLine& line, Options& options) {
  Parameters& run = options.parameters;
  line.section(kRunSection);
  line.number({"-t,--tasks", "N", "Tasks on each side; each talks to all remote ones (default 1)"},
              run.tasks, {1, kMaxTasks});
  line.number({"-d,--depth", "N", "Outstanding requests for each pair of tasks (default 1)"},
              run.depth, {1, kMaxDepth});
  line.number({"-q,--req-bytes", "BYTES", "Request size (default 1k)"}, run.request_size,
              {run.header_size(), kMaxMessage});
  line.number({"-a,--ack-bytes", "BYTES", "Ack size (default: the least, 63, or 96 on IPv6)"},
              run.ack_size, {run.header_size(), kMaxMessage});
  line.number({"-T,--time", "SECONDS", "Measured time; 0, the default, is endless"},
              run.run_seconds);
  line.number({"-Q,--tos", "N", "Type of service, 0 to 255"}, run.tos);
  line.flag("-o,--one-way", "Only the active side sends requests", run.one_way);
  line.flag("-v,--verify", "Fill and check every payload", run.verify);
  line.flag("--async", "Have each message confirmed, with RDS_CMSG_ASYNC_SEND", run.confirms_sends);
  line.number({"--use-cong-monitor", "0|1", "Wait for RDS_CONG_MONITOR's news (default 1)"},
              run.congestion_monitor);
  line.number({"--connect-retries", "N", "Retries of the control connection, 1 s apart"},
              run.connect_retries);
  line.text({"--peer-version", "TEXT", "Oracle's tool's, for -Q, --async or IPv6 (default 2.0.7)"},
            options.peer_version);
}

void add_rdma(CommandLine& line, RdmaParameters& rdma, Words& words) {
  line.section(kRdmaSection);
  line.number({"-D,--rdma-bytes", "BYTES", "Read or write this much for each request"}, rdma.size,
              {0, kMaxMessage});
  line.number({"-I,--rdma-buffers", "N", "Vectors of that size in each transfer (default 1)"},
              rdma.vectors, {1, kMaxVectors});
  line.number({"-M,--rdma-mode", "0|1|2", "Alternate (default), read, or write"}, words.rdma_mode,
              {0, 2});
  line.number({"--rdma-use-once", "0|1", "Regions free themselves after one use"}, rdma.use_once);
  line.number({"--rdma-use-get-mr", "0|1", "Register with RDS_GET_MR"}, rdma.use_get_mr);
  line.number({"--rdma-use-fence", "0|1", "Fence reads (default 1)"}, rdma.use_fence);
  line.number({"--rdma-cache-mrs", "0|1", "Keep regions; needs --rdma-use-get-mr 1"},
              rdma.cache_regions);
  line.number({"--rdma-alignment", "BYTES", "Shift the buffers from a page's start"},
              rdma.alignment, {0, kMaxAlignment});
  line.number({"--rdma-use-notify", "0|1", "No effect: transfers always notify"}, words.no_effect);
  line.flag("--rdma-key-o-meter", "Report how soon keys are reused", rdma.key_meter);
}

void add_output(CommandLine& line, Options& options) {
  Parameters& run = options.parameters;
  line.section("Output");
  line.flag("-z,--report-summary", "Print only the average", run.summary_only);
  line.flag("-c,--report-cpu", "Measure how busy this machine's CPUs are", options.report_cpu);
  line.flag("--json", "Print one JSON object on each line", options.json);
  line.flag("--show-params", "Print the parameters", run.show_parameters);
  line.flag("--show-perfdata", "Print CSV rows, with the counters", run.show_perfdata);
  line.flag("--show-histogram", "Print the round trips by powers of two", options.show_histogram);
  line.number({"--show-outliers", "USEC", "Report each round trip above this"},
              options.outlier_microseconds);
  line.flag("-V,--trace", "Print every message on stderr", run.trace);
}

void add_local(CommandLine& line, Options& options, Words& words) {
  line.section("Other");
  line.duration({"--start-timeout", "TIME", "Wait for the first message (default 10 s)"},
                options.start_timeout, 0s);
  line.duration({"--abort-after", "TIME", "End in the midst of the traffic"}, options.abort_after,
                0s);
  line.flag("--cancel-sent-to", "End by timing RDS_CANCEL_SENT_TO", options.cancel_sent_to);
  line.flag("-R,--rtprio", "Print the rows from a real-time thread", options.parameters.realtime);
  line.flag("--always-bursty", "No effect: tasks always send and receive in turns",
            words.no_effect);
  line.flag("--sync-always-bursty", "This process's tasks take those turns together",
            options.bursts_in_step);
  line.flag("--disable-inq", "No effect: SO_RDS_INQ is never used", words.no_effect);
  line.flag("--reset", "Break the connection from -r to -s with TOS -Q, and exit",
            options.only_resets);
}

void resolve_addresses(Options& options, Words words) {
  if (words.ipv4 && words.ipv6) throw UsageError("-4 and -6 exclude each other");
  int family = words.ipv4 ? AF_INET : words.ipv6 ? AF_INET6 : AF_UNSPEC;
  if (words.both_sides && words.local.empty() && words.peer.empty() && !words.ipv6) {
    words.local = "127.0.0.1";
    words.peer = "127.0.0.2";
  }
  if (words.both_sides && (words.local.empty() || words.peer.empty())) {
    throw UsageError("--both-sides needs both -r and -s, or for IPv4 neither");
  }
  if (!words.local.empty()) {
    // A numeric peer settles which of a name's addresses is meant.
    if (words.peer.find(':') != std::string::npos && !words.ipv4) family = AF_INET6;
    options.local = Endpoint::resolve(words.local, family);
    family = options.local->family();
  }
  if (words.peer.empty()) return;
  options.role = words.both_sides ? Role::kBoth : Role::kActive;
  Parameters& run = options.parameters;
  run.passive = Endpoint::resolve(words.peer, family);
  run.active = options.local ? *options.local : Endpoint::route_to(run.passive);
  if (run.active.same_host(run.passive)) {
    throw UsageError(fmt::format(
        "both sides would bind the same ports of {}; give this side another address with -r",
        run.active.host()));
  }
}

void check_peer_version(const std::string& version) {
  if (version.size() >= kVersionFieldSize || version[0] < '0' || version[0] > '9') {
    throw UsageError(
        fmt::format("--peer-version '{}' is not valid: expected one such as 2.0.7", version));
  }
}

}  // namespace

std::optional<Options> parse_options(Arguments arguments) {
  Options options;
  Words words;
  Parameters& run = options.parameters;
  CommandLine line("rds-stress",
                   "Sends requests and acks between two hosts over RDS, checks them, and reports "
                   "the speed.",
                   kExamples);
  add_addresses(line, options, words);
  add_run(line, options);
  add_rdma(line, run.rdma, words);
  add_output(line, options);
  add_local(line, options, words);
  if (!line.parse(arguments)) return std::nullopt;

  check_peer_version(options.peer_version);
  resolve_addresses(options, words);
  if (options.only_resets && options.role != Role::kActive) {
    throw UsageError("--reset needs the peer's address in -s, and no --both-sides");
  }
  if (options.role == Role::kPassive) {
    // This is only a warning, because scripts often pass one set of flags to both sides.
    std::string flag = line.given_in(kRunSection);
    if (flag.empty()) flag = line.given_in(kRdmaSection);
    if (!flag.empty()) {
      fmt::print(stderr, "rds-stress: {} has no effect without -s; the active side sets the run\n",
                 flag);
    }
    return options;
  }
  run.rdma.mode = static_cast<RdmaMode>(words.rdma_mode);
  if (run.ack_size == 0) run.ack_size = run.header_size();
  validate(run);
  return options;
}

void print_note(const Options& options, std::string_view line) {
  fmt::print(options.json ? stderr : stdout, "{}\n", line);
}

}  // namespace librds::tools::stress
