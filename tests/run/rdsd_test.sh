# shellcheck shell=bash
# shellcheck source=helpers.sh
source "$SOURCE/tests/run/helpers.sh"

test_hosts_the_addresses_that_it_is_given() {
  start_rdsd "$A" "$B"
  [[ $(host_of "$A") == "$!" && $(host_of "$B") == "$!" ]] || fail "rdsd is not the host"
  RDS_HOST=never expect_status 0 traffic --both-ends --count 300 "$A" "$B"
  RDS_HOST=never expect_status 1 rds-ping -c 1 -I "${C%.*}.4" "$A"
  expect err 'no process hosts'
  expect_status 0 rds-ping -c 1 -W 60 -I "$C" "$A"
  kill -INT $!
  expect_exit 0 $!
}

test_hosts_on_demand_and_outlives_its_clients() {
  start_rdsd
  expect_status 0 traffic --both-ends --count 300 "$A" "$B"
  [[ $(host_of "$A") == "$!" && $(host_of "$B") == "$!" ]] || fail "rdsd is not the host"
  expect_status 1 rds-ping -c 1 -I 192.0.2.77 "$A"
  expect err '192.0.2.77'
  expect_status 1 rdsd
  expect err '^rdsd: another rdsd already hosts on demand$'
}

test_a_crash_leaves_nothing_behind() {
  for _ in 1 2 3; do
    start_rdsd "$A"
    expect_status 0 rds-ping -c 1 -W 60 -I "$B" "$A"
    kill -KILL $!
    expect_exit 137 $!
  done
  ! grep "@librds/.*/$A$" /proc/net/unix || fail "a name is left"
}

test_drains_on_sigterm() {
  start_rdsd "$A"
  local daemon=$!
  RDS_LINGER_MS=60000 expect_status 137 rds-run unmodified "$A" --send-and-die "$B"
  kill -TERM "$daemon"
  eventually grep -q 'then exiting' rdsd.log
  RDS_HOST=auto RDS_STARTUP_HOLD_MS=60000 expect_status 0 rds-run unmodified "$B" --receive
  expect_exit 0 "$daemon"
}

test_errors_name_the_cause() {
  expect_status 1 rdsd 192.0.2.77
  expect err '^rdsd: cannot host 192.0.2.77: '
  expect_status 1 rdsd 0.0.0.0
  expect err 'not the address of one host'
  RDS_TRANSPORT=loop expect_status 1 rdsd
  expect err 'RDS_TRANSPORT=loop'
  RDS_MAX_PEERS=many expect_status 1 rdsd
  expect err "RDS_MAX_PEERS='many'"
  expect_status 1 rdsd --transient </dev/null
  expect err 'only for rds-run'
  expect_status 1 rdsd --jsno
  expect err "unknown option '--jsno'"
  start_rdsd "$A"
  expect_status 1 rdsd "$B" "$A"
  expect err "^rdsd: cannot host $A: another process hosts"
}

test_tells_systemd_when_it_is_ready() {
  unmodified "$A" --await-ready "$PWD/notify" &
  local manager=$!
  eventually test -S notify
  NOTIFY_SOCKET=$PWD/notify rdsd "$A" 2>rdsd.log &
  expect_exit 0 "$manager"
  is_hosted "$A" || fail "it was not ready"
}

test_unit_is_valid() {
  need systemd-analyze
  sed "s|^ExecStart=rdsd|ExecStart=$(command -v rdsd)|; /^Documentation/d" \
    "$SOURCE/apps/rdsd/rdsd.service" >rdsd.service
  expect_status 0 systemd-analyze verify ./rdsd.service
  ! grep rdsd err || fail "systemd complains"
}

test_manuals() {
  need groff
  for tool in rdsd rds-run; do
    expect_status 0 groff -man -ww -Tascii "$SOURCE/docs/man/$tool.1"
    [[ ! -s err ]] || fail "groff complains about $tool.1"
    expect_status 0 "$tool" --help
    expect out '^Examples:'
    expect_status 0 "$tool" --version
    expect out "^$tool \(librds\) [0-9.]+$"
  done
}
