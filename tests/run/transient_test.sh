# shellcheck shell=bash disable=SC2016 # Single quotes hold commands for an inner shell.
# The daemon that rds-run starts.
# shellcheck source=helpers.sh
source "$SOURCE/tests/run/helpers.sh"

# For an inner shell. It is bounded, in case the test fails first.
export await_go='for _ in $(seq 900); do [ -e go ] && break; sleep 0.1; done'

test_outlives_the_program_for_its_children() {
  # The child closes all that it has inherited, and binds long after the program has gone.
  rds-run bash -c 'unmodified "$A" duplicates
    (for fd in {3..200}; do exec {fd}>&-; done
    eval "$await_go"; exec unmodified "$A" duplicates) >child.out 2>&1 && touch done &' 2>err
  local host
  host=$(host_of "$A")
  sleep 1.5
  [[ $(host_of "$A") == "$host" ]] || fail "the host has gone"
  touch go
  eventually test -e 'done'
  eventually has_ended "$host"
}

test_holds_no_pipe_open() {
  # The daemon stays for the child, so the pipe would stay open for as long.
  rds-run sh -c 'unmodified "$A" duplicates; exec >/dev/null 2>&1 3>&-; eval "$await_go" &' \
    2>&1 3>&1 | timeout 60 cat >out
  is_hosted "$A" || fail "the host has gone"
  touch go
}

test_warnings_reach_each_user() {
  rds-run sh -c "touch started; $await_go" 2>first.err &
  eventually test -e started
  RDS_LOG=off rds-run sh -c "touch also; $await_go" 2>quiet.err &
  eventually test -e also
  rds-run sh -c 'unmodified "$A" --send-and-die "$B"; eval "$await_go"' 2>second.err &
  eventually grep -q "^librds: warning: .*$A:" second.err
  eventually grep -q "^librds: warning: .*$A:" first.err
  touch go
  wait
  [[ ! -s quiet.err ]] || fail "RDS_LOG=off is not quiet"
}

test_is_replaced_when_it_dies() {
  rds-run sh -c 'unmodified "$A" duplicates; touch ran; eval "$await_go"
    unmodified "$A" duplicates' 2>err &
  eventually test -e ran
  kill -KILL "$(host_of "$A")"
  eventually grep -q 'a new one has started' err
  touch go
  expect_exit 0 $!
}

test_a_program_that_became_another_user_goes_on_without_it() {
  ((EUID == 0)) || skip "only root can become another user"
  [[ -z $SANITIZERS ]] || skip "Python does not run under a sanitized rds-run"
  rds-run python3 -c '
import os, socket, sys
def open_socket(address):
    opened = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
    opened.bind((address, 4000))
    return opened
first = open_socket(sys.argv[1])
os.setuid(61001)
print("ready", flush=True)
first.recv(9)
open_socket(sys.argv[2]).sendto(b"still", first.getsockname())
assert first.recv(9) == b"still"' "$A" "$B" >out 2>err &
  eventually grep -q ready out
  kill -KILL "$(host_of "$A")"
  eventually is_hosted_by "$A" $!
  rds-run python3 -c '
import socket, sys
sender = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
sender.bind((sys.argv[2], 0))
sender.sendto(b"go", (sys.argv[1], 4000))' "$A" "$C"
  expect_exit 0 $!
}

test_launchers_race_to_start_and_with_its_exit() {
  local jobs=() job pause
  for _ in {1..8}; do
    rds-run unmodified "$A" child_closes 2>>err &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do expect_exit 0 "$job"; done
  for pause in 0.{45,46,47,48,49,50}; do
    sleep "$pause"
    expect_status 0 rds-run unmodified "$A" child_closes
  done
}

connections() { grep -c "@librds/$RDS_TCP_PORT/transient" /proc/net/unix; }
connections_exceed() { (($(connections) > $1)); }

# The connection waits in the backlog of a daemon that will never answer it.
test_launcher_meets_a_dying_daemon() {
  rds-run sh -c 'unmodified "$A" duplicates; touch ran; eval "$await_go"' 2>first.err &
  eventually test -e ran
  local host before
  host=$(host_of "$A")
  stop "$host"
  before=$(connections)
  rds-run unmodified "$A" duplicates 2>err &
  eventually connections_exceed "$before"
  kill -KILL "$host"
  expect_exit 0 $!
  touch go
}

test_is_not_started_needlessly() {
  local daemons='cat /proc/net/unix | grep -c "@librds/$RDS_TCP_PORT/transient"'
  RDS_TRANSPORT=loop expect_status 1 rds-run sh -c "unmodified $A duplicates || exit 2; $daemons"
  RDS_HOST=auto expect_status 1 rds-run sh -c "unmodified $A duplicates || exit 2; $daemons"
  # shellcheck disable=SC2119 # It hosts on demand.
  start_rdsd
  expect_status 1 rds-run sh -c "unmodified $A duplicates || exit 2; $daemons"
  [[ $(host_of "$A") == "$!" ]] || fail "the service is not the host"
}
