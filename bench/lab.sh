#!/usr/bin/env bash
# The cases that run in the lab. Both hosts run this, and each appends its ends' figures to
# /lab/HOST.jsonl. Host a is the client.
#
# usage: lab.sh BIN_DIRECTORY ROUNDS SECONDS_PER_CASE
set -euo pipefail
bin=$1 rounds=$2 seconds=$3
# shellcheck source=tests/lab/guest/helpers.sh
source "$(dirname "$0")/../tests/lab/guest/helpers.sh"

role=client steps=0
[[ $HOST == a ]] || role=server
sysctl -q net.core.wmem_max=4194304 net.core.rmem_max=4194304

meet() { barrier "step$((++steps))"; }
record() { printf '{"round":%d,"work":"%s","system":"%s","%s":%s}\n' "$round" "$1" "$2" "$role" "$3" >>"/lab/$HOST.jsonl"; }

# usage: measure WORK_NAME SYSTEM_NAME PROGRAM WORK [OPTION]...
measure() {
  local options=(--warm-up 0.3 --time "$seconds" "${@:5}") figures
  [[ $role == client ]] || options+=(--server)
  meet
  figures=$(timeout 120 "$bin/$3" "${options[@]}" rds "$4" "$SELF" "$PEER" "/lab/ready$steps")
  record "$1" "$2" "$figures"
}

# usage: measure_works SYSTEM_NAME PROGRAM
measure_works() {
  measure lab-round-trip-64 "$@" round-trip
  measure lab-rate-64 "$@" rate
  measure lab-rate-8k "$@" rate --size 8k
}

# usage: measure_kernel rdma|tcp
measure_kernel() {
  load_kernel_rds "$1"
  measure_works "rds_$1" rds-bench-kernel
  meet
  unload_kernel_rds
}

is_perftest_listening() { [[ -n $(ss -Hltn sport 18515) ]]; }

# usage: measure_verbs WORK_NAME TOOL SIZE ITERATIONS AWK_PROGRAM
measure_verbs() {
  local command=(timeout 15 "$2" --events --CPU-freq --gid-index 1 --size "$3" --iters "$4") figures
  if [[ $role == server ]]; then
    "${command[@]}" >/dev/null 2>&1 &
    eventually 30 is_perftest_listening
    meet
    wait $! || true
    return
  fi
  meet
  # Now and then perftest overflows its completion queue on Soft-RoCE, and hangs.
  if ! "${command[@]}" "$PEER" >/tmp/verbs.out 2>&1; then
    echo "round $round has no figure for $2: it failed"
    return
  fi
  figures=$(awk -v size="$3" "\$1 == size { $5 }" /tmp/verbs.out | tail -n 1)
  record "$1" "$2" "$figures"
}

measure_librds() {
  measure_works librds rds-bench
  # An emulated round trip outlasts the default spin, so this shows what the sleep costs.
  RDS_SPIN_US=10000 measure lab-round-trip-64 librds-spinning rds-bench round-trip
  RDS_IB_PACK=0 measure lab-rate-64 librds-unpacked rds-bench rate
}

# perftest reports half of a round trip, and millions of messages a second.
# shellcheck disable=SC2016
latency='printf "{\"round_trip_us\":{\"p50\":%f,\"p99\":%f}}\n", 2 * $5, 2 * $8'
# shellcheck disable=SC2016
rate='printf "{\"messages\":%f,\"ns\":1000000000}\n", 1e6 * $5'

for ((round = 1; round <= rounds; round++)); do
  # The two take turns at going first.
  if ((round % 2)); then measure_librds; fi
  measure_kernel rdma
  if ((round % 2 == 0)); then measure_librds; fi
  # These have no target, so five rounds will do.
  ((round <= 5)) || continue
  measure_verbs lab-round-trip-64 ib_send_lat 64 300 "$latency"
  measure_verbs lab-rate-64 ib_send_bw 64 2000 "$rate"
  measure_verbs lab-rate-8k ib_send_bw 8192 1000 "$rate"
  RDS_TRANSPORT=tcp measure_works librds-tcp rds-bench
  measure_kernel tcp
done
