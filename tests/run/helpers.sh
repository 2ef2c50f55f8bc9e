# shellcheck shell=bash
# What the cases in this folder share, besides the helpers of tests/tools/run-case.

skip() { echo "skipped: $*" && exit 77; }

# host_of ADDRESS: the process that hosts it, if any.
host_of() {
  rds-info --json --hosts | jq -r --arg address "$1" '.hosts[] | select(.address == $address) | .pid'
}
is_hosted() { [[ -n $(host_of "$1") ]]; }
is_hosted_by() { [[ $(host_of "$1") == "$2" ]]; }
has_transient_daemon() { grep -q "@librds/$RDS_TCP_PORT/transient" /proc/net/unix; }
has_ended() { [[ ! -e /proc/$1 ]] || grep -qs '^State:.Z' "/proc/$1/status"; }

has_stopped() { ! grep -h '^State:' "/proc/$1"/task/*/status | grep -v 'T (stopped)' >/dev/null; }

# stop PID: kill returns before the signal has stopped any thread, so this waits for them all.
stop() {
  kill -STOP "$1"
  eventually has_stopped "$1"
}

# start_rdsd [ADDRESS]...: its log is the file rdsd.log.
start_rdsd() {
  : >rdsd.log
  rdsd "$@" 2>rdsd.log &
  eventually grep -q hosting rdsd.log
}

# in_namespaces FUNCTION UNSHARE_OPTION...: runs the function as root of new namespaces.
in_namespaces() {
  local unshare=(unshare "${@:2}")
  ((EUID == 0)) || unshare+=(--map-root-user)
  "${unshare[@]}" true 2>refusal || skip "cannot make namespaces: $(<refusal)"
  "${unshare[@]}" bash -euo pipefail -c "$(declare -f); $1"
}

# As a container: whatever the function starts ends with it, and no packet leaves.
in_container() { in_namespaces "ip link set lo up; $1" --net --pid --mount-proc --kill-child; }
