# shellcheck shell=bash disable=SC2016 # Single quotes hold commands for an inner shell.
# The tools read the settings as the library does.
# shellcheck source=../run/helpers.sh
source "$SOURCE/tests/run/helpers.sh"

use_amazon_rds() {
  export RDS_HOST=db.example.com RDS_HOSTNAME=db.example.com RDS_PORT=5432 RDS_DB_NAME=shop \
    RDS_USERNAME=admin RDS_PASSWORD=hunter2
}

expect_silence() { [[ ! -s err ]] || fail "something was written to stderr"; }

test_amazon_variables_disturb_no_tool() {
  use_amazon_rds
  expect_status 0 traffic --both-ends --count 50 --max-size 4096 "$A" "$B"
  expect_silence
  expect_status 0 rds-stress --both-sides -r "$A" -s "$B" -p "$PORT" -T 1 -z
  expect_silence
  expect_status 0 rds-ping -c 1 -W 60 -I "$C" "$C"
  expect_silence
  # Without a host, rds-info would say so on stderr.
  start_rdsd "$C"
  expect_status 0 rds-info
  expect_silence
}

test_rds_run_passes_on_amazons_host_and_still_starts_a_daemon() {
  use_amazon_rds
  export -f has_transient_daemon
  expect_status 0 rds-run bash -c 'has_transient_daemon && echo "$RDS_HOST" &&
    traffic-kernel --both-ends --count 50 --max-size 4096 "$A" "$B"'
  expect out '^db.example.com$'
  expect_silence
}

test_rds_run_leaves_the_short_name_to_the_program() {
  expect_status 1 rds-run printenv RDS_HOST
  # With a mode of its own, the second program refuses to attach to the daemon.
  expect_status 1 rds-run sh -c 'rds-ping -c 1 -W 60 -I "$A" "$A" &&
    RDS_HOST=only rds-ping -c 1 -I "$A" "$A"'
  expect err 'RDS_HOST=only rules out attaching'
}

test_tools_take_any_spelling() {
  export -f has_transient_daemon
  RDS_TRANSPORT=tcp LIBRDS_TRANSPORT=$' Loop\r' expect_status 1 rds-run bash -c has_transient_daemon
  RDS_HOST=db.example.com LIBRDS_HOST=AUTO expect_status 1 rds-run bash -c has_transient_daemon
  LIBRDS_TRANSPORT=LOOP expect_status 1 rds-stress -r "$A"
  expect err 'reaches no other process'
  RDS_TRANSPORT=loop LIBRDS_TRANSPORT=tcp expect_status 0 rds-run bash -c has_transient_daemon
}

test_a_near_miss_is_logged_once_and_without_its_value() {
  RDS_ALOW=hunter2 expect_status 0 rds-ping -c 1 -W 60 -I "$A" "$A"
  [[ $(<err) == 'librds: warning: RDS_ALOW is ignored: '*' did you mean RDS_ALLOW?' ]] ||
    fail "there is no such warning"
  (($(wc -l <err) == 1)) || fail "there is more than the warning"
  ! grep hunter2 out err || fail "the value was printed"
}
