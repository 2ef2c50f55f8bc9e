# shellcheck shell=bash
# Programs that were written for the kernel's RDS.
# shellcheck source=helpers.sh
source "$SOURCE/tests/run/helpers.sh"

test_fortified_program() {
  nm -D --undefined-only "$(command -v unmodified)" >imports
  for name in __poll_chk __ppoll_chk __read_chk __recv_chk __recvfrom_chk fcntl64; do
    expect imports " $name@"
  done
  expect_status 0 rds-run unmodified "$A"
  ! grep librds err || fail "the library complained"
}

test_program_that_hosts_itself() {
  for case in socket_and_pipe signal_interrupts signal_restarts duplicates number_is_reused \
    closes_everything_else child_closes eight_children_bind survives_exec vfork_child_tidies_up; do
    RDS_HOST=auto expect_status 0 rds-run unmodified "$A" "$case"
  done
}

test_program_that_is_linked_with_librds() {
  expect_status 0 rds-run traffic --both-ends --count 300 "$A" "$B"
}

# In a program built without ASan, a sanitized preload's leak check cannot see the library's thread.
ignore_leaks() { export ASAN_OPTIONS=${ASAN_OPTIONS-}:detect_leaks=0; }

qperf_on_loopback() {
  rds-run qperf &
  local client=("$SOURCE/tests/run/qperf-client" rds-run qperf --wait_server 60 --time 1 127.0.0.1)
  expect_status 0 "${client[@]}" rds_lat
  expect out '^ +latency += +[0-9.]+ [num]s$'
  cat out
  expect_status 0 "${client[@]}" rds_bw
  expect out '^ +(recv_)?bw += +[0-9.]+ [KMG]B/sec$'
  cat out
}

test_qperf() {
  need qperf
  ignore_leaks
  in_container qperf_on_loopback
}

test_cpython() {
  ignore_leaks
  /usr/bin/python3.11 -c 'import test.test_socket' || skip "libpython3.11-testsuite is not installed"
  expect_status 0 rds-run /usr/bin/python3.11 -m unittest -v \
    test.test_socket.BasicRDSTest test.test_socket.RDSTest
  (($(grep -c ' \.\.\. ok$' err) == 8)) || fail "not eight passes"
  expect err '^OK$'
}

test_library_exports_only_libc_and_the_api() {
  local bin libc
  bin=$(dirname "$(command -v rds-run)")
  libc=$(ldd "$bin/rds-run" | awk '$1 ~ /^libc\./ { print $3 }')
  names() { nm -D --defined-only "$@" | awk 'NF == 3 { sub(/@.*/, ""); print $3 }' | sort -u; }
  names "$bin/../lib/librds-preload.so" >exported
  expect exported '^rds_socket$'
  expect exported '^socket$'
  names "$libc" "$bin/../lib/librds.so" | comm -13 - exported >others
  [[ ! -s others ]] || fail "it exports more"
}
