# shellcheck shell=bash
# Unmodified programs under rds-run on host a, which has no RDS module, against the kernel on b.

has_no_module() { [[ ! -d /sys/module/rds ]] || fail "the kernel's RDS is loaded"; }

# Each host is qperf's client once, so that each is also the sender of rds_bw.
qperf_against_kernel() {
  command -v qperf >/dev/null || skip "qperf is not installed"
  local run=()
  on b load_kernel_rds "$1"
  [[ $HOST == b ]] || run=(env "RDS_TRANSPORT=$1" rds-run)
  "${run[@]}" qperf &
  for client in a b; do
    barrier "turn-of-$client"
    [[ $HOST == "$client" ]] || continue
    "$SOURCE/tests/run/qperf-client" "${run[@]}" qperf --wait_server 60 --timeout 30 --time 1 \
      "$PEER" rds_lat rds_bw | tee /run/result
    grep -Eq '^ +latency += +[0-9.]+ (us|ms)$' /run/result
    grep -Eq '^ +(recv_)?bw += +[0-9.]+ [KM]B/sec$' /run/result
  done
  barrier finished
  on a has_no_module
}

# The same cases run under rds-run outside the lab, so this shows that they expect what Linux does.
fortified_program_on_the_kernel() {
  on a load_kernel_rds rdma
  on b load_kernel_rds tcp
  unmodified "$SELF"
}

# Two attached processes share the one queue pair, and their peers verify every byte.
attached_processes_over_rdma() {
  local run=() first
  on b load_kernel_rds rdma
  [[ $HOST == b ]] || run=(rds-run)
  barrier loaded
  "${run[@]}" traffic-kernel --count 200 --port 4000 "$SELF" "$PEER" &
  first=$!
  "${run[@]}" traffic-kernel --count 200 --port 5000 "$SELF" "$PEER"
  wait "$first"
  on a has_no_module
}

scenario qperf_over_rdma qperf_against_kernel rdma
thorough scenario qperf_over_tcp qperf_against_kernel tcp
scenario attached_processes_over_rdma attached_processes_over_rdma
scenario fortified_program_on_the_kernel fortified_program_on_the_kernel
