# shellcheck shell=bash
# What a scenario can call, besides barrier and the programs of the build.

exec {never_ready}<> <(:)

# nap SECONDS: sleep without a fork, which is slow under emulation.
nap() { read -rt "$1" -u "$never_ready" || true; }

# on HOST COMMAND...: runs the command on that host only.
on() { if [[ $HOST == "$1" ]]; then "${@:2}"; fi; }

fail() { echo "$*" >&2 && exit 1; }
skip() { echo "$*" >&2 && exit 77; }

# eventually SECONDS COMMAND...: repeats the command until it succeeds.
eventually() {
  local deadline=$((SECONDS + $1))
  until "${@:2}"; do
    ((SECONDS <= deadline)) || fail "still false after $1 s: ${*:2}"
    nap 0.1
  done
}

# load_kernel_rds rdma|tcp: makes this host a kernel peer until the scenario ends.
load_kernel_rds() { modprobe "rds_$1"; }

unload_kernel_rds() {
  local module
  for module in rds_rdma rds_tcp rds; do
    [[ ! -d /sys/module/$module ]] || eventually 20 rmmod --syslog "$module"
  done
}

# impair [NETEM_OPTION]...: such as `impair loss 100%`, for what this host sends. No option heals.
impair() { tc qdisc change dev eth0 root netem limit 100000 "$@"; }

remove_device() { rdma link del rxe0; }
add_device() { rdma link add rxe0 type rxe netdev eth0; }
