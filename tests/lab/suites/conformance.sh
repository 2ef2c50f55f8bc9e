# shellcheck shell=bash
# The conformance suite: kernel.txt against the live kernel, and librds on RDMA. Each run stays
# within one host, so the two hosts do different ones.

network() { "$SOURCE/tests/conformance/network" "$1"; }

kernel_does_as_recorded() {
  load_kernel_rds rdma
  load_kernel_rds tcp
  on a network rdma
  on a conformance-kernel kernel,rdma
  on b network split-tcp
  on b conformance-kernel -n /run/netns/far kernel,tcp
  on b conformance-kernel kernel,loop
}

librds_on_rdma() {
  export RDS_STARTUP_HOLD_MS=0 RDS_LOG=error
  on a network rdma
  on a conformance librds,rdma
}

scenario librds_on_rdma librds_on_rdma
# Last, because a bind that fails leaks a reference, and the modules can then not be unloaded.
scenario kernel_does_as_recorded kernel_does_as_recorded
