# shellcheck shell=bash disable=SC2016 # Single quotes hold commands for an inner shell.
# Faults of a real network, each in namespaces of its own.
# shellcheck source=../run/helpers.sh
source "$SOURCE/tests/run/helpers.sh"

# start_traffic OPTION...: both ends exchange verified messages until the file `enough` exists.
start_traffic() {
  traffic --started a.flows --until enough "$@" "$A" "$B" >a.log 2>&1 &
  first=$!
  traffic --started b.flows --until enough "$@" "$B" "$A" >b.log 2>&1 &
  second=$!
  eventually test -e a.flows -a -e b.flows
}

end_traffic() {
  touch enough
  expect_exit 0 "$first"
  expect_exit 0 "$second"
}

# gauge_is NAME VALUE: for the connection from A to B.
gauge_is() {
  rds-info --prometheus >metrics
  grep -q "^$1{local=\"$A\",remote=\"$B\".*} $2\$" metrics
}

parted() {
  start_traffic --max-size 20000 --timeout 100
  nft 'table ip cut { chain in { type filter hook input priority 0; policy drop; }; }' ||
    skip "this kernel has no packet filter"
  eventually gauge_is rds_connection_up 0
  eventually grep -q 'is black-holed' a.log
  # TCP's next try is now seconds away, so only a new stream makes the reconnect below.
  sleep 6
  nft delete table ip cut
  eventually gauge_is rds_connection_up 1
  expect a.log 'is reachable again'
  end_traffic
}

test_a_partition_is_shown_and_outlasted() {
  need nft
  in_container parted
}

stopped() {
  # The limit on silence within a frame would be up many times over.
  export RDS_HANDSHAKE_TIMEOUT_MS=1000 RDS_TCP_SNDBUF=16k RDS_TCP_RCVBUF=16k
  start_traffic
  rds-info --prometheus | grep "^rds_connection_reconnects_total{local=\"$A\"" >before
  kill -STOP "$second"
  sleep 5
  kill -CONT "$second"
  sleep 1
  gauge_is rds_connection_reconnects_total "$(cut -d' ' -f2 before)" || fail "the stream was replaced"
  ! grep -q black-holed a.log || fail "a stopped peer was taken for a black hole"
  end_traffic
}

test_a_stopped_peer_keeps_its_stream() {
  in_container stopped
}

slow() {
  ip link set lo mtu 1500
  start_traffic --max-size 4000 --window 16
  # A queue of several seconds, which comes all at once.
  tc qdisc add dev lo root tbf rate 64kbit burst 3000 limit 200000 || skip "this kernel has no tbf"
  sleep 8
  gauge_is rds_connection_reconnects_total 0 || fail "the stream was replaced"
  tc qdisc change dev lo root tbf rate 1gbit burst 100000 limit 200000
  end_traffic
}

test_a_slow_link_keeps_its_stream() {
  in_container slow
}

floating() {
  ip address add 192.0.2.7/32 dev lo
  start_rdsd 192.0.2.7 "$A"
  expect_status 0 rds-ping -c 1 -W 60 -I "$A" 192.0.2.7
  rds-ping -i 0.05 -I 192.0.2.7 192.0.2.7 >own.log 2>&1 &
  eventually grep -q usec own.log

  ip address del 192.0.2.7/32 dev lo
  eventually grep -q '192.0.2.7 has left this machine' rdsd.log
  expect_status 1 rds-ping -c 1 -W 1 -I "$A" 192.0.2.7
  expect_status 1 rds-ping -c 1 -I 192.0.2.7 "$A"
  expect err 'no longer an address of this machine'
  local answers
  answers=$(grep -c usec own.log)
  sleep 0.5
  (($(grep -c usec own.log) == answers)) || fail "the node answers for an address that has left"

  ip address add 192.0.2.7/32 dev lo
  eventually grep -q '192.0.2.7 is an address of this machine again' rdsd.log
  expect_status 0 rds-ping -c 1 -W 60 -I "$A" 192.0.2.7
  expect_status 0 rds-ping -c 1 -W 60 -I 192.0.2.7 192.0.2.7
}

test_an_address_that_leaves_and_returns() {
  in_container floating
}

floating_with_nonlocal_bind() {
  echo 1 >/proc/sys/net/ipv4/ip_nonlocal_bind || skip "ip_nonlocal_bind cannot be set here"
  floating
}

test_an_address_that_leaves_is_noticed_although_it_can_still_be_bound() {
  in_container floating_with_nonlocal_bind
}

behind_one_gateway() {
  nft 'table ip nat { chain out { type nat hook postrouting priority 100;
    ip saddr { 127.0.0.2, 127.0.0.3 } ip daddr 127.0.0.9 snat to 127.0.0.4; }; }' ||
    skip "this kernel has no NAT"
  start_rdsd 127.0.0.2 127.0.0.3 127.0.0.9
  expect_status 0 rds-ping -c 1 -W 60 -I 127.0.0.2 127.0.0.9
  eventually grep -q 'NAT: the peer sees this node as 127.0.0.4' rdsd.log
  expect_status 1 rds-ping -c 1 -W 1 -I 127.0.0.3 127.0.0.9
  eventually grep -q 'refuses this node: NAT makes it appear as 127.0.0.4' rdsd.log
  expect_status 0 rds-ping -c 1 -W 60 -I 127.0.0.2 127.0.0.9
}

test_a_second_node_behind_nat_is_refused() {
  need nft
  in_container behind_one_gateway
}
