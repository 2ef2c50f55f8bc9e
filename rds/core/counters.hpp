// Counters, always on. Those that the kernel also has carry its names, and come first.
#pragma once

#include <cstdint>

// clang-format off
#define LIBRDS_COUNTERS(X)                                                                         \
  X(conn_reset) X(recv_drop_bad_checksum) X(recv_drop_old_seq) X(recv_drop_no_sock)                \
  X(recv_drop_dead_sock) X(recv_delivered) X(recv_queued) X(recv_ack_required) X(recv_rdma_bytes)  \
  X(recv_ping) X(send_queue_empty) X(send_queue_full) X(send_drop_acked) X(send_ack_required)      \
  X(send_queued) X(send_rdma) X(send_rdma_bytes) X(send_pong) X(copy_to_user) X(copy_from_user)    \
  X(cong_update_queued) X(cong_update_received) X(cong_send_error) X(cong_send_blocked)            \
  X(recv_bytes_added_to_sock) X(recv_bytes_freed_fromsock)                                         \
                                                                                                   \
  X(ib_connect_raced) X(ib_listen_closed_stale) X(ib_tx_cq_event) X(ib_tx_ring_full)               \
  X(ib_rx_cq_event) X(ib_rx_total_frags) X(ib_ack_sent) X(ib_ack_received) X(ib_atomic_cswp)       \
  X(ib_atomic_fadd)                                                                                \
                                                                                                   \
  X(tcp_data_ready_calls) X(tcp_write_space_calls) X(tcp_sndbuf_full) X(tcp_connect_raced)         \
  X(tcp_listen_closed_stale)                                                                       \
                                                                                                   \
  X(conn_established) X(conn_forgotten) X(peer_restarted) X(send_retransmitted)                    \
  X(send_drop_restarted) X(send_drop_closed) X(recv_held_for_bind) X(recv_no_memory)               \
  X(limit_not_allowed) X(limit_peers) X(limit_handshakes) X(limit_handshake_time) X(limit_pongs)   \
  X(limit_peer_bytes) X(limit_regions) X(limit_client) X(mr_registered) X(mr_released)             \
  X(attach_accepted) X(attach_refused) X(attach_bad_client) X(attach_took_over)                    \
  X(conn_fell_back) X(conn_relieved) X(ring_opened) X(ring_received)                               \
  X(conn_nat_seen) X(conn_nat_refused) X(conn_closed_idle) X(conn_black_holed) X(recv_hole)        \
                                                                                                   \
  X(ib_rejected) X(ib_version_downgrade) X(ib_disconnect_timeout) X(ib_device_removed)             \
  X(ib_stale_event) X(ib_bad_frame) X(ib_tx_packed)                                                \
                                                                                                   \
  X(tcp_bad_stream) X(tcp_knock_sent) X(tcp_knock_received)
// clang-format on

namespace librds {

struct Counters {
#define LIBRDS_DECLARE_COUNTER(name) std::uint64_t name = 0;
  LIBRDS_COUNTERS(LIBRDS_DECLARE_COUNTER)
#undef LIBRDS_DECLARE_COUNTER

  // Calls visit(name, value) for each, in order.
  void for_each(auto visit) const {
#define LIBRDS_VISIT_COUNTER(name) visit(#name, name);
    LIBRDS_COUNTERS(LIBRDS_VISIT_COUNTER)
#undef LIBRDS_VISIT_COUNTER
  }
};

}  // namespace librds
