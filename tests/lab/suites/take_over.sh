# shellcheck shell=bash disable=SC2034 # The runner reads its variables.
# A program that is attached to rdsd exchanges verified traffic with the other host, while rdsd is
# ended and started again. Nothing may be lost, repeated or reordered, and no call may fail.
# Each scenario's first argument is the host of rdsd: a has the smaller address, and b the larger.
# shellcheck source=tests/release/versions.sh
source "$SOURCE/tests/release/versions.sh"

restarts=20
bytes_each_way=$((128 * 1024))
scenario_timeout=300

start_daemon() {
  RDS_LOG=info rdsd "$SELF" &
  daemon=$!
}

daemon_is_host() { [[ $(<"$SHARED/$HOST.out") == *"rdsd: hosting $SELF"* ]]; }

# end_daemon KILL|TERM: the status shows that it did not end in some other way.
end_daemon() {
  local status=0 expected=0
  [[ $1 == TERM ]] || expected=137
  kill "-$1" "$daemon"
  wait "$daemon" 2>/dev/null || status=$?
  ((status == expected)) || fail "rdsd ended with status $status after SIG$1"
}

# link_has_carried tx|rx BYTES
link_has_carried() {
  [[ -e /proc/$flow ]] || fail "the attached program has ended"
  [[ -e /proc/$daemon ]] || fail "rdsd has ended"
  (($(<"/sys/class/net/eth0/statistics/$1_bytes") >= $2))
}

# Sending comes first, because the peer also sends to a host that is dead. The link's counters are
# used because starting rds-info under this load would take most of the scenario's time.
await_traffic_both_ways() {
  local way before
  for way in tx rx; do
    before=$(<"/sys/class/net/eth0/statistics/${way}_bytes")
    eventually 60 link_has_carried "$way" $((before + bytes_each_way))
  done
}

# exchange PROGRAM...: goes on until the file `enough` exists, and fails unless all arrived.
exchange() {
  "$@" --max-size 65536 --started "$SHARED/$HOST.flows" --until "$SHARED/enough" "$SELF" "$PEER"
}

# attached_side SIGNAL PROGRAM...
attached_side() {
  local round
  start_daemon
  eventually 60 daemon_is_host
  RDS_HOST=never exchange "${@:2}" &
  flow=$!
  eventually 60 test -e "$SHARED/a.flows" -a -e "$SHARED/b.flows"
  for ((round = 1; round <= restarts; round++)); do
    await_traffic_both_ways
    echo "restart $round, at $SECONDS s"
    end_daemon "$1"
    start_daemon
  done
  await_traffic_both_ways
  : >"$SHARED/enough"
  wait "$flow"
  end_daemon TERM
}

# against_kernel HOST TRANSPORT SIGNAL
against_kernel() {
  export RDS_TRANSPORT=$2
  [[ $HOST == "$1" ]] || load_kernel_rds "$2"
  barrier loaded
  if [[ $HOST == "$1" ]]; then
    attached_side "$3" traffic --info
  else
    exchange traffic-kernel --info
  fi
}

# against_librds HOST
against_librds() {
  export RDS_TRANSPORT=rdma
  if [[ $HOST == "$1" ]]; then
    attached_side KILL traffic --info
  else
    exchange traffic --info
  fi
}

# against_release HOST TRANSPORT
against_release() {
  need_release
  export RDS_TRANSPORT=$2
  if [[ $HOST == "$1" ]]; then
    attached_side KILL exec_traffic today
  else
    exchange exec_traffic release
  fi
}

thorough scenario rdma_kernel_kills against_kernel a rdma KILL
# A kill may lose what a kernel has sent over TCP, because the kernel never sends that again.
thorough scenario tcp_kernel_restarts against_kernel a tcp TERM
thorough scenario rdma_librds_kills against_librds a
thorough scenario rdma_release_kills against_release a rdma
thorough scenario tcp_release_kills against_release a tcp
