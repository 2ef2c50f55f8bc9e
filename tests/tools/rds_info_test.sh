# shellcheck shell=bash

info_satisfies() { rds-info --json >out && jq -e "$1" out >/dev/null; }

test_sees_another_process() {
  RDS_IO=epoll rds-stress --both-sides -r "$A" -s "$B" -p "$PORT" -t 2 >stress.out 2>&1 &
  eventually info_satisfies '[.connections[] | select(.state == "up" and .peer == "librds")]
    | length == 2'
  expect_json out "last | (.hosts | map([.address, .pid, .io]) | sort)
    == [[\"$A\", $!, \"epoll\"], [\"$B\", $!, \"epoll\"]]"
  expect_json out 'last | (.sockets | length) == 4 and (.tcp_streams | length) == 2
    and .counters.send_queued > 0'

  expect_status 0 rds-info
  expect out "^ *$A +$B +0 +[0-9]+ +[0-9]+ --C- +tcp librds "
  expect out "^ *$B +$((PORT + 2)) +0.0.0.0 +0 "
  expect out "^ *$A +$! +rds-stress +2 +1 +tcp +epoll .*RDS_IO"

  expect_status 0 rds-info --prometheus
  expect out "^rds_connection_up\{local=\"$A\",remote=\"$B\",transport=\"tcp\",tos=\"0\"\} 1$"
  ! grep -Ev '^(# (HELP|TYPE) rds_.*|rds_[a-z0-9_]+(\{.*\})? [0-9]+)$' out || fail "bad lines"
}

test_shows_why_a_connection_is_down() {
  rds-ping -c 1 -W 120 -I "$A" "$C" >ping.out 2>&1 &
  eventually info_satisfies 'any(.connections[]; .last_error | test("nothing listens"))'
  expect_status 0 rds-info -n -s
  expect out " $C .* (----|-c--) +tcp .*nothing listens"
  expect out " $C +0 +0 +[0-9]+ +0$"
}

test_watching_creates_no_host() {
  rds-info --watch 20ms --json >watch.out &
  eventually awk 'END { exit NR < 3 }' watch.out
  expect_status 0 rds-info -H
  expect err 'no librds host found'
  kill -TERM $!
  expect_exit 0 $!
  expect_json watch.out 'all(.hosts == [] and .connections == [])'
}

test_leaves_out_its_own_socket() {
  expect_status 0 rds-info -ak --json
  expect_json out 'last | .sockets == []'
}
