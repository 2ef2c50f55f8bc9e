# shellcheck shell=bash
# Frames written out by hand, for what the lab's captures cannot contain.

# header SEQUENCE LENGTH SOURCE_PORT DESTINATION_PORT FLAGS [EXTENSIONS]: in hex, with its checksum.
header() {
  local area=${6-}00000000000000000000000000000000 start sum=0 words at
  printf -v start '%016x%016x%08x%04x%04x%02x0000000000' "$1" 0 "$2" "$3" "$4" "$5"
  words=$start${area:0:32}
  for ((at = 0; at < ${#words}; at += 4)); do sum=$(((sum + 16#${words:at:4}) % 0xffff)); done
  printf '%s%04x%s' "$start" $((0xffff - sum)) "${area:0:32}"
}

zeros() { printf "%0$(($1 * 2))d" 0; }

# capture TEXT2PCAP_OPTION...: one packet for each line of hex.
capture() {
  need tshark && need text2pcap
  sed 's/../& /g; s/^/0 /' | text2pcap -q "$@" - capture.pcap >/dev/null 2>&1
}

# roce OPCODE PSN PAYLOAD: a packet for queue pair 17. Opcodes 0, 2 and 4 are the first, the last
# and the only packet of a SEND.
roce() {
  local pad=$(((4 - ${#3} / 2 % 4) % 4)) padding=000000
  printf '%02x%x0ffff0000001100%06x%s%s00000000\n' "$1" "$pad" "$2" "$3" "${padding:0:pad*2}"
}

# expect_fields FIELD...: compares them, one packet to a line, with standard input.
expect_fields() {
  local passes
  cat >expected
  for passes in '' -2; do
    tshark -X "lua_script:$SOURCE/apps/wireshark/rds.lua" -r capture.pcap $passes -T fields \
      -E separator=/s "${@/#/-e}" -e _ws.malformed -e _ws.lua.error 2>err | sed 's/ *$//' >out
    diff expected out || fail "other fields than expected"
  done
}

test_every_extension() {
  {
    header 1 0 9 9 0 01000004010200000022
    header 2 0 9 9 0 03deadbeef00000123
    header 3 0 9 9 0 040000100002000000
    header 4 0 1 0 0 05000806000000660800
    header 5 0 9 9 0 0700000001090000007701000000
    header 0 0 0 0 1 8000000007000000000000abcd
    header 6 0 9 9 0 0f0500080000
    header 7 0 9 9 0 03000000010000000203
    echo
  } | capture -T 40000,16385
  expect_fields rds.ext rds.ext.{version,rdma_key,dest_key,dest_offset,rdma_bytes,rdma_direction} \
    rds.ext.{paths,generation,sport_index,capabilities,checksum} \
    rds.greeting.{features,incarnation} <<END
1,2,3,4,5,6,8,7,9,128,15,3,3 0x00000401 0x00000022 0xdeadbeef,0x00000001 291,2 4096 2 8 0x00000066 \
0 0x00000001 0x00000077 0x00000007 0x000000000000abcd
END
}

test_control_frames_and_the_frame_check() {
  local checked
  checked=$(header 9 0 4000 4001 0)
  {
    header 0 0 0 0 1 800000000b000000000000abcd811234 && echo
    header 0 0 1 0 128 00000000000000000000ffff0a000001 && echo
    header 0 0 2 0 128 fd000000000000000000000000000002 && echo
    header 0 0 3 4000 128 && echo
    header 0 0 4 4000 128 && echo
    header 0 0 5 0 128 && echo
    header 0 0 6 0 128 00000000000000000000ffff0a000009 && echo
    echo "$(header 0 2 77 0 128)abcd${checked:0:52}deadbeef${checked:60}"
  } | capture -T 40000,16385
  expect_fields rds.kind rds.control.{type,port,address} rds.check rds.greeting.{control_frames,origin} <<END
map     1 0x1234
control 1  ::ffff:10.0.0.1
control 2  fd00::2
control 3 4000
control 4 4000
control 5
control 6  ::ffff:10.0.0.9
control,data 77   0xdeadbeef
END
}

test_port_events_and_heartbeats() {
  {
    header 0 0 7 5000 128 0fa0 && echo
    header 0 0 9 5000 128 0fa1 && echo
    echo "$(header 3 9 1 1 0)0fa013880000000201"
    header 4 0 0 0 10 0700000001 && echo
  } | capture -T 40000,16385
  expect_fields rds.kind rds.control.{type,port} rds.watcher rds.event.{port,dropped,bound} <<END
control 7 5000 4000
control 9 5000 4001
port-event   4000 5000 2 1
heartbeat
END
}

test_paths() {
  {
    header 0 0 10 3 128 && echo
    header 0 0 12 7 128 && echo
    echo "$(header 0 8192 0 0 1 806000001b0000000000000009)$(zeros 8192)"
  } | capture -T 40000,16385
  expect_fields rds.kind rds.control.{type,path} rds.greeting.{paths,path} <<END
control 10 3
control 12 7
map   1 3
END
}

test_tcp_frames_across_segments() {
  local stream
  stream=$(header 0 8192 0 0 1)$(zeros 500)02$(zeros 7690)80$(header 7 3 4000 4001 4)616263
  printf '%s\n' "${stream:0:20}" "${stream:20:8000}" "${stream:8020}" | capture -T 40000,16385
  expect_fields rds.kind rds.congested_port rds.seq <<END


map,data 4001,65535 0,7
END
}

test_packed_sends_with_a_retransmission() {
  local second
  second=$(header 2 10 4000 4001 0)
  {
    roce 0 100 "$(header 1 4 4000 4001 0)61626364${second:0:24}"
    roce 2 101 "${second:24}$(zeros 3)"
    roce 2 101 "${second:24}$(zeros 3)"
    roce 4 102 "$(zeros 7)$(header 3 0 4000 0 2)"
  } | capture -u 49152,4791
  expect_fields rds.kind rds.seq rds.offset rds.packed <<END
data 1
data 2 0 1
data 2 0 1
ping 3 3 1
END
}

test_kernel_fragments_and_a_bad_checksum() {
  local good
  good=$(header 5 4097 4000 4001 0)
  {
    roce 4 1 "$good$(zeros 4096)"
    roce 4 2 "$(header 0 0 0 0 0)"
    roce 4 3 "${good}00"
    roce 4 4 "ff${good:2}00"
    roce 4 5 "$(header 6 0 0 4001 0)"
  } | capture -u 49152,4791
  expect_fields rds.kind rds.offset rds.bad_header <<END
data 0
ack
data 4096
  1
pong
END
}
