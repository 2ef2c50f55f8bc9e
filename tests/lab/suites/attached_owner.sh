# shellcheck shell=bash
# One-sided operations on the regions of a socket that is attached to another process.

# The cases of tests/attach/one_sided_test.cpp, between two addresses of one host. One is left out:
# on a device, a write's message can still be on its way when the owner sends.
own_cases() {
  on a "$SOURCE/tests/conformance/network" rdma
  on a env OWNER_ADDRESS=192.0.2.101 PEER_ADDRESS=192.0.2.102 \
    attach_test --gtest_filter='AttachedOwner.*-*BeforeItReceives'
}

scenario own_cases own_cases
