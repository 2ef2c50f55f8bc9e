# shellcheck shell=bash
# What the tools do when a hosting process is stopped, or goes away.
# shellcheck source=../run/helpers.sh
source "$SOURCE/tests/run/helpers.sh"

# Each request that a stopped host has not taken waits under its name, as does its listener.
expect_requests() {
  local count
  count=$(grep -c "@librds/$RDS_TCP_PORT/node/$2$" /proc/net/unix)
  ((count - 1 == $1)) || fail "the host of $2 was asked $((count - 1)) times instead of $1"
}

test_info_names_it_and_shows_the_others() {
  start_rdsd "$A" "$B"
  local stopped=$!
  stop "$stopped"
  expect_status 1 rds-info
  expect err "^rds-info: process $stopped hosts $A but does not answer"
  expect err "^rds-info: process $stopped hosts $B but does not answer"
  ! grep 'no librds host' err || fail "it denies that there is a host"
  expect_requests 1 "$A"

  start_rdsd "$C"
  expect_status 1 rds-info --json
  expect_json out "last | .hosts | map(.address) == [\"$C\"]"
}

test_watching_sees_it_come_back() {
  start_rdsd "$A"
  local daemon=$!
  stop "$daemon"
  rds-info --watch 20ms --json >out 2>err &
  eventually awk 'END { exit NR < 3 }' err
  expect_requests 1 "$A"
  kill -CONT "$daemon"
  eventually grep -q "\"$A\"" out
  kill -TERM $!
  expect_exit 0 $!
}

test_ping_asks_it_only_once() {
  start_rdsd "$A"
  stop $!
  expect_status 1 rds-ping -c 3 -i 0.1 -W 0.2 -I "$B" "$C"
  expect out '^3 sent, 0 answered, 3 lost'
  expect_requests 1 "$A"
}

test_a_signal_ends_a_ping_that_waits_for_it() {
  start_rdsd "$A" "$B"
  local daemon=$!
  rds-ping -n 1 -i 0.1 -W 3 -I "$A" "$B" >out 2>err &
  eventually grep -q usec out
  stop "$daemon"
  # The loss is reported just before the call that waits.
  eventually grep -q lost out
  kill -INT $!
  expect_exit 1 $!
  expect err '^rds-ping: still stuck 4 s after the signal'
}

test_a_stress_run_ends_in_order_without_it() {
  start_rdsd "$A" "$B"
  local daemon=$!
  rds-stress --both-sides -r "$A" -s "$B" -p "$PORT" --cancel-sent-to >out 2>err &
  eventually grep -Eq '^   1 +[1-9]' out
  stop "$daemon"
  kill -TERM $!
  expect_exit 0 $!
  expect out '\(average\)$'
}

test_ping_ends_with_a_summary_when_no_other_comes() {
  start_rdsd "$A" "$B"
  local daemon=$!
  RDS_HOST=never RDS_HOST_WAIT_MS=0 rds-ping -i 0.1 -W 60 --json -I "$A" "$B" >out 2>err &
  eventually grep -q reply out
  kill -TERM "$daemon"
  expect_exit 1 $!
  expect_json out 'last | .type == "summary" and .answered > 0 and (.last_error | test("lost its host"))'
}
