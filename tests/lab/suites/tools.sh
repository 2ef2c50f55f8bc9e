# shellcheck shell=bash
# The tools against the kernel's RDS, and the dissector on what crosses the link.

# has_line FILE REGEX: grep without a fork, which takes seconds on an emulated CPU under load.
has_line() {
  local line
  [[ -e $1 ]] || return
  while IFS= read -r line; do [[ ! $line =~ $2 ]] || return 0; done <"$1"
  return 1
}

# has_moved FIELD: a row so far has it above 0.
has_moved() { has_line "$SHARED/$HOST.json" "\"$1\":[1-9]"; }

# start_stress PROGRAM_A PROGRAM_B ACTIVE_HOST OPTION...: one side of a run, in the background.
start_stress() {
  local program=$1
  [[ $HOST == a ]] || program=$2
  if [[ $HOST == "$3" ]]; then
    barrier listening
    nice "$program" -r "$SELF" -s "$PEER" --start-timeout 60 --json "${@:4}" >"$SHARED/$HOST.json" &
  else
    nice "$program" -r "$SELF" --start-timeout 60 --json >"$SHARED/$HOST.json" &
    eventually 60 has_line "$SHARED/$HOST.out" waiting
    barrier listening
  fi
}

# stress_against_kernel TRANSPORT ACTIVE_HOST OPTION...: librds on a. It runs until both sides have
# reported progress, however long that takes here.
stress_against_kernel() {
  on b load_kernel_rds "$1"
  export RDS_TRANSPORT=$1
  start_stress rds-stress rds-stress-kernel "$2" -t 4 -d 8 -v "${@:3}"
  local side=$! field fields=(acks_received requests_received)
  [[ " $* " != *' -D '* ]] || fields+=(rdma_in_kib_per_s rdma_out_kib_per_s)
  for field in "${fields[@]}"; do eventually 60 has_moved "$field"; done
  barrier moved
  on "$2" kill -INT "$side"
  wait "$side"
  tail -n 1 "$SHARED/$HOST.json" | grep '"ok":true'
}

on_ipv6() { SELF=$SELF6 PEER=$PEER6 "$@"; }

# ping_kernel TRANSPORT
ping_kernel() {
  export RDS_TRANSPORT=$1
  if [[ $HOST == a ]]; then
    nice rds-ping -i 1 -W 0.5 "$PEER" >"$SHARED/ping" &
    eventually 60 has_line "$SHARED/ping" 'lost: .*listens'
  fi
  barrier unanswered
  on b load_kernel_rds "$1"
  barrier loaded
  [[ $HOST == a ]] || return 0
  rds-ping -c 10 -i 0 -W 60 -Q 37 "$PEER6" | grep '^10 sent, 10 answered'
  eventually 60 has_line "$SHARED/ping" '^ +[0-9]+: [0-9]+ usec$'
  kill -INT $!
  wait $!
}

# capture TRANSPORT PROGRAM_A PROGRAM_B OPTION...: the first packets of a run, connect included.
capture() {
  local program=$2 sniffer side
  [[ $HOST == a ]] || program=$3
  [[ $program != *-kernel ]] || load_kernel_rds "$1"
  if [[ $HOST == a ]]; then
    tcpdump -i eth0 -B 32768 -c 400 -w /run/capture.pcap udp port 4791 or tcp port 16385 \
      2>"$SHARED/tcpdump" &
    sniffer=$!
    eventually 60 has_line "$SHARED/tcpdump" listening
  fi
  # One way, so that it is host a that connects.
  RDS_TRANSPORT=$1 start_stress "$2" "$3" a -v -o "${@:4}"
  side=$!
  if [[ $HOST == a ]]; then
    wait "$sniffer"
    cp /run/capture.pcap "$SHARED"
    eventually 60 has_moved acks_received
    kill -INT "$side"
  fi
  wait "$side"
}

# expect_decoded FILTER...: each matches a packet, and no payload is malformed or left over.
expect_decoded() {
  local undecoded='_ws.malformed or _ws.lua.error or rds.unknown or rds.bad_header' counts
  undecoded+=' or (infiniband.bth.opcode <= 4 and not rds)'
  command -v tshark >/dev/null || { echo "tshark is not installed" && exit 77; }
  tshark -X "lua_script:$SOURCE/apps/wireshark/rds.lua" -r capture.pcap -q \
    -z "io,stat,0$(printf ,%s "$undecoded" "$@")" | tee statistics
  # The row has a count of packets and of bytes for each filter.
  counts=$(awk -F '|' '/<>/ { for (i = 3; i < NF; i += 2) if ($i ~ /[0-9]/) printf "%d ", $i }' \
    statistics)
  [[ $counts =~ ^0\ ([1-9][0-9]*\ ){$#}$ ]]
}

inspect_capture_kernel_rdma() {
  expect_decoded 'rds_cm.kind == "request" and rds_cm.tos == 37 and rds_cm.src6 == 2001:db8::1' \
    'rds_cm.kind == "reply" and rds_cm.version == "3.1"' \
    'rds.len == 9216 and rds.offset == 8192' rds.ext.dest_key rds.ext.rdma_key rds.rdma_data
}
inspect_capture_kernel_tcp() {
  expect_decoded 'rds.kind == "map"' 'rds.ext.paths == 8' 'rds.len == 9216 and rds.dport == 4001'
}
inspect_capture_librds_rdma() {
  expect_decoded 'rds_cm.version == "4.1"' 'rds.greeting.packing == 1' rds.packed
}
inspect_capture_librds_tcp() { expect_decoded 'rds.greeting.tcp_acks == 1' 'rds.ack > 0'; }
inspect_capture_reject() {
  expect_decoded 'rds_cm.version == "5.0"' 'rds_cm.reject_value == 1' 'rds.kind == "data"'
}

# check_says STATUS REGEX [COMMAND_PREFIX]...
check_says() {
  local status=0
  "${@:3}" rds-info --check >"$SHARED/check" || status=$?
  cat "$SHARED/check"
  ((status == $1)) && has_line "$SHARED/check" "$2"
}

check_host() {
  [[ $HOST == a ]] || return 0
  check_says 0 '^Ready for rdma and tcp'
  has_line "$SHARED/check" "^ok +rdma_address +rxe0 port 1 has $SELF"
  rds-info --check --json | grep '"max_qp_wr":[1-9]'
  check_says 1 '^failed +locked_memory +the limit is 16 KiB' \
    prlimit --memlock=16384 setpriv --bounding-set -ipc_lock
  load_kernel_rds rdma
  load_kernel_rds tcp
  check_says 1 '^failed +rdma_module'
  has_line "$SHARED/check" '^failed +tcp_port .*rds_tcp'
  unload_kernel_rds
  remove_device
  check_says 0 '^Ready for tcp'
  RDS_TRANSPORT=rdma check_says 1 '^failed +rdma_device'
}

scenario check_host check_host
scenario stress_tcp_active stress_against_kernel tcp a
thorough scenario stress_tcp_passive on_ipv6 stress_against_kernel tcp b
thorough scenario stress_rdma_active on_ipv6 stress_against_kernel rdma a
scenario stress_rdma_passive stress_against_kernel rdma b -Q 37
scenario stress_transfers_active stress_against_kernel rdma a -D 64k
thorough scenario stress_transfers_passive stress_against_kernel rdma b -D 64k
scenario ping_tcp ping_kernel tcp
scenario ping_rdma ping_kernel rdma

proposing_5_0() { RDS_PROTOCOL_VERSION=5.0 "$@"; }
on_the_kernel=(rds-stress-kernel rds-stress-kernel)
scenario capture_kernel_rdma on_ipv6 capture rdma "${on_the_kernel[@]}" -q 9k -D 8k -Q 37
thorough scenario capture_kernel_tcp capture tcp "${on_the_kernel[@]}" -q 9k -t 4
scenario capture_librds_rdma capture rdma rds-stress rds-stress -q 1500 -d 16
thorough scenario capture_librds_tcp capture tcp rds-stress rds-stress -q 9k
thorough scenario capture_reject proposing_5_0 capture rdma rds-stress rds-stress-kernel
