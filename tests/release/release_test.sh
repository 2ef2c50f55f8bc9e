# shellcheck shell=bash
# Today's library against the release: as its peer on TCP, and under its programs.
# shellcheck source=versions.sh
source "$SOURCE/tests/release/versions.sh"

export RDS_TRANSPORT=tcp

# exchange TODAYS_ADDRESS RELEASES_ADDRESS 'TODAY'S OPTIONS' 'THE RELEASE'S OPTIONS'
exchange() {
  local ours theirs
  read -ra ours <<<"$3"
  read -ra theirs <<<"$4"
  exec_traffic today "${ours[@]}" "$1" "$2" >today.out 2>&1 &
  local today=$!
  exec_traffic release "${theirs[@]}" "$2" "$1" >release.out 2>&1 &
  expect_exit 0 $!
  expect_exit 0 "$today"
}

expect_of_both() { expect today.out "$1" && expect release.out "$1"; }

# The smaller address opens the stream, so each version has to be tried in both roles.
in_both_orders() {
  need_release
  "$1" "$A" "$B"
  "$1" "$B" "$A"
}

mixed_sizes() {
  exchange "$@" '--count 600 --pings 3 --second' '--count 600 --pings 3'
  expect_of_both 'sent=600 received=600 .* pongs=3 .* peer_restarts=0'
  exchange "$@" '--count 600 --pings 3' '--count 600 --pings 3 --second'
  expect_of_both 'sent=600 received=600 .* pongs=3 .* peer_restarts=0'
  expect_of_both '^link .* transport=tcp .* peer=librds'
}

test_mixed_sizes() {
  in_both_orders mixed_sizes
}

resets() {
  exchange "$@" '--max-size 65536 --drops 20' '--max-size 65536'
  expect today.out 'reconnects=[2-9][0-9]'
  exchange "$@" '--max-size 65536' '--max-size 65536 --drops 20'
  expect release.out 'reconnects=[2-9][0-9]'
}

test_resets() {
  in_both_orders resets
}

# The sender checks that the unread port alone refuses, and that it takes messages again once read.
stopped_reader() {
  exchange "$@" '--max-size 65536 --slow-reader' '--max-size 65536'
  expect release.out 'enobufs=[1-9]'
  exchange "$@" '--max-size 65536' '--max-size 65536 --slow-reader'
  expect today.out 'enobufs=[1-9]'
}

test_stopped_reader() {
  in_both_orders stopped_reader
}

# Two unread messages congest a port. If news of a clearing were lost, its sender would stall.
congestion_with_resets() {
  local both='--max-size 4096 --drops 10'
  RDS_MAX_SOCKET_MESSAGES=2 exchange "$@" "$both" "$both"
  expect_of_both 'counter cong_update_received=[1-9][0-9]'
}

test_congestion_with_resets() {
  in_both_orders congestion_with_resets
}

through_rdsd() {
  rdsd "$1" 2>"rdsd-$1.log" &
  local daemon=$!
  eventually grep -qs hosting "rdsd-$1.log"
  exchange "$@" '--max-size 65536 --slow-reader' '--max-size 65536 --drops 10'
  expect release.out 'enobufs=[1-9]'
  kill "$daemon"
  expect_exit 0 "$daemon"
}

test_through_rdsd() {
  in_both_orders through_rdsd
}

# What today's node has learnt of one version must not be held against the next at that address.
peer_is_upgraded_and_rolled_back() {
  local version options=(--max-size 4096 --until enough)
  rm -f enough
  export RDS_MAX_SOCKET_MESSAGES=2
  exec_traffic today "${options[@]}" "$1" "$2" >today.out 2>&1 &
  local survivor=$!
  for version in release today release; do
    if [[ $! != "$survivor" ]]; then kill -KILL $! && expect_exit 137 $!; fi
    rm -f flows
    exec_traffic "$version" --started flows "${options[@]}" "$2" "$1" >"peer-$version.out" 2>&1 &
    eventually test -e flows
  done
  sleep 0.5
  touch enough
  expect_exit 0 $!
  expect_exit 0 "$survivor"
  expect today.out 'peer_restarts=2'
}

test_peer_is_upgraded_and_rolled_back() {
  in_both_orders peer_is_upgraded_and_rolled_back
}

test_each_end_loads_its_own_library() {
  need_release
  expect_library today "$release/build/bin/traffic"
  expect_library release "$release/build/bin/traffic"
}

# The release's own script says what they have to print.
test_examples_run_on_todays_library() {
  need_release
  unset RDS_TRANSPORT
  local examples=$release/build/examples name
  for name in hello echo_{server,client}{,_c} epoll_loop rdma_read failover unit_test; do
    expect_library today "$examples/$name"
  done
  for name in hello echo epoll_loop rdma_read failover unit_test; do
    LD_BIND_NOW=1 LD_LIBRARY_PATH=$(library_folder today) \
      "$release/source/tests/examples/run" "$name" "$examples"
  done
}

test_is_skipped_without_the_history() {
  mkdir -p archive/tests/release
  cp "$SOURCE/tests/release/build" archive/tests/release
  expect_status 77 archive/tests/release/build release
  expect release/skipped '^skipped: commit b456257 is not here'
  expect_status 77 env BUILD="$PWD" "$SOURCE/tests/tools/run-case" "$BUILD" \
    "$SOURCE/tests/release/release_test.sh" resets
  expect out '^skipped: commit b456257 is not here'
}
