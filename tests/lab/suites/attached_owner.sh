# shellcheck shell=bash
# One-sided operations on the regions of a socket that is attached to another process.
# shellcheck source=tests/lab/rdma-helpers.sh
source "$SOURCE/tests/lab/rdma-helpers.sh"

# The cases of tests/attach/one_sided_test.cpp, between two addresses of one host. One is left out:
# on a device, a write's message can still be on its way when the owner sends.
own_cases() {
  on a "$SOURCE/tests/conformance/network" rdma
  on a env OWNER_ADDRESS=192.0.2.101 PEER_ADDRESS=192.0.2.102 \
    attach_test --gtest_filter='AttachedOwner.*-*BeforeItReceives'
}

daemon_is_host() { [[ $(<"$SHARED/$HOST.out") == *"rdsd: hosting $SELF"* ]]; }

own_attached() {
  rdsd "$SELF" &
  eventually 60 daemon_is_host
  RDS_HOST=never one-sided owner "$SELF" "$PEER"
}

# A kernel does not say where it has written, and half of these writes are silent.
kernel_initiates() {
  kernel_on a
  on a run one-sided initiator "$SELF" "$PEER" sizes
  on b own_attached
  barrier transferred
}

thorough scenario own_cases own_cases
thorough scenario kernel_initiates kernel_initiates
