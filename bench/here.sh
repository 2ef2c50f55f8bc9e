#!/usr/bin/env bash
# The cases that run on this machine, over TCP on loopback addresses. Each round runs every system
# on every work, and prints one line of JSON for each.
#
# usage: here.sh BIN_DIRECTORY ROUNDS SECONDS_PER_CASE [PATTERN [BASELINE_BIN_DIRECTORY]]
set -euo pipefail
bin=$1 rounds=$2 seconds=$3 pattern=${4:-*} baseline_bin=${5-}

scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$scratch"' EXIT
ulimit -n "$(ulimit -Hn)"
# Addresses of this run's own, so that it meets no other node.
network=127.$((100 + $$ % 100))
client=$network.0.1 server=$network.0.2
warm_up=$(jq -n "[$seconds / 4, 0.25] | min")
launcher=() client_options=() server_options=()

# shellcheck disable=SC2053
is_wanted() { [[ $1 == $pattern ]]; }

# usage: measure WORK_NAME SYSTEM_NAME SYSTEM WORK [OPTION]...
measure() {
  is_wanted "$1/$2" || return 0
  local program=$bin/rds-bench serving
  case $3 in
    zeromq* | ucx*) program+=-${3%%-*} ;;
    openssl-spinning | rds-stalled) program+=-openssl ;;
  esac
  [[ ${launcher[0]-} != */rds-run ]] || program+=-kernel
  local command=("${launcher[@]}" timeout 120 "$program" --warm-up "$warm_up" --time "$seconds" "${@:5}" "$3" "$4")
  rm -f "$scratch/ready"
  if [[ $4 == bursts ]]; then
    printf '{"round":%d,"work":"%s","system":"%s","client":%s}\n' "$round" "$1" "$2" \
      "$("${command[@]}" "$client" "$server" "$scratch/ready")"
    return
  fi
  "${command[@]}" --server "${server_options[@]}" "$server" "$client" "$scratch/ready" >"$scratch/server" &
  serving=$!
  "${command[@]}" "${client_options[@]}" "$client" "$server" "$scratch/ready" >"$scratch/client"
  wait "$serving"
  # UCX writes its own warnings to stdout.
  printf '{"round":%d,"work":"%s","system":"%s","client":%s,"server":%s}\n' "$round" "$1" "$2${suffix-}" \
    "$(grep '^{' "$scratch/client")" "$(grep '^{' "$scratch/server")"
}

# usage: with_baseline COMMAND...
# Runs the command for this build and for the baseline, which take turns to go first.
with_baseline() {
  ((round % 2 == 0)) || "$@"
  if [[ -n $baseline_bin ]]; then bin=$baseline_bin suffix=-baseline "$@"; fi
  ((round % 2 == 1)) || "$@"
}

# usage: measure_all WORK_NAME WORK [OPTION]...
measure_all() {
  local peer
  with_baseline measure "$1" librds rds "${@:2}"
  for peer in zeromq ucx tcp-spinning tcp-blocking; do measure "$1" "$peer" "$peer" "${@:2}"; done
}

# One rdsd hosts each address, and both ends may have the same.
measure_attached() {
  is_wanted "$1/librds-attached" || return 0
  local daemons=() address
  for address in $(printf '%s\n' "$client" "$server" | uniq); do
    "$bin/rdsd" "$address" 2>"$scratch/$address.log" &
    daemons+=($!)
  done
  for _ in {1..200}; do
    (($(grep -c "@librds/.*/node/$network\.0\.[12]$" /proc/net/unix) < ${#daemons[@]})) || break
    sleep 0.05
  done
  local launcher=(env RDS_HOST=never) client_options=(--helper "${daemons[0]}") server_options=(--helper "${daemons[1]-0}")
  measure "$1" librds-attached rds "${@:2}"
  kill "${daemons[@]}"
  wait "${daemons[@]}"
}

measure_on_one_address() {
  local server=$client
  measure_attached "$@"
  measure "$1" ucx-shared-memory ucx-shared-memory "${@:2}"
}

# Its daemon stays for a second, and would host the next case too if that had the same addresses.
measure_under_rds_run() {
  local launcher=("$bin/rds-run") client=$network.9.1 server=$network.9.2
  measure "$1" librds-rds-run "$2" round-trip
}

measure_event_loops() {
  measure loop-round-trip-64 librds rds-epoll round-trip
  measure loop-round-trip-64 librds-own-loop rds-own-loop round-trip
  measure_under_rds_run loop-round-trip-64 rds-epoll
  measure loop-round-trip-64 tcp-epoll tcp-epoll round-trip
}

# usage: measure_lock_share WORK_NAME THREADS
measure_lock_share() {
  is_wanted "$1/librds-threads-$2" || return 0
  timeout 120 "$bin/rds-bench-lock-share" --warm-up 0 --time "$seconds" --size 1k --threads "$2" \
    rds bursts "$client" "$server" "$scratch/ready" |
    jq --compact-output --slurp --argjson round "$round" --arg work "$1" --arg system "librds-threads-$2" \
      '{$round, $work, $system, client: add}'
}

measure_threads() {
  local count
  for count in 1 2 64; do
    server=$client measure threads-rate-1k "librds-threads-$count" rds bursts --size 1k --threads "$count"
  done
  for count in 1 2; do
    measure threads-tcp-rate-1k "librds-threads-$count" rds bursts --size 1k --threads "$count"
    server=$client measure_lock_share lock-share-one-address "$count"
    measure_lock_share lock-share-tcp "$count"
  done
  for count in 1 64; do
    measure shared-round-trip-64 "librds-threads-$count" rds shared-round-trip --threads "$count"
  done
}

measure_beside_busy_processes() {
  is_wanted busy-round-trip-64/librds || return 0
  local busy=() launcher=()
  for _ in $(seq "$(nproc)"); do
    timeout 250 sha256sum /dev/zero &
    busy+=($!)
  done
  measure busy-round-trip-64 librds rds round-trip
  launcher=(env RDS_SPIN_US=0)
  measure busy-round-trip-64 librds-no-spin rds round-trip
  kill "${busy[@]}"
  wait "${busy[@]}" || true
}

# In a network namespace whose loopback interface carries 100 Mbit/s. The round trips are between the
# addresses of the bulk traffic, so those of librds go through its two processes.
measure_beside_bulk() {
  local work=beside-bulk-round-trip-64 bulk=() launcher=() holder
  is_wanted "$work/librds" || is_wanted "$work/librds-own-path" || return 0
  local shape='ip link set lo up mtu 1500 && tc qdisc add dev lo root tbf rate 100mbit burst 64k latency 10ms'
  if ! unshare -rn sh -c "$shape" 2>"$scratch/refusal"; then
    echo "skipped $work, for want of a network namespace with tc: $(head -n 1 "$scratch/refusal")" >&2
    return
  fi
  rm -f "$scratch"/{shaped,bulk}
  unshare -rn sh -c "$shape && touch '$scratch/shaped' && exec sleep 400" &
  holder=$!
  for _ in {1..1000}; do [[ -e $scratch/shaped ]] || sleep 0.01; done
  launcher=(nsenter --target "$holder" --user --net --preserve-credentials)
  local pour=("${launcher[@]}" timeout 400 "$bin/rds-bench" --port 5000 --size 64k --warm-up 0 --time 400 rds rate)
  "${pour[@]}" --server "$server" "$client" "$scratch/bulk" >/dev/null &
  bulk+=($!)
  "${pour[@]}" "$client" "$server" "$scratch/bulk" >/dev/null &
  bulk+=($!)
  sleep "$warm_up"
  measure "$work" tcp-blocking tcp-blocking round-trip
  measure "$work" librds rds round-trip
  measure "$work" librds-own-path rds-own-path round-trip
  kill "${bulk[@]}" "$holder"
  wait "${bulk[@]}" "$holder" || true
}

measure_on_one_core() {
  local first_cpu
  first_cpu=$(sed -n 's/^Cpus_allowed_list:\s*\([0-9]*\).*/\1/p' /proc/self/status)
  local launcher=(taskset -c "$first_cpu")
  with_baseline measure "$1" librds rds "${@:2}"
  measure "$1" zeromq zeromq "${@:2}"
}

measure_tls() {
  local launcher=(env RDS_TLS_PSK_FILE="$scratch/key")
  measure tls-round-trip-64 librds rds round-trip
  measure tls-round-trip-64 openssl-spinning openssl-spinning round-trip
  measure tls-round-trip-64 librds-1000-stalled rds-stalled round-trip
  measure tls-round-trip-64 zeromq-curve zeromq-curve round-trip
  measure tls-rate-64 librds rds rate
  measure tls-rate-64 zeromq-curve zeromq-curve rate
  measure tls-rate-1m librds rds rate --size 1m
  measure tls-rate-1m zeromq-curve zeromq-curve rate --size 1m
}

# A build without TLS has no such program.
has_tls() { [[ -x $bin/rds-bench-openssl ]]; }
if has_tls; then (umask 077 && openssl rand -hex 32 >"$scratch/key"); fi

for ((round = 1; round <= rounds; round++)); do
  echo "round $round of $rounds" >&2
  with_baseline measure round-trip-64 librds-1000-peers rds round-trip --peers 1000
  measure_all round-trip-64 round-trip
  with_baseline measure_attached round-trip-64 round-trip
  measure_on_one_core one-core-64 round-trip
  with_baseline measure rate-64 librds-mmsg rds rate --batch 64
  measure_all rate-64 rate
  with_baseline measure_attached rate-64 rate
  measure_all rate-8k rate --size 8k
  measure_all rate-1m rate --size 1m
  measure rate-1m tcp-zerocopy tcp-zerocopy rate --size 1m
  measure rate-1m librds-zerocopy rds-zerocopy rate --size 1m
  measure_attached rate-1m rate --size 1m
  measure rate-8k librds-default-buffers rds rate --size 8k --default-buffers
  measure_under_rds_run round-trip-64 rds
  measure_event_loops
  measure_on_one_address local-round-trip-64 round-trip
  measure_on_one_address local-rate-64 rate
  measure_on_one_address local-rate-1m rate --size 1m
  measure_threads
  measure_beside_busy_processes
  measure_beside_bulk
  if has_tls; then measure_tls; fi
  with_baseline measure idle librds-100-peers rds idle --peers 100
done
