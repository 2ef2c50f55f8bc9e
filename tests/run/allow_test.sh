# shellcheck shell=bash
# RDS_ALLOW is the host's to apply, so a command that sets it needs a host with the same.
# shellcheck source=helpers.sh
source "$SOURCE/tests/run/helpers.sh"

# keep_pinging ADDRESS: a transient daemon hosts it for as long as the job lives.
keep_pinging() {
  rds-run rds-ping -q -i 0.2 -I "$1" "$1" >/dev/null &
  eventually is_hosted "$1"
}

ping_from() { rds-run rds-ping -c 1 -W 60 -I "$@"; }

test_commands_with_different_settings_run_side_by_side() {
  keep_pinging "$A"
  RDS_ALLOW=$C keep_pinging "$B"
  [[ $(host_of "$A") != "$(host_of "$B")" ]] || fail "they share a host"
  expect_status 1 rds-ping -c 1 -W 1 -I "$A" "$B"
  RDS_ALLOW=$C expect_status 1 ping_from "$B" "$A"
  expect out 'no range of RDS_ALLOW'
  expect_status 0 ping_from "$C" "$B"
}

test_a_plain_command_inherits_no_restriction() {
  RDS_ALLOW=10.0.0.0/8 keep_pinging "$A"
  start_rdsd "$C"
  expect_status 0 ping_from "$B" "$C"
}

test_a_transient_host_with_another_setting_refuses() {
  keep_pinging "$A"
  RDS_ALLOW=$B expect_status 1 rds-run unmodified "$A" duplicates
  expect err "RDS_ALLOW would be ignored: .* process $(host_of "$A") \(rdsd\), has none; give both"
}

has_no_lease() { (($(grep -c "@librds/$RDS_TCP_PORT/transient" /proc/net/unix) <= 1)); }

test_the_setting_ends_with_its_command() {
  start_rdsd "$C"
  expect_status 0 ping_from "$A" "$C"
  eventually has_no_lease
  RDS_ALLOW=10.0.0.0/8 expect_status 1 ping_from "$A" "$C"
  expect out 'no range of RDS_ALLOW'
  eventually has_no_lease
  expect_status 0 ping_from "$A" "$C"
}

test_rdsd_takes_the_same_ranges_or_none() {
  RDS_ALLOW=10.0.0.0/8,$B start_rdsd
  RDS_ALLOW=10.0.0.0/9,$B expect_status 1 ping_from "$A" "$A"
  expect err "RDS_ALLOW would be ignored: .* process $! \(rdsd\), has another; .*RDS_HOST=only"
  RDS_ALLOW=10.0.0.0/9,$B RDS_HOST=only expect_status 0 ping_from "$A" "$A"
  RDS_ALLOW="$B/32 10.1.2.3/8" expect_status 0 ping_from "$A" "$A"
  expect_status 1 ping_from "$A" "$C"
  expect out 'no range of RDS_ALLOW'
}

test_an_application_with_another_setting_refuses() {
  RDS_HOST=auto keep_pinging "$A"
  RDS_ALLOW=$B RDS_HOST=auto expect_status 1 ping_from "$A" "$A"
  expect err "RDS_ALLOW would be ignored: .* process $! \(rds-ping\), has none"
}
