# shellcheck shell=bash
# Today's library against the release's, on RDMA. tests/release/build has to have run.
# shellcheck source=tests/lab/rdma-helpers.sh
source "$SOURCE/tests/lab/rdma-helpers.sh"
# shellcheck source=tests/release/versions.sh
source "$SOURCE/tests/release/versions.sh"

# exchange TODAYS_HOST 'TODAY'S OPTIONS' 'THE RELEASE'S OPTIONS'
exchange() {
  need_release
  local version=release options
  read -ra options <<<"$3"
  if [[ $HOST == "$1" ]]; then
    version=today
    read -ra options <<<"$2"
  fi
  run exec_traffic "$version" "${options[@]}" "$SELF" "$PEER"
  shows '^link .* transport=rdma .* peer=librds'
}

mixed_sizes() {
  exchange "$1" "--count 100 --pings 3 $2" "--count 100 --pings 3 $3"
  shows 'sent=100 received=100 '
}

stopped_readers() {
  local both='--count 100 --max-size 8192 --slow-reader'
  exchange "$1" "$both" "$both"
  shows 'enobufs=[1-9]'
}

# Two unread messages congest a port. If news of a clearing were lost, its sender would stall.
congestion_with_resets() {
  local both='--count 200 --max-size 4096 --drops 3'
  RDS_MAX_SOCKET_MESSAGES=2 exchange "$1" "$both" "$both"
  shows 'reconnects=([3-9]|[1-9][0-9])'
  shows 'counter cong_update_received=[1-9]'
}

scenario today_calls mixed_sizes a '' --second
thorough scenario release_calls mixed_sizes a --second ''
scenario stopped_readers stopped_readers b
scenario congestion_with_resets_today_smaller congestion_with_resets a
thorough scenario congestion_with_resets_today_larger congestion_with_resets b
