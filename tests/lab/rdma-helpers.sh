# shellcheck shell=bash
# What the RDMA suites share.

export RDS_TRANSPORT=rdma

# kernel_on HOST: makes that host a kernel peer. `none` leaves librds on both.
kernel_on() {
  kernel_host=$1
  on "$1" load_kernel_rds rdma
  barrier loaded
}

is_librds() { [[ $HOST != "${kernel_host-none}" ]]; }

wrapper=() # A command that `run` puts in front of each program

# run PROGRAM ARGUMENT...: runs this host's build of it, and keeps what it prints for `shows`.
run() {
  local program=$1
  is_librds || program+=-kernel
  "${wrapper[@]}" "$program" "${@:2}" 2>&1 | tee /run/output
}

shows() { grep -Eq "$1" /run/output || fail "the output lacks: $1"; }

# with_locked_limit KIB COMMAND...
with_locked_limit() { prlimit --memlock=$(($1 * 1024)) setpriv --bounding-set -ipc_lock "${@:2}"; }

# start_flow OPTION...: returns once traffic flows both ways. It goes on until `end_flow`.
start_flow() {
  run traffic --info --started "$SHARED/$HOST.flows" --until "$SHARED/enough" "$@" "$SELF" "$PEER" &
  flow=$!
  eventually 60 test -e "$SHARED/$HOST.flows"
  barrier flowing
}

end_flow() {
  barrier ending
  touch "$SHARED/enough"
  wait "$flow"
}

# drop_input MATCH...: drops the RoCE packets that arrive and match this nftables expression.
drop_input() {
  nft -f - <<END
table inet lab {
  chain input {
    type filter hook input priority 0
    udp dport 4791 $* drop
  }
}
END
}

# Those for queue pair 1 whose MAD has the attribute of a disconnect request.
drop_disconnect_requests() { drop_input '@th,104,24 1 @th,352,16 0x15'; }

# How many of each kind of RDMA object exist on this host, such as "pd 1 cq 1 qp 1 ...".
rdma_resources() { rdma resource show | sed 's/^[^ ]* [^ ]* //'; }
resources_are() { [[ $(rdma_resources) == "$1" ]]; }
