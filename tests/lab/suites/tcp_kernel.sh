# shellcheck shell=bash disable=SC2034,SC2153 # The runner reads and sets those variables.
# librds against the kernel's rds_tcp. Each scenario's first argument is the host that runs librds:
# a has the smaller address, and b the larger.

kernels=(6.12 6.1)

# Sets `side` to librds or kernel, and `program` to that side's traffic program.
take_sides() {
  if [[ $HOST == "$1" ]]; then
    side=librds program=traffic
    export RDS_TRANSPORT=tcp
  else
    side=kernel program=traffic-kernel
    load_kernel_rds tcp
  fi
  barrier sides
}

# Pings, mixed messages from 16 sockets and congestion, each in both directions, on IPv4 and IPv6.
everything() {
  local first=$2 options=(--pings 3 --sockets 16 --count 300 --slow-reader)
  take_sides "$1"
  [[ $side == "$first" ]] || options+=(--second)
  RDS_IO=epoll "$program" "${options[@]}" "$SELF6" "$PEER6" &
  "$program" "${options[@]}" "$SELF" "$PEER"
  wait $!
}

start_flow() {
  nice "$program" --max-size 65536 --started "$SHARED/$HOST.flows" --until "$SHARED/enough" "$@" \
    "$SELF" "$PEER" >/run/result &
  flow=$!
  eventually 60 test -e "$SHARED/$HOST.flows"
  barrier flowing
}

end_flow() {
  local status=0
  barrier faults_over
  touch "$SHARED/enough"
  wait "$flow" || status=$?
  cat /run/result
  return $status
}

restart() {
  take_sides "$1"
  if [[ $side != "$2" ]]; then
    start_flow
    end_flow
    grep -q peer_restarts=1 /run/result
    return
  fi
  start_flow
  kill -KILL "$flow"
  wait "$flow" || true
  rm "$SHARED/$HOST.flows"
  if [[ $side == kernel ]]; then
    unload_kernel_rds
    load_kernel_rds tcp
  fi
  "$program" --max-size 65536 --started "$SHARED/$HOST.flows" --count 300 "$SELF" "$PEER" >/run/result &
  flow=$!
  eventually 60 test -e "$SHARED/$HOST.flows"
  end_flow
}

reset_a_stream() { [[ -n $(ss -HKnt state established dst "$PEER") ]]; }

# Each host in turn makes that many resets. Neither end may lose or repeat a message.
resets() {
  local host count
  take_sides "$1"
  start_flow --info
  for host in a b; do
    for ((count = 0; count < $2; count++)); do
      on $host eventually 30 reset_a_stream
      on $host nap 0.2
    done
    barrier turn
  done
  end_flow
}

without_pings() {
  take_sides "$1"
  [[ $side == librds ]] || echo 0 >/proc/sys/net/rds/ping_enable
  barrier configured
  # This is more than the send buffers hold, so it ends only if messages are freed.
  "$program" --sockets 1 --count 1200 --max-size 1048576 "$SELF" "$PEER" 2>/run/log
  cat /run/log
  [[ $side == kernel ]] || grep -q 'answers no pings' /run/log
}

rdma_node_answers_on_tcp() {
  on b load_kernel_rds tcp
  if [[ $HOST == a ]]; then traffic --transport rdma "$SELF" "$PEER" & fi
  on b traffic-kernel --ping-only "$SELF" "$PEER"
  barrier answered
}

module_holds_the_port() {
  load_kernel_rds tcp
  if RDS_TRANSPORT=tcp traffic --ping-only "$SELF" "$PEER" 2>/run/log; then fail "it bound"; fi
  grep 'rds_tcp module' /run/log
}

thorough_on_6_1() { if [[ $KERNEL == 6.1 ]]; then thorough "$@"; else "$@"; fi; }

only_smaller_in_ci() { if [[ $role == larger:* ]]; then thorough "$@"; else thorough_on_6_1 "$@"; fi; }

for role in smaller:a larger:b; do
  scenario "${role%:*}_sends_first" everything "${role#*:}" librds
  thorough scenario "${role%:*}_sends_second" everything "${role#*:}" kernel
  only_smaller_in_ci scenario "${role%:*}_restarts" restart "${role#*:}" librds
  only_smaller_in_ci scenario "${role%:*}_sees_kernel_restart" restart "${role#*:}" kernel
  only_smaller_in_ci scenario "${role%:*}_through_resets" resets "${role#*:}" 3
  only_smaller_in_ci scenario "${role%:*}_without_pings" without_pings "${role#*:}"
done
thorough_on_6_1 scenario rdma_node_answers_on_tcp rdma_node_answers_on_tcp
thorough_on_6_1 scenario module_holds_the_port module_holds_the_port

scenario_timeout=400
if [[ $KERNEL == 6.12 ]]; then
  thorough scenario smaller_through_200_resets resets a 100
  thorough scenario larger_through_200_resets resets b 100
fi
