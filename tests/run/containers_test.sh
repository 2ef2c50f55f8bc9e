# shellcheck shell=bash disable=SC2016 # Single quotes hold commands for an inner shell.
# What docs/containers.md says, in namespaces.
# shellcheck source=helpers.sh
source "$SOURCE/tests/run/helpers.sh"

# locked_down COMMAND...: as a user without capabilities, with its own PID, mount and IPC namespaces
# and nothing writable.
locked_down() {
  unshare --pid --ipc --mount-proc --kill-child bash -ec '
    findmnt -rno TARGET | while read -r mount; do mount -o remount,bind,ro "$mount" || true; done
    cd /
    exec setpriv --reuid 61001 --regid 61001 --clear-groups --bounding-set -all --no-new-privs "$@"
  ' bash "$@"
}

unprivileged_containers() {
  # The build folder may be out of that user's reach.
  local bin
  bin=$(dirname "$(command -v rdsd)")
  mkdir bin lib
  cp "$bin"/{rdsd,rds-run,traffic-kernel,unmodified} bin
  cp "$bin/../lib/librds-preload.so" lib
  chmod -R a+rX .
  PATH=$PWD/bin:$PATH
  expect_status 1 locked_down touch /tmp/file /dev/shm/file
  (($(grep -c 'Read-only' err) == 2)) || fail "something is writable"
  locked_down grep -q 'CapEff:.0*$' /proc/self/status

  locked_down rds-run unmodified "$A"
  locked_down rdsd "$A" "$B" 2>rdsd.log &
  eventually grep -q hosting rdsd.log
  RDS_HOST=never locked_down rds-run traffic-kernel --count 300 "$A" "$B" &
  RDS_HOST=never locked_down rds-run traffic-kernel --count 300 "$B" "$A"
  expect_exit 0 $!
}

test_no_privilege_no_writes_and_separate_namespaces() {
  ((EUID == 0)) || skip "only root can act as another user"
  export ASAN_OPTIONS=${ASAN_OPTIONS-}:log_path=stderr # No file can be written there.
  in_container unprivileged_containers
}

# add_networks NAME...
add_networks() {
  mount -t tmpfs none /run
  for name; do
    ip netns add "$name"
    ip -n "$name" link set lo up
  done
}
inside() { ip netns exec "$@"; }

# plug NETWORK DEVICE ADDRESS [GATEWAY]
plug() {
  ip -n "$1" address add "$3/24" dev "$2"
  ip -n "$1" link set "$2" up
  [[ -z ${4-} ]] || ip -n "$1" route add default via "$4"
}

# wire NETWORK: a veth pair from its eth0 to the device of that name here.
wire() {
  ip link add "$1" type veth peer name eth0 netns "$1" || skip "this kernel has no veth"
  ip link set "$1" up
}

# exchange ADDRESS_IN_ONE ADDRESS_IN_TWO
exchange() {
  inside one traffic --count 300 "$1" "$2" &
  inside two traffic --count 300 "$2" "$1"
  expect_exit 0 $!
}

same_address_twice() {
  add_networks one two
  for name in one two; do
    inside "$name" rdsd 127.0.0.1 2>"$name.log" &
    eventually grep -q hosting "$name.log"
  done
  inside one traffic --both-ends --count 300 127.0.0.1 127.0.0.2 &
  inside two traffic --both-ends --count 300 127.0.0.1 127.0.0.2
  expect_exit 0 $!
}

test_network_namespaces_do_not_collide() {
  in_container same_address_twice
}

bridged() {
  add_networks one two
  ip link add switch up type bridge || skip "this kernel has no bridge"
  for name in one two; do wire "$name" && ip link set "$name" master switch; done
  plug one eth0 192.0.2.1
  plug two eth0 192.0.2.2
  exchange 192.0.2.1 192.0.2.2
}

test_bridge() {
  in_container bridged
}

# route_between GATEWAY_OF_TWO: `one` is 192.0.2.2, and `two` is 198.51.100.5.
route_between() {
  add_networks one two
  wire one
  wire two
  ip address add 192.0.2.1/24 dev one
  ip address add "$1/24" dev two
  echo 1 >/proc/sys/net/ipv4/ip_forward
  plug one eth0 192.0.2.2 192.0.2.1
  plug two eth0 198.51.100.5 "$1"
}

routed() {
  route_between 198.51.100.1
  exchange 192.0.2.2 198.51.100.5
}

test_routed() {
  in_container routed
}

# behind_nat GATEWAY: `two` hosts 198.51.100.5, and sees `one` as the gateway.
behind_nat() {
  route_between "$1"
  nft 'table ip nat { chain out { type nat hook postrouting priority 100; oif two masquerade; }; }' ||
    skip "this kernel has no NAT"
  inside two rdsd 198.51.100.5 2>two.log &
  eventually grep -qs hosting two.log
}

# The end with the smaller address opens the stream, and here both ends agree that this is `one`.
behind_a_smaller_gateway() {
  behind_nat 198.51.100.1
  expect_status 0 inside one rds-ping -c 2 -i 0 -W 60 -I 192.0.2.2 198.51.100.5
  expect out '^2 sent, 2 answered'
  eventually grep -q 'passes through NAT' two.log
}

test_a_node_behind_nat_works_if_the_gateway_has_the_smaller_address() {
  need nft
  in_container behind_a_smaller_gateway
}

# Each end takes its own address for the smaller, so neither accepts the other's stream.
behind_a_larger_gateway() {
  behind_nat 198.51.100.9
  expect_status 1 inside one rds-ping -c 2 -W 2 -I 192.0.2.2 198.51.100.5
  expect out '^2 sent, 0 answered'
  nft flush ruleset
  expect_status 0 inside one rds-ping -c 1 -W 60 -I 192.0.2.2 198.51.100.5
}

test_a_node_behind_nat_fails_if_the_gateway_has_the_larger_address() {
  need nft
  in_container behind_a_larger_gateway
}
