# shellcheck shell=bash

# Sets $passive to its process.
start_passive() {
  rds-stress -p "$PORT" "$@" >passive.out 2>passive.err &
  passive=$!
  eventually grep -qs waiting passive.out passive.err
}

active() { rds-stress -r "$A" -s "$B" -p "$PORT" --start-timeout 60 "$@"; }

test_two_processes() {
  start_passive -r "$B"
  expect_status 0 active -t 4 -d 8 -q 8k -v -T 2 -c --show-params --show-histogram
  expect_exit 0 "$passive"
  expect out '^tsks   tx/s   rx/s  tx\+rx K/s    mbi K/s    mbo K/s tx us/c   rtt us cpu %$'
  (($(grep -Ec '^   4( +[0-9]+){2}( +[0-9]+\.[0-9]{2}){6}$' out) == 2)) || fail "not two rows"
  expect out '^-{45}$'
  expect out '^   4 +[1-9][0-9]* +[1-9].*  \(average\)$'
  expect out '^round trip us: min .* p50 .* p99.9 .* max '
  expect out '^ +32768 +[0-9]+$'
  expect passive.out 'request bytes +8192'
  expect passive.out ' -1\.00  \(average\)$'
}

test_json_with_tos_and_one_way() {
  start_passive -r "$B" --json
  expect_status 0 active -o -Q 37 -T 2 --json
  expect_exit 0 "$passive"
  expect_json out 'map(.type) == ["interval", "interval", "summary"]'
  expect_json out 'last | .ok and .acks_received > 0 and .requests_received == 0
    and (.rtt_us | .min <= .p50 and .p50 <= .p99 and .p99 <= .max)'
  expect_json passive.out 'last | .ok and .requests_sent == 0 and .parameters.tos == 37'
}

reconnects_are() {
  rds-info -n --json >info
  [[ $(grep -Eo '"reconnects": ?[0-9]+' info | grep -Eo '[0-9]+' | sort -n | tail -1) -ge $1 ]]
}

test_async_goes_on_through_a_reset() {
  start_passive -r "$B" --json
  rds-stress -r "$A" -s "$B" -p "$PORT" --start-timeout 60 --async -d 4 -v --json >run 2>run.err &
  local run=$!
  eventually grep -Eq '"confirmed_sends": ?[1-9]' run
  expect_status 0 rds-stress --reset -r "$A" -s "$B"
  eventually reconnects_are 1
  kill -INT "$run"
  expect_exit 0 "$run"
  expect_exit 0 "$passive"
  expect_json run 'last | .ok and .parameters.async'
  expect_json passive.out 'last | .ok and .parameters.async'
}

test_both_sides_on_loop() {
  export RDS_TRANSPORT=loop
  expect_status 0 rds-stress --both-sides -t 2 -d 2 -v -D 8k -T 2 -z --rdma-key-o-meter
  expect out '^RDMA keys: [1-9]'
  expect out '^   2( +[1-9][0-9.]*){5}.*\(average\)$'
  expect_status 0 rds-stress --both-sides -r fd00::1 -s fd00::2 -v -T 1 --show-perfdata
  expect out '^::nr_tasks:count,.*,send_queued:count'
  (($(grep '^::' out | awk -F, '{ print NF }' | uniq | wc -l) == 1)) || fail "ragged CSV"
  expect_status 1 rds-stress -r "$A" -s "$B"
  expect err 'add --both-sides'
}

test_abort_and_cancel() {
  RDS_TRANSPORT=loop expect_status 0 rds-stress --both-sides --abort-after 2 --cancel-sent-to \
    --show-outliers 1
  expect out '^RDS_CANCEL_SENT_TO from 127.0.0.1:4001 to 127.0.0.2:4001 took'
  expect out '^outlier: '
}

test_fails_when_nothing_moves() {
  RDS_TCP_PORT=$((RDS_TCP_PORT - 10000)) start_passive -r "$B"
  expect_status 1 active -T 1 --start-timeout 1 --json
  expect err 'rds-stress: nothing moved: nothing listens'
  expect_json out 'last | .ok == false and .rtt_us == null'
  expect_exit 1 "$passive"
}

test_fails_when_traffic_stops_for_good() {
  start_passive -r "$B"
  rds-stress -r "$A" -s "$B" -p "$PORT" --start-timeout 60 >out 2>err &
  eventually grep -Eq '^   1 +[1-9]' out
  kill -STOP "$passive"
  # shellcheck disable=SC2016 # It is awk's.
  eventually awk '/^   1 / { silent = $4 == 0 ? silent + 1 : 0 } END { exit silent < 10 }' out
  kill -INT $!
  expect_exit 1 $!
  expect err 'nothing moved in the last [0-9]+ s'
}

test_fails_when_the_passive_side_dies() {
  start_passive -r "$B"
  active -T 0 >out 2>err &
  eventually grep -q '^   1 ' out
  kill -KILL "$passive"
  expect_exit 1 $!
  expect err 'the passive side ended the run early'
}

test_ctrl_c_prints_the_summary() {
  start_passive -r "$B"
  rds-stress -r "$A" -s "$B" -p "$PORT" --start-timeout 60 >out &
  eventually grep -Eq '^   1 +[1-9]' out
  kill -INT $!
  expect_exit 0 $!
  expect_exit 0 "$passive"
  expect out '\(average\)$'
}

test_errors_say_what_to_do() {
  expect_status 1 active
  expect err "cannot reach the passive side at $B:$PORT: .*--connect-retries"
  expect_status 1 rds-stress -r 192.0.2.77
  expect err '192.0.2.77 is not an address of this machine'

  start_passive -r "$B" -t 4
  expect passive.err 'tasks has no effect without -s'
  expect_status 1 rds-stress -r "$B" -p "$PORT"
  expect err 'choose another with -p'
  expect_status 1 active -D 4k
  expect err "cannot bind $A:[0-9]+ for RDMA: "
  expect err '; -D needs an address on an RDMA device, or RDS_TRANSPORT=loop with --both-sides$'
  ! grep 'RDS_TRANSPORT=tcp' err || fail "it advises TCP"
  expect_exit 1 "$passive"
}

test_json_reports_a_run_that_cannot_start() {
  expect_status 1 active --json
  expect_json out 'map([.type, .ok]) == [["summary", false]]
    and (last.error | test("cannot reach the passive side"))'
}

test_passive_side_checks_the_settings_first() {
  RDS_TRANSPORT=tpc expect_status 1 timeout 60 rds-stress -r "$B" -p "$PORT"
  expect err "RDS_TRANSPORT='tpc' is not valid"
}

test_runs_out_of_descriptors_only_at_the_hard_limit() {
  export RDS_TRANSPORT=loop
  ulimit -Sn 64
  expect_status 0 rds-stress --both-sides -t 20 -T 1
  ulimit -n 64
  expect_status 1 rds-stress --both-sides -t 20 -T 1
  expect err 'Too many open files; raise .ulimit -n.$'
}

test_passive_side_refuses_nonsense() {
  start_passive -r "$B"
  printf 'x%.0s' {1..59} >"/dev/tcp/$B/$PORT"
  expect_exit 1 "$passive"
  expect passive.err 'cannot do the run that the active side sent: -t/--tasks is 30840'
}

# call_as_oracle SIZE: opens descriptor 3, and plays Oracle's active side up to the size of its JSON.
call_as_oracle() {
  local zeros='\0\0\0\0' address
  # shellcheck disable=SC2086 # The address is split into its four numbers.
  address=$(printf '\\x%02x' ${A//./ })
  exec 3<>"/dev/tcp/$B/$PORT"
  {
    printf '%b' "2.0.7\0\0\0json$zeros" '\0\0\0\x01' '\0\0\x04\0' '\0\0\x01\0' "$zeros$zeros"
    printf '%b' "$address" '\x0f\xa0\0\x01' "$zeros$zeros$zeros$zeros" '\0\0\0' '\0\0\0\x01'
    printf '%b' "$zeros$zeros" '\0\0' '\0'
  } >&3
  [[ $(head -c 1 <&3) == a ]] || fail "the passive side did not ask for the JSON"
  printf '%b' "$1" >&3
}

test_passive_side_answers_oracles_json() {
  start_passive -r "$B"
  call_as_oracle '\x13\0\0\0'
  printf '{"always_bursty":1}\0' >&3
  head -c 25 <&3 >answer
  printf '\x14\0\0\0{"always_bursty":1}\0\0' | cmp - answer
}

test_passive_side_refuses_endless_json() {
  start_passive -r "$B"
  call_as_oracle '\xff\xff\xff\xff'
  expect_exit 1 "$passive"
  expect passive.err 'its JSON options have 4294967295 bytes'
}
