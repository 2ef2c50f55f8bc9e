# shellcheck shell=bash
# shellcheck source=../run/helpers.sh
source "$SOURCE/tests/run/helpers.sh"

# Hosts $B for as long as the case runs.
start_host() {
  rds-stress --both-sides -r "$C" -s "$B" -p "$PORT" >hosts.out 2>&1 &
  eventually grep -q '^tsks' hosts.out
}

test_replies_and_summary() {
  start_host
  expect_status 0 rds-ping -c 12 -i 1ms -W 60 -I "$A" "$B"
  (($(grep -Ec '^ [ 0-9]{3}: [0-9]+ usec$' out) == 12)) || fail "not twelve replies"
  expect out '^12 sent, 12 answered, 0 lost \(0%\)$'
  expect_status 0 rds-ping -c 2 -i 0 -W 60 --json -I "$A" "$B"
  expect_json out 'map(.type) == ["reply", "reply", "summary"] and last.rtt_us.min > 0'
}

test_names_and_ipv6() {
  expect_status 0 rds-ping -c 1 -W 60 -q localhost
  expect out '^--- 127.0.0.1 from 127.0.0.1 ---$'
  grep -q '^0*1 ' /proc/net/if_inet6 || skip "no IPv6 here"
  expect_status 0 rds-ping -c 1 -W 60 -6 ::1
  expect out '^   1: [0-9]+ usec$'
}

test_says_why_nothing_answers() {
  rds-ping -i 0 -W 0.2 -n 1 -I "$A" "$C" >out 2>err &
  eventually grep -Eq '^ +[0-9]+: lost: nothing listens' out
  kill -INT $!
  expect_exit 1 $!
  expect out '^[0-9]+ sent, 0 answered, [1-9][0-9]* lost'
  expect err "no reply from $C: nothing listens"
}

test_errors_say_what_to_do() {
  expect_status 1 rds-ping -c 1 -I 192.0.2.77 "$B"
  expect err '192.0.2.77'
  expect_status 1 rds-ping -c 1 -4 ::1
  expect err "cannot resolve '::1' to an IPv4 address"
  RDS_TRANSPORT=pigeon expect_status 1 rds-ping -c 1 -I "$A" "$B"
  expect err "RDS_TRANSPORT='pigeon'"
}

test_hosts_its_address_and_leaves_it_to_a_server() {
  rds-ping -i 0.05 -I "$A" "$A" >ping.out &
  local ping=$!
  eventually grep -q usec ping.out
  is_hosted_by "$A" "$ping" || fail "it does not host its address"
  ! has_transient_daemon || fail "it has started a daemon"

  traffic --started started --until enough "$A" "$B" >server.out &
  local server=$!
  traffic --until enough "$B" "$A" >peer.out &
  eventually test -e started
  kill -INT "$ping"
  expect_exit 0 "$ping"
  eventually is_hosted_by "$A" "$server"
  touch enough
  expect_exit 0 "$server"
  expect_exit 0 $!
}

test_goes_on_when_its_host_is_killed() {
  start_rdsd "$A"
  local daemon=$!
  rds-ping -i 0.05 -W 1 -I "$A" "$A" >out &
  eventually grep -q usec out
  kill -KILL "$daemon"
  eventually is_hosted_by "$A" $!
  local answers
  answers=$(grep -c usec out)
  eventually awk "/usec/ { ++count } END { exit count <= $answers }" out
  kill -INT $!
  expect_exit 0 $!
}
