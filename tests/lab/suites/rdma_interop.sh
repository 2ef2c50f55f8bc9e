# shellcheck shell=bash disable=SC2034 # The runner reads its variables.
# librds on RDMA with itself and with the kernel's rds_rdma, while nothing fails.
kernels=(6.12 6.1)
# shellcheck source=tests/lab/rdma-helpers.sh
source "$SOURCE/tests/lab/rdma-helpers.sh"

# mixed KERNEL_HOST FIRST_HOST 4|6 [OPTION]...: pings, then 2,000 messages each way.
mixed() {
  local options=("${@:4}" "$SELF" "$PEER") peer=plain count=2000
  [[ $3 == 4 ]] || options=("${@:4}" "$SELF6" "$PEER6")
  [[ $1 != none ]] || peer=librds
  kernel_on "$1"
  if [[ $HOST != "$2" ]]; then options+=(--second); fi
  run traffic --pings 3 --info "${options[@]}"
  # Messages go on past the count until the last drop has met a live link.
  [[ $* != *--drops* ]] || count='([2-9][0-9]{3}|[0-9]{5,})'
  shows "sent=$count received=$count .* lost=0 repeated=0 .* pongs=3"
  if is_librds; then
    shows "transport=rdma state=.* peer=$peer"
    if [[ $peer == plain ]]; then shows_no 'ib_tx_packed'; fi
  fi
}

shows_no() { ! grep -Eq "$1" /run/output || fail "the output has: $1"; }

# Each end in turn congests a port of its own, and the other has to meet ENOBUFS there alone.
slow_readers() {
  local reader
  kernel_on "$1"
  for reader in "${@:2}"; do
    if [[ $HOST == "$reader" ]]; then
      run traffic --count 100 --max-size 8192 --slow-reader "$SELF" "$PEER"
    else
      run traffic --count 100 --max-size 8192 "$SELF" "$PEER"
      shows 'enobufs=[1-9]'
    fi
    barrier "read_$reader"
  done
}

tos_in_a_capture() {
  kernel_on b
  if [[ $HOST == b ]]; then
    barrier captured
    return
  fi
  tcpdump -i eth0 -U --immediate-mode -Z root -w "$SHARED/a.pcap" "src $A and udp port 4791" \
    2>/run/tcpdump &
  eventually 30 grep -q listening /run/tcpdump
  run traffic --tos 37 --ping-only --info "$SELF" "$PEER"
  shows 'tos=37 sl=5'
  # A REQ is a MAD of attribute 0x10, with the service level in the high half of its byte 94.
  # Opcode 4 is a SEND on a reliable connection.
  eventually 10 has_packet 'udp[44:2] == 0x10 and udp[146] >> 4 == 5'
  eventually 10 has_packet 'udp[8] == 4 and ip[1] == 0x25'
  if has_packet 'udp[8] <= 4 and ip[1] != 0x25'; then fail 'data went out with another TOS'; fi
  barrier captured
}

has_packet() { [[ -n $(tcpdump -Z root -nr "$SHARED/a.pcap" "$1" 2>/dev/null) ]]; }

# downgrade KERNEL_HOST VERSION_OF_A VERSION_OF_B
downgrade() {
  kernel_on "$1"
  if [[ $HOST == a ]]; then
    eventually 60 has_listener_at_b
    RDS_PROTOCOL_VERSION=$2 RDS_LOG=debug run traffic --count 100 --max-size 8192 --info "$SELF" "$PEER"
    shows "reason 28, value [01]: the peer lacks version $2"
    shows 'ib_version_downgrade=1'
    shows 'queue pair is up at version 3\.1'
  else
    announce_listener &
    RDS_PROTOCOL_VERSION=$3 run traffic --count 100 --max-size 8192 --second "$SELF" "$PEER"
  fi
}

has_listener_at_b() { [[ -e $SHARED/listening ]]; }
is_listening() { [[ $(rdma resource show cm_id) == *LISTEN*:18634* ]]; }
announce_listener() { eventually 60 is_listening && touch "$SHARED/listening"; }

# one_sided KERNEL_HOST PART...: `a` is the initiator and `b` the owner.
one_sided() {
  kernel_on "$1"
  on a run one-sided initiator "$SELF" "$PEER" "${@:2}"
  on b run one-sided owner "$SELF" "$PEER"
  barrier transferred
}

# Both cards do RoCE, and the network drops it.
roce_is_dropped() {
  drop_input
  barrier blocked
  RDS_TRANSPORT=auto run traffic --count 300 --max-size 8192 --info "$SELF" "$PEER"
  shows 'now use TCP'
  shows 'sent=300 received=300 .* lost=0 repeated=0'
}

# A flow that never pauses may keep its sockets on TCP, and then a warning has to say so.
roce_gets_through_under_load() {
  drop_input
  barrier blocked
  RDS_TRANSPORT=auto start_flow --max-size 8192 --max-stall 60000
  nft delete table inet lab
  eventually 60 rdma_is_up
  eventually 60 has_printed 'takes over from TCP|sockets stay on TCP'
  end_flow
  shows 'now use TCP'
  shows 'lost=0 repeated=0'
}

# The programs are attached, so they can pause while their hosts settle what is on TCP. The host
# of `a` is killed once on each transport.
roce_gets_through_later() {
  export RDS_TRANSPORT=auto
  drop_input
  start_rdsd
  barrier blocked
  # shellcheck disable=SC2016 # The inner shell expands these.
  wrapper=(bash -c 'echo $$ >/run/program && RDS_HOST=never exec "$@"' -)
  start_flow --max-size 8192 --window 8 --max-stall 90000
  has_printed 'now use TCP' || fail "the sockets did not fall back"
  on a kill_and_start_rdsd
  await_traffic
  barrier taken_over

  kill -STOP "$(</run/program)"
  nft delete table inet lab
  eventually 60 has_printed 'takes over from TCP'
  barrier returned
  # From here on only RDMA can carry the flow to its end.
  nft 'add table inet lab; add chain inet lab input { type filter hook input priority 0; }
       add rule inet lab input meta l4proto tcp drop'
  kill -CONT "$(</run/program)"
  await_traffic
  on a kill_and_start_rdsd
  await_traffic
  end_flow
  shows 'lost=0 repeated=0'
}

has_printed() { grep -Eq "$1" "$SHARED/$HOST.out"; }

start_rdsd() {
  RDS_LOG=info rdsd "$SELF" &
  daemon=$!
  daemons=$((${daemons-0} + 1))
  eventually 60 has_had_hosts "$daemons"
}

has_had_hosts() { (($(grep -c "rdsd: hosting $SELF" "$SHARED/$HOST.out") >= $1)); }

kill_and_start_rdsd() {
  kill -KILL "$daemon"
  wait "$daemon" 2>/dev/null || true
  start_rdsd
}

received_bytes=/sys/class/net/eth0/statistics/rx_bytes
await_traffic() { eventually 60 has_received $(($(<$received_bytes) + 128 * 1024)); }
has_received() { (($(<$received_bytes) >= $1)); }

rdma_is_up() { [[ $(rdma resource show qp) == *RC*RTS* ]]; }

kernel_starts_late() {
  if [[ $HOST == a ]]; then
    RDS_TRANSPORT=auto run traffic --count 100 --max-size 8192 --info "$SELF" "$PEER"
    shows 'transport=rdma state=.* peer=plain'
    shows_no 'now use TCP'
  else
    nap 12
    load_kernel_rds rdma
    traffic-kernel --count 100 --max-size 8192 --second "$SELF" "$PEER"
  fi
}

if [[ $KERNEL == 6.12 ]]; then
  for variant in 4a 4b 6a 6b; do
    family=${variant:0:1} first=${variant:1}
    [[ $variant == 4a || $variant == 6b ]] && add=(scenario) || add=(thorough scenario)
    "${add[@]}" "librds_ipv${family}_${first}_first" mixed none "$first" "$family"
    for host in a b; do
      "${add[@]}" "kernel_on_${host}_ipv${family}_${first}_first" mixed "$host" "$first" "$family"
    done
  done
  thorough scenario slow_reader_librds slow_readers none b
  scenario slow_readers_with_kernel slow_readers b a b
  scenario tos_in_a_capture tos_in_a_capture
  scenario downgrade_librds downgrade none 4.1 3.1
  scenario downgrade_kernel downgrade b 5.0 ''
  scenario one_sided_librds one_sided none sizes errors exact atomics pointers
  scenario one_sided_kernel_owns one_sided b sizes errors
  scenario one_sided_kernel_initiates one_sided a sizes errors
  thorough scenario auto_where_roce_is_dropped roce_is_dropped
  thorough scenario auto_where_roce_gets_through_later roce_gets_through_later
  thorough scenario auto_where_roce_gets_through_under_load roce_gets_through_under_load
  thorough scenario auto_with_a_late_kernel kernel_starts_late
else
  scenario kernel_on_b_ipv4_a_first mixed b a 4
  scenario librds_ipv6_with_drops mixed none b 6 --max-size 8192 --drops 5
fi
