# shellcheck shell=bash
# shellcheck source=../run/helpers.sh
source "$SOURCE/tests/run/helpers.sh"

# rds-info fetches one section after another, so while a host changes they may disagree. Wait for a
# state that lasts, and then fetch the report that is to be checked.
info_satisfies() { rds-info --json >out && jq -e "$1" out >/dev/null; }

test_sees_another_process() {
  # At RDS_MAX_PEERS the tasks get no paths of their own, however much they contend.
  RDS_MAX_PEERS=1 RDS_IO=epoll rds-stress --both-sides -r "$A" -s "$B" -p "$PORT" -t 2 \
    >stress.out 2>&1 &
  eventually info_satisfies '[.connections[] | select(.state == "up" and .peer == "librds")]
    | length == 2'
  eventually info_satisfies '.counters.send_queued > 0 and (.sockets | length) == 4'
  expect_status 0 rds-info --json
  expect_json out "last | (.hosts | map([.address, .pid, .io]) | sort)
    == [[\"$A\", $!, \"epoll\"], [\"$B\", $!, \"epoll\"]]"
  expect_json out 'last | (.sockets | length) == 4 and (.tcp_streams | length) == 2
    and .counters.send_queued > 0'

  expect_status 0 rds-info
  expect out "^ *$A +$B +0 +[0-9]+ +[0-9]+ --C- +tcp librds "
  expect out "^ *$B +$((PORT + 2)) +0.0.0.0 +0 "
  expect out "^ *$A +$B +0 +tcp 0( [-0-9T:]+Z){2} +- +[1-9][0-9]* --C-$"
  expect out "^ *$B +$((PORT + 2)) +yes +(yes|no)( +[0-9]+){5}$"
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

test_an_error_is_marked_once_it_is_over() {
  rds-ping -i 0.1 -W 120 -I "$A" "$C" >ping.out 2>&1 &
  eventually info_satisfies 'any(.connections[]; .error | test("nothing listens"))'
  start_rdsd "$C"
  eventually grep -q usec ping.out
  expect_status 0 rds-info -n --json
  expect_json out "last | any(.connections[]; .local == \"$A\" and .error == \"\" and .last_error != \"\")"
  expect_status 0 rds-info -b
  expect out '^    LastError: \(recovered\) '
  ! grep -E '.{121}' out || fail "a line is too long"
}

test_counts_what_a_port_of_rdsd_drops() {
  RDS_STARTUP_HOLD_MS=0 start_rdsd "$A" "$B"
  RDS_LINGER_MS=60000 expect_status 137 rds-run unmodified "$A" --send-and-die "$B"
  eventually info_satisfies 'any(.ports[]; .dropped_messages > 0)'
  expect_status 0 rds-info -P --prometheus
  expect out "^rds_port_dropped_messages_total\{address=\"$B\",port=\"4000\"\} 1$"
  expect out "^rds_port_bound\{address=\"$B\",port=\"4000\"\} 0$"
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

# expect_check NAME STATUS DETAIL_REGEX: in the JSON of the last run.
expect_check() {
  expect_json out "last | any(.checks[]; .check == \"$1\" and .status == \"$2\"
    and (.detail | test(\"$3\")) and (.status == \"ok\" or .remedy != \"\"))"
}

test_check_passes_beside_a_host() {
  export RDS_TRANSPORT=tcp
  rds-stress --both-sides -r "$A" -s "$B" -p "$PORT" >stress.out 2>&1 &
  eventually info_satisfies '.hosts | length == 2'
  expect_status 0 rds-info --check
  expect out '^Ready for tcp\.$'
  RDS_PASSWORD=secret expect_status 0 rds-info --check --json
  expect_json out "last | .ready and .transports == [\"tcp\"] and .kernel == \"$(uname -r)\"
    and .page_size == $(getconf PAGESIZE) and .settings.RDS_TRANSPORT == \"tcp\""
  ! grep secret out || fail "it shows a variable that is not a setting"
}

test_check_agrees_with_the_library_about_io_uring() {
  export RDS_TRANSPORT=tcp RDS_IO=uring
  local status=0
  rds-stress --both-sides -r "$A" -s "$B" -p "$PORT" -T 1 >stress.out 2>&1 || status=$?
  expect_status "$status" rds-info --check --json
  expect_check io_uring "$( ((status == 0)) && echo ok || echo failed)" .
}

test_check_reports_settings_and_limits() {
  RDS_LOG=loud expect_status 1 rds-info --check --json
  expect_check settings failed 'RDS_LOG.*loud'
  ulimit -Sn 200
  RDS_TRANSPORT=tcp RDS_ALOW=10.0.0.0/8 expect_status 0 rds-info --check --json
  expect_check settings warning RDS_ALOW
  expect_check descriptors warning 'is 200,'
}

# The passive side's control port stands for any program that listens on every address.
test_check_finds_a_taken_port() {
  unshare -rn true 2>/dev/null || skip "no network namespace can be made"
  need nsenter
  unshare -rn rds-stress -p "$RDS_TCP_PORT" >stress.out 2>&1 &
  eventually grep -qi ":$(printf %04x "$RDS_TCP_PORT") 0*:0000 0A" "/proc/$!"/net/tcp{,6}
  expect_status 1 nsenter -t $! -U -n --preserve-credentials rds-info --check --json
  expect_check tcp_port failed "another program holds TCP port $RDS_TCP_PORT"
}
