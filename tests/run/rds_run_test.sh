# shellcheck shell=bash disable=SC2016 # Single quotes hold commands for an inner shell.
# shellcheck source=helpers.sh
source "$SOURCE/tests/run/helpers.sh"

test_arguments_input_and_status() {
  expect_status 7 rds-run sh -c 'cat; printf "[%s]" "$@"; exit 7' sh --help '' 'a b' <<<input
  [[ $(<out) == $'input\n[--help][][a b]' ]] || fail "the input or the arguments changed"
  echo 'echo no interpreter' >script
  chmod +x script
  expect_status 0 rds-run -- ./script
  expect out '^no interpreter$'
  rds-run sh -c 'exit 0' <&- >&- 2>&-
}

test_adds_itself_to_the_environment_once() {
  skip_if_sanitized "ASan's runtime crashes in an ordinary program that preloads libm before it"
  LD_PRELOAD=libm.so.6 expect_status 0 rds-run rds-run printenv LD_PRELOAD LIBRDS_DEFAULT_HOST
  expect out '^libm.so.6:[^:]*/librds-preload.so$'
  expect out '^never$'
}

test_signals_reach_the_program() {
  rds-run bash -c 'trap "exit 5" USR1; touch ready; while sleep 0.1; do :; done' &
  eventually test -e ready
  kill -USR1 $!
  expect_exit 5 $!
  expect_status 137 rds-run sh -c 'kill -KILL $$'
  grep '^Sig[BI]' /proc/self/status >plain
  rds-run grep '^Sig[BI]' /proc/self/status | diff plain -
}

test_own_failures() {
  expect_status 125 rds-run
  expect err 'PROGRAM is required'
  expect_status 125 rds-run --jsno true
  expect err "unknown option '--jsno'"
  expect_status 127 rds-run no-such-program
  expect err '^rds-run: cannot run no-such-program: No such file'
  touch data
  expect_status 126 rds-run ./data
  expect err 'Permission denied'
  RDS_LINGER_MS=soon expect_status 125 rds-run true
  expect err "^rds-run: RDS_LINGER_MS='soon' is not valid"
  RDS_ATTACH_GROUP='no such group' expect_status 125 rds-run true
  expect err 'there is no such group'
}

test_static_program_is_refused() {
  need cc
  echo 'int main(void) { return 0; }' >main.c
  printf '#! %s -x\n' "$PWD/static" >script
  chmod +x script
  cc -static main.c -o static || skip "there is no static libc"
  cc -static-pie main.c -o static-pie
  for program in static static-pie script; do
    expect_status 126 rds-run "./$program"
    expect err 'static(-pie)? is statically linked'
  done
}

test_privileged_program_is_refused() {
  cp /bin/true privileged
  chown 61001 privileged || skip "only root can give a file away"
  chmod u+s privileged
  [[ $(findmnt -no OPTIONS -T .) != *nosuid* ]] || skip "$PWD is mounted nosuid"
  grep -q 'NoNewPrivs:.0' /proc/self/status || skip "no program gains privileges here"
  expect_status 126 rds-run ./privileged
  expect err 'is set-user-ID'
}

test_failed_bind_is_explained() {
  RDS_HOST=never expect_status 1 rds-run unmodified "$A" duplicates
  expect err "bind failed: no process hosts $A.*start rdsd"
  RDS_HOST=auto RDS_LINGER_MS=soon expect_status 1 rds-run unmodified "$A" duplicates
  expect err "socket failed: RDS_LINGER_MS='soon'"
}

test_installed_and_moved() {
  for app in rds-run rdsd; do
    cmake --install "$(dirname "$(command -v rds-run)")/../apps/$app" --prefix staged >install.log
  done
  mv staged prefix
  expect_status 0 prefix/bin/rds-run printenv LD_PRELOAD
  expect out "^$(realpath prefix)/lib"
  expect_status 0 prefix/bin/rds-run unmodified "$A" survives_exec
  [[ -s prefix/lib/systemd/system/rdsd.service ]] || fail "there is no unit"

  mv prefix/bin/rdsd .
  expect_status 0 env PATH="$PWD" prefix/bin/rds-run /bin/true
  expect_status 125 env PATH=/nowhere prefix/bin/rds-run /bin/true
  expect err 'cannot start rdsd: No such file'
  mv prefix 'with space'
  expect_status 125 'with space/bin/rds-run' true
  expect err 'no space or colon'
}

as_process_1() { unshare --pid --mount-proc --kill-child rds-run "$@"; }

init_duties() {
  expect_status 9 as_process_1 sh -c 'exit 9'
  expect_status 137 as_process_1 sh -c 'kill -KILL $$'
  expect_status 5 as_process_1 bash -c 'trap "exit 5" TERM; kill 1; while sleep 0.1; do :; done'
  # An orphan stays in /proc until it is reaped.
  expect_status 0 as_process_1 timeout 60 sh -c \
    'orphan=$(sleep 0.2 & echo $!); while [ -e /proc/$orphan ]; do sleep 0.1; done'
  expect_status 0 as_process_1 sh -c 'sleep 600 &'
}

test_as_process_1() {
  in_container init_duties
}

# The program is killed with a message queued for a peer that comes up only afterwards.
init_drains() {
  RDS_LINGER_MS=60000 as_process_1 sh -c 'unmodified "$A" --send-and-die "$B"; touch ended' &
  local container=$!
  eventually test -e ended
  RDS_HOST=auto RDS_STARTUP_HOLD_MS=60000 rds-run unmodified "$B" --receive
  expect_exit 0 "$container"
}

test_process_1_lets_queues_drain() {
  in_container init_drains
}
