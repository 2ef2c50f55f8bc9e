# shellcheck shell=bash disable=SC2034 # The runner reads its variables.
# librds on what real deployments have, as far as Soft-RoCE and tests/rdma/imitation can show it.
# shellcheck source=tests/lab/rdma-helpers.sh
source "$SOURCE/tests/lab/rdma-helpers.sh"

# imitate PROFILE: for what `run` starts from now on, unless this host is a kernel peer.
imitate() {
  if is_librds; then wrapper+=(env "IMITATE=$1" "LD_PRELOAD=$BUILD/lib/libimitation.so"); fi
}

# messages PROFILE KERNEL_HOST [OPTION]...: small ones, which are inlined, and then large ones.
messages() {
  local drops=()
  kernel_on "$2"
  imitate "$1"
  if [[ $HOST == a ]]; then drops=(--drops 2); fi
  RDS_IB_PACK=0 run traffic --count 300 --max-size 180 "${@:3}" "$SELF" "$PEER"
  barrier small
  run traffic --count 100 --max-size 100000 --info "${drops[@]}" "${@:3}" "$SELF" "$PEER"
  on a shows 'reconnects=[1-9]'
}

# operations PROFILE KERNEL_HOST PART...
operations() {
  kernel_on "$2"
  imitate "$1"
  on a run one-sided initiator "$SELF" "$PEER" "${@:3}"
  on b run one-sided owner "$SELF" "$PEER"
  barrier transferred
}

# client_and_server CASE [COUNT]
client_and_server() {
  on a run rdma-cases "$1" "$SELF" "$PEER" "${@:2}"
  on b run rdma-cases serve "$SELF"
}

# with PROFILE COMMAND...
with() { imitate "$1" && "${@:2}"; }

# with_8_mib COMMAND...: on a device that locks its queues
with_8_mib() {
  wrapper=(with_locked_limit 8192)
  with mlx5 "$@"
}

# The kernel posts more receives only when it wakes, and 1 MiB takes 256 of them.
kernel_with_few_buffers() {
  kernel_on b
  on b sysctl -qw net.rds.ib.max_recv_wr=128
  barrier set
  run traffic --count 150 --timeout 30 "$SELF" "$PEER"
}

# setuid_at_both DROPS
setuid_at_both() {
  on a run rdma-cases after_setuid "$SELF" "$PEER" "$1"
  on b run rdma-cases serve "$SELF" setuid
}

# rejected_attempts COUNT [RECEIVE_BUFFERS]
rejected_attempts() {
  export RDS_IB_MAX_RECV_WR=${2-1024} RDS_RECONNECT_MAX_DELAY_MS=1
  on b export RDS_MAX_PEERS=1 RDS_LOG=error
  with_8_mib client_and_server rejected "$1"
}

# Two more devices, each on an interface that is bridged to the link.
add_two_devices() {
  # Otherwise each interface would answer for the address of another.
  sysctl -qw net.ipv4.conf.all.arp_ignore=1
  ip -batch - <<END
link add bridge type bridge
link add port1 type veth peer name eth1
link add port2 type veth peer name eth2
link set port1 master bridge mtu 9000 up
link set port2 master bridge mtu 9000 up
link set eth1 mtu 9000 up
link set eth2 mtu 9000 up
link set eth0 master bridge
link set bridge up
END
  rdma link add rxe1 type rxe netdev eth1
  rdma link add rxe2 type rxe netdev eth2
}

# move_address FROM TO: as a failover script does, it then tells the neighbours.
move_address() {
  ip address del "$SELF/24" dev "$1"
  ip address add "$SELF/24" dev "$2"
  busybox arping -q -U -c 1 -w 1 -I "$2" "$SELF" || true
}

has_logged() { grep -Eq "$1" /run/output; }

move_there_and_back() {
  move_address eth1 eth2
  eventually 30 has_logged 'is listening on rxe2'
  eventually 30 has_been_up 2
  move_address eth2 eth1
  eventually 30 has_logged 'is listening on rxe1'
  eventually 30 has_been_up 3
}

has_been_up() { (($(grep -c ' is up' /run/output) >= $1)); }

# moved_address KERNEL_HOST
moved_address() {
  kernel_on "$1"
  on a add_two_devices
  on a move_address eth0 eth1
  barrier bridged
  RDS_LOG=info start_flow --max-size 8192 --window 8 --max-stall 30000
  on a move_there_and_back
  end_flow
  barrier ended
  on a remove_two_devices
}

remove_two_devices() {
  rdma link del rxe1
  rdma link del rxe2
  move_address eth1 eth0
  ip link del bridge
  ip link del port1
  ip link del port2
}

# The server's socket takes descriptor 0, and rdma-core must not get 1 or 2.
standard_numbers_stay_free() {
  if [[ $HOST == b ]]; then
    rdma-cases serve "$SELF" <&- >&- 2>&- &
    eventually 60 is_listening_process $!
    # A placeholder may fill them for a moment.
    eventually 10 test ! -e /proc/$!/fd/1 -a ! -e /proc/$!/fd/2
  fi
  barrier opened
}

is_listening_process() { [[ $(rdma resource show cm_id) == *LISTEN*"pid $1 "* ]]; }

# At the end the server has its listener, the id that holds its device, and at most one attempt.
short_of_memory() {
  export RDS_RECONNECT_MAX_DELAY_MS=20
  if [[ $HOST == a ]]; then
    run rdma-cases reconnects "$SELF" "$PEER" 20
  else
    : >/run/output
    run rdma-cases serve "$SELF" short_of_memory &
    eventually 100 has_logged '^[1-9][0-9]+ allocations failed'
    eventually 20 holds_few_objects
  fi
}

holds_few_objects() { [[ $(rdma_resources) =~ \ qp\ [12]\ cm_id\ [23]\  ]]; }

without_registering() { RDS_IB_REUSE_KEYS=1 with mlx5 client_and_server without_registering; }

# As on a network where only one class is lossless, only DSCP 26 gets through.
fabric_qos() {
  tos_file=/run/config/rdma_cm/rxe0/ports/1/default_roce_tos
  mkdir -p /run/config
  mount -t configfs configfs /run/config
  mkdir /run/config/rdma_cm/rxe0
  echo 106 >$tos_file
  trap 'echo 0 >$tos_file' EXIT
  drop_input 'ip dscp != 26'
  barrier filtered
  RDS_IB_FABRIC_QOS=1 run traffic --count 100 --max-size 8192 "$SELF" "$PEER"
}

# Seven tries of 67 ms end within 2 s of silence, and those of the default would not.
ack_timeout() {
  RDS_IB_RETRY_COUNT=6 RDS_IB_ACK_TIMEOUT_MS=60 start_flow --max-size 8192 --window 8
  impair loss 100%
  nap 2
  impair loss 0%
  end_flow
  shows 'reconnects=[1-9]'
}

# faults PROFILE HOST...: the hosts whose device has them.
faults() {
  if [[ ${*:2} == *$HOST* ]]; then imitate "$1"; fi
  client_and_server through_faults 3
}

for profile in hfi1 hns mlx5 irdma smallest reset queue_errors refuses_srq; do
  case $profile in
    hfi1 | hns | smallest) scenario "${profile}_librds" messages "$profile" none ;;
    *) thorough scenario "${profile}_librds" messages "$profile" none ;;
  esac
  thorough scenario "${profile}_kernel" messages "$profile" b
  # The other two break connections at moments of their own, which one-sided does not expect.
  case $profile in
    reset | queue_errors) continue ;;
    irdma | refuses_srq) parts=(sizes errors) ;;
    *) parts=(sizes errors exact atomics) ;;
  esac
  thorough scenario "${profile}_one_sided" operations "$profile" none "${parts[@]}"
  thorough scenario "${profile}_one_sided_kernel" operations "$profile" b sizes errors
done
thorough scenario hns_service_level_13 messages hns none --tos 13
scenario pages_of_64_kib operations pages_64k none sizes exact atomics
scenario kernel_with_few_buffers kernel_with_few_buffers
thorough scenario setuid_keeps_connections setuid_at_both 0
scenario setuid_and_reconnects setuid_at_both 6
scenario standard_numbers_stay_free standard_numbers_stay_free
scenario without_registering without_registering
scenario fabric_qos fabric_qos
thorough scenario ack_timeout ack_timeout
scenario late_ibacm client_and_server late_ibacm
scenario fork_on_an_old_kernel with old_fork client_and_server forks
scenario short_of_memory short_of_memory
scenario resets_leak_nothing faults reset a
scenario queue_errors_spare_regions faults queue_errors a b
scenario 64_connections_in_8_mib with_8_mib client_and_server connections 64
thorough scenario burst_is_given_back with_8_mib client_and_server connections 4
thorough scenario rejected_attempts rejected_attempts 100 64
scenario_timeout=1200
thorough scenario 10000_rejected_attempts rejected_attempts 10000
scenario_timeout=120
# Last, because a failure would leave the address on the bridge.
scenario moved_address moved_address none
thorough scenario moved_address_kernel moved_address b
