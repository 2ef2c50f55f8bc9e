# shellcheck shell=bash disable=SC2034 # The runner reads its variables.
# Too long for CI. Run it with `tests/lab/run --verbose tests/lab/long/rdma_soak.sh`. A number in
# build/soak-seconds replaces the five minutes of each soak.
# shellcheck source=tests/lab/rdma-helpers.sh
source "$SOURCE/tests/lab/rdma-helpers.sh"

seconds=300
[[ ! -e $BUILD/soak-seconds ]] || seconds=$(<"$BUILD/soak-seconds")
scenario_timeout=$((seconds + 300))
suite_timeout=$((3 * scenario_timeout))

# soak KERNEL_HOST: 1% loss both ways, with drops and device removals at `a`, which runs librds.
soak() {
  local idle end removals=0
  idle=$(rdma_resources)
  kernel_on "$1"
  impair loss 1%
  if [[ $HOST == a ]]; then
    start_flow --max-size 65536 --window 16 --count $((seconds * 2)) --drops $((seconds / 10))
    for ((end = SECONDS + seconds; SECONDS < end; removals++)); do
      nap 20
      timeout 10 rdma link del rxe0
      add_device
    done
    echo "$removals removals; with the link settled: $(await_one_queue_pair)"
  else
    start_flow --max-size 65536 --window 16
  fi
  end_flow
  impair loss 0%
  barrier ended
  unload_kernel_rds
  eventually 20 resources_are "$idle"
  echo "at the end: $(rdma_resources)"
}

# Beside the device's own: one queue pair, and a handful of ids and regions.
await_one_queue_pair() {
  eventually 60 has_one_queue_pair
  rdma_resources
}
has_one_queue_pair() { [[ $(rdma_resources) =~ \ cq\ 2\ qp\ 2\ cm_id\ [0-9]\ mr\ [0-9]\  ]]; }

# The connection manager gives up on a disconnect request after some 76 s.
disconnect_timeout() {
  drop_disconnect_requests
  barrier deaf
  if [[ $HOST == a ]]; then
    start_flow --max-size 64 --window 1 --count 2 --drops 1 --max-stall 10000
    eventually 200 grep -q 'our disconnect request went unanswered' /run/output
  else
    start_flow --max-size 64 --window 1
  fi
  end_flow
  on a shows 'ib_disconnect_timeout=1'
  on a shows 'reconnects=1 '
}

scenario soak_librds soak none
scenario soak_kernel soak b
scenario disconnect_timeout disconnect_timeout
