/* <linux/rds.h>, brought up to date where the system's kernel headers are older than Linux 5.4, as
 * on Enterprise Linux 8, and with what Oracle's kernels add to it. <rds/rds.h> includes it. */
#ifndef LIBRDS_LINUX_H
#define LIBRDS_LINUX_H

/* <netinet/in.h> has to precede <linux/rds.h>, or struct in6_addr is defined twice. */
#include <netinet/in.h>
#include <stdint.h>

#include <linux/sockios.h>
#include <linux/version.h>

/* A program that has included the old header first keeps its records. */
#if LINUX_VERSION_CODE >= KERNEL_VERSION(5, 4, 0) || defined(_LINUX_RDS_H)
#include <linux/rds.h>
#else

/* The old header lacks these records or their last fields. Distributions have added some of them
 * since, so whichever it has are moved out of the way. */
#define rds_info_connection outdated_rds_info_connection
#define rds_info_message outdated_rds_info_message
#define rds_info_tcp_socket outdated_rds_info_tcp_socket
#define rds_info_rdma_connection outdated_rds_info_rdma_connection
#define rds6_info_connection outdated_rds6_info_connection
#define rds6_info_message outdated_rds6_info_message
#define rds6_info_socket outdated_rds6_info_socket
#define rds6_info_tcp_socket outdated_rds6_info_tcp_socket
#define rds6_info_rdma_connection outdated_rds6_info_rdma_connection
#include <linux/rds.h>
#undef rds_info_connection
#undef rds_info_message
#undef rds_info_tcp_socket
#undef rds_info_rdma_connection
#undef rds6_info_connection
#undef rds6_info_message
#undef rds6_info_socket
#undef rds6_info_tcp_socket
#undef rds6_info_rdma_connection

struct __attribute__((packed)) rds_info_connection {
  __u64 next_tx_seq, next_rx_seq;
  uint32_t laddr, faddr;
  uint8_t transport[16], flags, tos;
};

struct __attribute__((packed)) rds6_info_connection {
  __u64 next_tx_seq, next_rx_seq;
  struct in6_addr laddr, faddr;
  uint8_t transport[16], flags;
};

struct __attribute__((packed)) rds_info_message {
  __u64 seq;
  uint32_t len, laddr, faddr;
  in_port_t lport, fport;
  uint8_t flags, tos;
};

struct __attribute__((packed)) rds6_info_message {
  __u64 seq;
  uint32_t len;
  struct in6_addr laddr, faddr;
  in_port_t lport, fport;
  uint8_t flags, tos;
};

struct __attribute__((packed)) rds6_info_socket {
  uint32_t sndbuf;
  struct in6_addr bound_addr, connected_addr;
  in_port_t bound_port, connected_port;
  uint32_t rcvbuf;
  __u64 inum;
};

struct __attribute__((packed)) rds_info_tcp_socket {
  uint32_t local_addr;
  in_port_t local_port;
  uint32_t peer_addr;
  in_port_t peer_port;
  __u64 hdr_rem, data_rem;
  uint32_t last_sent_nxt, last_expected_una, last_seen_una;
  uint8_t tos;
};

struct __attribute__((packed)) rds6_info_tcp_socket {
  struct in6_addr local_addr;
  in_port_t local_port;
  struct in6_addr peer_addr;
  in_port_t peer_port;
  __u64 hdr_rem, data_rem;
  uint32_t last_sent_nxt, last_expected_una, last_seen_una;
};

struct rds_info_rdma_connection {
  uint32_t src_addr, dst_addr;
  uint8_t src_gid[16], dst_gid[16];
  uint32_t max_send_wr, max_recv_wr, max_send_sge, rdma_mr_max, rdma_mr_size;
  uint8_t tos, sl;
  uint32_t cache_allocs;
};

struct rds6_info_rdma_connection {
  struct in6_addr src_addr, dst_addr;
  uint8_t src_gid[16], dst_gid[16];
  uint32_t max_send_wr, max_recv_wr, max_send_sge, rdma_mr_max, rdma_mr_size;
  uint8_t tos, sl;
  uint32_t cache_allocs;
};

#endif

#ifndef RDS_TRANS_GAP
#define RDS_TRANS_GAP 1
#endif

#ifndef SIOCRDSSETTOS
#define SIOCRDSSETTOS SIOCPROTOPRIVATE
#define SIOCRDSGETTOS (SIOCPROTOPRIVATE + 1)
typedef uint8_t rds_tos_t;
#endif

#ifndef RDS6_INFO_CONNECTIONS
#define RDS6_INFO_CONNECTIONS 10011
#define RDS6_INFO_SEND_MESSAGES 10012
#define RDS6_INFO_RETRANS_MESSAGES 10013
#define RDS6_INFO_RECV_MESSAGES 10014
#define RDS6_INFO_SOCKETS 10015
#define RDS6_INFO_TCP_SOCKETS 10016
#define RDS6_INFO_IB_CONNECTIONS 10017
#undef RDS_INFO_LAST
#define RDS_INFO_LAST RDS6_INFO_IB_CONNECTIONS
#endif

/* Oracle's names and layouts follow, unless the system's header is Oracle's and has them. */

#ifndef RDS_CONN_RESET
/* Breaks the connection from `src`, the socket's own address, to `dst`, or with a `dst` of all
 * zeros every connection of `src`. Linux's SO_RDS_TRANSPORT is 8 too, with another length. */
#define RDS_CONN_RESET 8

struct rds_reset {
  uint8_t tos;
  struct in_addr src, dst;
};
#endif

#ifndef RDS6_CONN_RESET
#define RDS6_CONN_RESET 11

struct rds6_reset {
  uint8_t tos;
  struct in6_addr src, dst;
};
#endif

#ifndef SO_RDS_INQ
/* int, 0 or 1. Each datagram then comes with RDS_CMSG_INQ: an int, the bytes that are unread. */
#define SO_RDS_INQ 12
#define RDS_CMSG_INQ 12
#endif

#ifndef RDS_CMSG_ASYNC_SEND
/* With RDS_SEND_NOTIFY_ME, RDS_CMSG_RDMA_STATUS returns the token once the peer has the message. */
#define RDS_CMSG_ASYNC_SEND 10
#define RDS_SEND_NOTIFY_ME 0x0100

struct rds_asend_args {
  __u64 user_token, flags;
};
#endif

#ifndef RDS_INFO_CONN_PATHS
#define RDS_INFO_CONN_PATHS 10020
#define RDS6_INFO_CONN_PATHS 10021

struct __attribute__((packed)) rds_path_info {
  long attempt_time, connect_time, reset_time; /* In seconds since 1970, or 0 */
  uint32_t disconnect_reason, connect_attempts, index;
  uint8_t flags; /* RDS_INFO_CONNECTION_FLAG_* */
};

/* Each record is one of these, and then `npaths` of struct rds_path_info. */
struct __attribute__((packed)) rds_info_connection_paths {
  struct in6_addr local_addr, peer_addr;
  uint8_t transport[16], tos, npaths;
};
#endif

#endif
