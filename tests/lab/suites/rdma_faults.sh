# shellcheck shell=bash
# librds on RDMA through faults: nothing is lost or repeated, and traffic resumes within 10 s.
# shellcheck source=tests/lab/rdma-helpers.sh
source "$SOURCE/tests/lab/rdma-helpers.sh"

forced_drops() {
  if [[ $HOST == a ]]; then
    run traffic --drops 50 --count 500 --max-size 65536 --max-stall 10000 --info "$SELF" "$PEER"
    shows 'reconnects=(5[0-9]|[6-9][0-9])'
    shows 'send_retransmitted=[1-9]'
  else
    run traffic --count 500 --max-size 65536 --max-stall 10000 "$SELF" "$PEER"
  fi
}

# Four data sockets have a queue pair each with librds, and share the one with a kernel.
own_paths() {
  local options=(--count 300 --max-size 65536 --max-stall 10000)
  kernel_on "$1"
  if is_librds; then options+=(--own-paths --info); fi
  if [[ $HOST == a ]]; then options+=(--drops 5); fi
  run traffic "${options[@]}" "$SELF" "$PEER"
  if [[ $1 == none ]]; then
    shows 'peer=librds .* path=4 '
  elif grep -q ' path=' /run/output; then
    fail "there is a further path to a kernel"
  fi
}

# partition SECONDS RETRY_COUNT: Soft-RoCE takes a count of 7 as no limit. With 6 the queue pair fails
# after 4 s, as an adapter's would with 7. The bound on resuming is wide, because the machine may be
# busy; the output has the figure.
partition() {
  RDS_IB_RETRY_COUNT=$2 start_flow --max-size 65536 --max-stall $((($1 + 10) * 1000))
  impair loss 100%
  local began=${EPOCHREALTIME/./}
  nap "$1"
  impair loss 0%
  echo "partition_ms=$(((${EPOCHREALTIME/./} - began) / 1000))"
  end_flow
  shows 'longest_stall_ms=([2-9][0-9]{3}|[0-9]{5})'
}

# The removal returns only once librds has let go of the device.
cycle_device() {
  timeout 10 rdma link del rxe0
  add_device
}

device_removal() {
  start_flow --max-size 65536 --max-stall 13000
  on a cycle_device
  end_flow
  on a shows 'ib_device_removed=1'
}

# No event tells of the removal if ib_uverbs was loaded after the connection manager.
unannounced_device_removal() {
  if [[ $HOST == a ]]; then
    remove_device
    rmmod rdma_rxe rdma_ucm ib_uverbs
    [[ -d /sys/module/rdma_cm ]]
    modprobe -a ib_uverbs rdma_ucm rdma_rxe
    add_device
  fi
  device_removal
}

peer_killed_and_restarted() {
  if [[ $HOST == a ]]; then
    start_flow --max-size 65536
    end_flow
    shows 'peer_restarts=1'
    shows 'peer_restarted=1'
    return
  fi
  traffic --started /run/first.flows --until "$SHARED/enough" --max-size 65536 "$SELF" "$PEER" &
  eventually 60 test -e /run/first.flows
  eventually 60 test -e "$SHARED/a.flows"
  kill -KILL $!
  wait $! || true
  start_flow --max-size 65536 --max-stall 10000
  end_flow
}

# `a` never hears the reply, and dies while `b` waits for its confirmation.
reject_with_reason_4() {
  if [[ $HOST == b ]]; then
    RDS_LOG=debug traffic --second --count 100 --max-size 8192 "$SELF" "$PEER" 2>>"$SHARED/b.log"
    return
  fi
  touch "$SHARED/b.log"
  drop_input
  local tries accepts
  for ((tries = 0; tries < 10; tries++)); do
    accepts=$(count_accepts)
    traffic --ping-only "$SELF" "$PEER" &
    eventually 60 has_more_accepts "$accepts"
    kill -KILL $!
    wait $! || true
    nap 0.5
    if grep -q 'REJECTED, status 4, while accepting' "$SHARED/b.log"; then break; fi
  done
  grep 'REJECTED, status 4, while accepting' "$SHARED/b.log"
  nft flush ruleset
  run traffic --count 100 --max-size 8192 "$SELF" "$PEER"
}

count_accepts() { grep -c 'accepted a request' "$SHARED/b.log" || true; }
has_more_accepts() { (($(count_accepts) > $1)); }

unanswered_disconnects() {
  drop_disconnect_requests
  barrier deaf
  if [[ $HOST == a ]]; then
    run traffic --drops 3 --count 100 --max-size 8192 --max-stall 10000 --info "$SELF" "$PEER"
    shows 'reconnects=[3-9]'
  else
    run traffic --count 100 --max-size 8192 --info "$SELF" "$PEER"
    shows 'ib_listen_closed_stale=[1-9]'
  fi
}

# refused WORDS COMMAND...: the command has to fail, and say this.
refused() {
  if run "${@:2}" --ping-only "$SELF" "$PEER"; then fail 'it was not refused'; fi
  shows "$1"
}

errors_name_cause_and_remedy() {
  if [[ $HOST == a ]]; then
    refused 'locked-memory limit of 8 KiB .* 64 KiB at least .*ulimit -l' with_locked_limit 8 traffic
    remove_device
    refused 'is not on an RDMA device: this machine has none.*rdma link add' traffic
  else
    load_kernel_rds rdma
    refused 'RDMA port 18634 .* rds_rdma module.*modprobe -r rds_rdma' traffic
  fi
}

pools_shrink_to_64_kib() {
  run with_locked_limit 64 traffic --count 100 --max-size 20000 "$SELF" "$PEER"
  shows 'has only [0-9] of 1024 receive buffers.*ulimit -l'
}

# The owner can hold few regions at once, by its setting and by its locked-memory limit.
region_churn() {
  if [[ $HOST == a ]]; then
    run one-sided initiator "$SELF" "$PEER" churn
  else
    RDS_MAX_REGIONS=4 RDS_IB_MAX_RECV_WR=64 run with_locked_limit 700 one-sided owner "$SELF" "$PEER"
  fi
}

scenario forced_drops forced_drops
scenario own_paths own_paths none
thorough scenario own_paths_to_kernel own_paths b
scenario partition_3_s partition 3 7
thorough scenario partition_with_one_retry partition 3 1
thorough scenario partition_10_s partition 10 6
thorough scenario partition_30_s partition 30 6
scenario device_removal device_removal
scenario peer_killed_and_restarted peer_killed_and_restarted
scenario reject_with_reason_4 reject_with_reason_4
thorough scenario unanswered_disconnects unanswered_disconnects
scenario errors_name_cause_and_remedy errors_name_cause_and_remedy
scenario pools_shrink_to_64_kib pools_shrink_to_64_kib
thorough scenario region_churn region_churn
# Last, because it leaves the modules in that order.
thorough scenario unannounced_device_removal unannounced_device_removal
