# Turns the lines of here.sh and lab.sh into the figures of each system and the verdict on each
# target. A ratio is taken within each round, and the rounds' median is reported.

def median: sort | if length == 0 then null else (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2 end;
def per($count): if . == null or $count == null then null else . / $count end;

def figures:
  (.server // .client) as $counted
  | {round, work, system,
     p50_us: .client.round_trip_us.p50,
     p99_us: .client.round_trip_us.p99,
     mean_us: ((.client | select(.round_trip_us and .ns) | .ns / 1e3 / .messages) // null),
     server_cpu_us: ((.server | select(.cpu_ns and .messages > 0) | .cpu_ns / 1e3 / .messages) // null),
     bytes_per_peer: .client.bytes_per_peer,
     lock_share: .client.lock_share}
  + if .work == "idle" then {cpu_percent: (100 * .client.cpu_ns / .client.ns)} else
      {per_second: (if .work | test("rate") then 1e9 * $counted.messages / $counted.ns else null end),
       cpu_us: ([.client, .server | select(.cpu_ns) | .cpu_ns / 1e3 / .messages] | add),
       allocations: ([.client, .server | select(.allocations) | .allocations / .messages] | add)}
    end;

# [name, work, figure, system, peer or null, "at most" or "at least", bound]
def targets: [
  ["TCP, 64 B round trip, p50", "round-trip-64", "p50_us", "librds", "tcp-spinning", "at most", 1.15],
  ["The same under rds-run", "round-trip-64", "p50_us", "librds-rds-run", "tcp-spinning", "at most", 1.4],
  ["TCP, 64 B round trip, p50", "round-trip-64", "p50_us", "librds", "ucx", "at most", 1],
  ["TCP, 64 B round trip, p99", "round-trip-64", "p99_us", "librds", "zeromq", "at most", 0.5],
  ["TCP, 64 B rate", "rate-64", "per_second", "librds", "zeromq", "at least", 2],
  ["TCP, 64 B rate, 64 messages a call", "rate-64", "per_second", "librds-mmsg", "zeromq", "at least", 3],
  ["TCP, 8 KiB rate", "rate-8k", "per_second", "librds", "zeromq", "at least", 1.5],
  ["TCP, 8 KiB rate, default buffers", "rate-8k", "per_second", "librds-default-buffers", "zeromq", "at least", 2],
  ["TCP, 1 MiB rate", "rate-1m", "per_second", "librds", "zeromq", "at least", 1.2],
  ["TCP, 1 MiB rate", "rate-1m", "per_second", "librds", "tcp-blocking", "at least", 0.9],
  ["Event loop in rds_epoll_wait, round trip, p50", "loop-round-trip-64", "p50_us", "librds", "tcp-epoll", "at most", 1.25],
  ["Event loop with its own wait, round trip, p50", "loop-round-trip-64", "p50_us", "librds-own-loop", "tcp-epoll", "at most", 1.25],
  ["Event loop under rds-run, round trip, p50", "loop-round-trip-64", "p50_us", "librds-rds-run", "tcp-epoll", "at most", 1.25],
  ["TLS, 64 B round trip, p50", "tls-round-trip-64", "p50_us", "librds", "openssl-spinning", "at most", 1.25],
  ["TLS, 64 B round trip, p50, 1,000 stalled handshakes", "tls-round-trip-64", "p50_us", "librds-1000-stalled", "librds", "at most", 2],
  ["TLS, 64 B rate", "tls-rate-64", "per_second", "librds", "zeromq-curve", "at least", 4],
  ["TLS, 1 MiB rate", "tls-rate-1m", "per_second", "librds", "zeromq-curve", "at least", 1.5],
  ["Attached, 64 B round trip, p50", "round-trip-64", "p50_us", "librds-attached", "zeromq", "at most", 0.4],
  ["Attached, 64 B rate", "rate-64", "per_second", "librds-attached", "zeromq", "at least", 1.3],
  ["Attached, 1 MiB rate", "rate-1m", "per_second", "librds-attached", "librds", "at least", 0.8],
  ["One address, 64 B round trip, p50", "local-round-trip-64", "p50_us", "librds-attached", "ucx-shared-memory", "at most", 4],
  ["One address, 64 B rate", "local-rate-64", "per_second", "librds-attached", "ucx-shared-memory", "at least", 0.6],
  ["One address, 1 MiB rate", "local-rate-1m", "per_second", "librds-attached", "ucx-shared-memory", "at least", 0.9],
  ["2 threads on one address, 1 KiB rate", "threads-rate-1k", "per_second", "librds-threads-2", "librds-threads-1", "at least", 1.7],
  ["2 threads on TCP, 1 KiB rate", "threads-tcp-rate-1k", "per_second", "librds-threads-2", "librds-threads-1", "at least", 1.5],
  ["64 threads on one address, 1 KiB rate", "threads-rate-1k", "per_second", "librds-threads-64", "librds-threads-1", "at least", 0.7],
  ["64 receivers on one socket, their CPU time", "shared-round-trip-64", "server_cpu_us", "librds-threads-64", "librds-threads-1", "at most", 2],
  ["A busy process on each core, mean round trip", "busy-round-trip-64", "mean_us", "librds", "librds-no-spin", "at most", 1.5],
  ["Beside 64 KiB bulk at 100 Mbit/s, round trip, p50", "beside-bulk-round-trip-64", "p50_us", "librds", "tcp-blocking", "at most", 4],
  ["The same on its own path", "beside-bulk-round-trip-64", "p50_us", "librds-own-path", "tcp-blocking", "at most", 1.5],
  ["One core, 64 B round trip, p50", "one-core-64", "p50_us", "librds", "zeromq", "at most", 1],
  ["1,000 peers, 64 B round trip, p50", "round-trip-64", "p50_us", "librds-1000-peers", "librds", "at most", 1.25],
  ["1,000 peers, bytes per idle peer", "round-trip-64", "bytes_per_peer", "librds-1000-peers", null, "at most", 65536],
  ["Idle with 100 peers, % of a core", "idle", "cpu_percent", "librds-100-peers", null, "at most", 0.1],
  ["Heap allocations per round trip", "round-trip-64", "allocations", "librds", null, "at most", 0.001],
  ["Heap allocations per 64 B message", "rate-64", "allocations", "librds", null, "at most", 0.001],
  ["Lab, RDMA, 64 B round trip, p50", "lab-round-trip-64", "p50_us", "librds", "rds_rdma", "at most", 1.1],
  ["Lab, RDMA, 64 B rate", "lab-rate-64", "per_second", "librds", "rds_rdma", "at least", 5],
  ["Lab, RDMA, 64 B rate, unpacked", "lab-rate-64", "per_second", "librds-unpacked", "rds_rdma", "at least", 0.9],
  ["Lab, RDMA, 8 KiB rate", "lab-rate-8k", "per_second", "librds", "rds_rdma", "at least", 1]
];

# Nothing may be more than a tenth worse than in the baseline.
def baseline_targets($runs):
  $runs | map(select(.system | endswith("-baseline"))) | unique_by([.work, .system])[]
  | (.system | rtrimstr("-baseline")) as $own
  | (if .work == "idle" then ["cpu_percent", "at most", 1.1]
     elif .per_second then ["per_second", "at least", 0.9]
     else ["p50_us", "at most", 1.1] end) as [$figure, $side, $bound]
  | ["\(.work), \($own)", .work, $figure, $own, .system, $side, $bound];

def judge($runs):
  . as [$name, $work, $figure, $system, $peer, $side, $bound]
  | [$runs | map(select(.work == $work)) | group_by(.round)[]
     | INDEX(.system) | .[$system][$figure] as $own
     | if $peer then . as $round | $own | per($round[$peer][$figure]) else $own end | values]
  | select(length > 0)
  | median as $median
  | {name: $name, peer: $peer, side: $side, bound: $bound, median: $median, least: min, most: max,
     rounds: length, met: (if $side == "at most" then $median <= $bound else $median >= $bound end)};

# The lab's two ends report on separate lines.
(map(select(.cost | not)) | group_by([.round, .work, .system]) | map(add | figures)) as $runs
| {costs: map(select(.cost) | {work, system} + .cost),
   targets: [targets[], baseline_targets($runs) | judge($runs)],
   systems: [$runs | map(select(.system | endswith("-baseline") | not)) | group_by([.work, .system])[]
     | . as $rounds | .[0] | del(.round) | with_entries(.key as $key
         | if .value | type == "number" then .value = ([$rounds[][$key] | values] | median) else . end)],
   rounds: $runs}
