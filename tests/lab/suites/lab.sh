# shellcheck shell=bash
# The lab's own faults and its traffic program, with the kernel on both hosts: if these fail,
# librds is not to blame.

kernel_to_kernel() {
  load_kernel_rds "$1"
  barrier loaded
  traffic-kernel --pings 3 --count 500 "${@:2}"
}

kernel_rdma() { kernel_to_kernel rdma --tos 37 "$SELF" "$PEER"; }
kernel_tcp_slow_reader() { kernel_to_kernel tcp --slow-reader "$SELF6" "$PEER6"; }

blackout_shows_as_a_stall() {
  kernel_to_kernel tcp --started "$SHARED/$HOST.flows" --until "$SHARED/enough" \
    "$SELF" "$PEER" >/run/result &
  eventually 60 test -e "$SHARED/$HOST.flows"
  barrier flowing
  impair loss 100%
  nap 2
  impair
  barrier healed
  touch "$SHARED/enough"
  wait $!
  cat /run/result
  grep -Eq 'longest_stall_ms=[0-9]{4}' /run/result
}

clock_is_the_tsc() { grep '^tsc' /sys/devices/system/clocksource/clocksource0/current_clocksource; }

scenario clock_is_the_tsc clock_is_the_tsc
scenario kernel_rdma kernel_rdma
scenario kernel_tcp_slow_reader kernel_tcp_slow_reader
scenario blackout_shows_as_a_stall blackout_shows_as_a_stall
