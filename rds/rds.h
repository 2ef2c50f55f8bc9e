/* librds: Reliable Datagram Sockets in userspace.
 *
 * Each call has the signature and the -1-with-errno convention of the libc call it is named after,
 * takes the constants and structures of <linux/rds.h>, and is thread-safe. See rds-api(7). */
#ifndef LIBRDS_RDS_H
#define LIBRDS_RDS_H

#include <netinet/in.h>
#include <poll.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <time.h>

#include "linux.h"

#define RDS_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

struct mmsghdr; /* libc defines it only with _GNU_SOURCE. */

/* Returns a real descriptor, which the system's poll, select and epoll can watch. */
RDS_API int rds_socket(int domain, int type, int protocol);
RDS_API int rds_bind(int fd, const struct sockaddr* address, socklen_t length);
RDS_API int rds_connect(int fd, const struct sockaddr* address, socklen_t length);
RDS_API int rds_getsockname(int fd, struct sockaddr* address, socklen_t* length);
RDS_API int rds_getpeername(int fd, struct sockaddr* address, socklen_t* length);

RDS_API ssize_t rds_send(int fd, const void* data, size_t size, int flags);
RDS_API ssize_t rds_sendto(int fd, const void* data, size_t size, int flags,
                           const struct sockaddr* to, socklen_t to_length);
RDS_API ssize_t rds_sendmsg(int fd, const struct msghdr* message, int flags);
RDS_API int rds_sendmmsg(int fd, struct mmsghdr* messages, unsigned int count, int flags);

RDS_API ssize_t rds_recv(int fd, void* data, size_t size, int flags);
RDS_API ssize_t rds_recvfrom(int fd, void* data, size_t size, int flags, struct sockaddr* from,
                             socklen_t* from_length);
RDS_API ssize_t rds_recvmsg(int fd, struct msghdr* message, int flags);
RDS_API int rds_recvmmsg(int fd, struct mmsghdr* messages, unsigned int count, int flags,
                         struct timespec* timeout);

/* A flag of rds_recvmmsg: its timeout also limits each wait, in place of SO_RCVTIMEO. */
#define RDS_MSG_TIMED 0x10000000

RDS_API int rds_setsockopt(int fd, int level, int name, const void* value, socklen_t length);
RDS_API int rds_getsockopt(int fd, int level, int name, void* value, socklen_t* length);
RDS_API int rds_ioctl(int fd, unsigned long request, ...);
RDS_API int rds_fcntl(int fd, int command, ...);

/* Takes any descriptors, RDS or not. */
RDS_API int rds_poll(struct pollfd* fds, nfds_t count, int timeout_ms);

/* For an ordinary epoll descriptor, with any descriptors in it. While it waits, this thread moves
 * the messages itself, as in rds_poll, which saves a hand-off for each. */
RDS_API int rds_epoll_wait(int epoll_fd, struct epoll_event* events, int count, int timeout_ms);

/* Waits for outstanding acks up to SO_LINGER, or else RDS_LINGER_MS. */
RDS_API int rds_close(int fd);

/* The calling thread's last failure in words, with the remedy; "" before the first. The text is
 * valid until the thread's next librds call. */
RDS_API const char* rds_last_error(void);

/* The library's version, such as "0.2.0". */
RDS_API const char* rds_version(void);

/* Gives a setting, such as "RDS_TRANSPORT", a value that wins over the environment. NULL takes it
 * back. EINVAL for an unknown name or a bad value, and EBUSY once the settings have been read. */
RDS_API int rds_set_setting(const char* name, const char* value);

#define RDS_LOG_ERROR 1
#define RDS_LOG_WARNING 2
#define RDS_LOG_INFO 3
#define RDS_LOG_DEBUG 4

/* Sends the lines that RDS_LOG lets through to `callback`, or with NULL to stderr again. It runs
 * on any thread, one line at a time. A librds call from it fails with EDEADLK. */
typedef void rds_log_callback(int level, const char* line, void* user_data);
RDS_API int rds_set_log_callback(rds_log_callback* callback, void* user_data);

/* What follows is librds's own, at level SOL_RDS, numbered clear of Linux's and Oracle's. */

/* What SO_RDS_TRANSPORT reports for the loop transport. */
#define RDS_TRANS_LOOP 3

/* int, in milliseconds; 0 is off. Reports the peers that this socket sends to or receives from
 * with RDS_CMSG_PEER_EVENT. A peer is down once it has been silent for this long. */
#define RDS_PEER_EVENTS 21000
/* int, in bytes; 0 is off. While this much is unacknowledged towards one address, a send to that
 * address waits, or fails with ENOBUFS. */
#define RDS_PEER_SNDBUF 21001
/* getsockopt only, with struct rds_peer_unacked. */
#define RDS_PEER_UNACKED 21002

/* int, 0 or 1. Reports the ports that this socket sends to with RDS_CMSG_PORT_EVENT. */
#define RDS_PORT_EVENTS 21003

/* getsockopt only, with a sockaddr_in or sockaddr_in6 as the value. It succeeds if a send to that
 * destination would not have to wait. Otherwise it fails as a non-blocking send would, and has the
 * same effect on poll. */
#define RDS_PEER_WRITABLE 21004

/* int, 0 or 1. After a send has failed with ENOBUFS, the socket does not show POLLOUT until
 * that send may work. In return the end of congestion does not show as POLLIN. */
#define RDS_EXACT_POLLOUT 21005

/* setsockopt only, with any int. Makes the receives of this process that are blocked on the socket
 * fail with ECANCELED. If there is none, the next one that would block does. */
#define RDS_WAKE_RECEIVERS 21006

/* getsockopt only, int. A new descriptor, which the caller closes, for an event loop that owns its
 * wait. Watch it for reading in place of the socket, and then receive without blocking until
 * EAGAIN. That receive moves the messages itself, which saves a hand-off for each, and it may find
 * none. */
#define RDS_LOOP_DESCRIPTOR 21007

/* int. With 1, each further message gives a socket that is readable already a new EPOLLET edge.
 * It cannot be turned off again. */
#define RDS_EVERY_EDGE 21008

/* int, in milliseconds. SO_LINGER with a finer unit; the one that was set last counts. */
#define RDS_LINGER 21009

/* int, 0 or 1, before the first send. The socket sends to librds peers on a stream or queue pair of
 * its own, so that it does not wait behind other sockets. An address has 7 such paths to give. */
#define RDS_OWN_PATH 21010

/* Read like the RDS_INFO_* options. Later releases may append to a record, so step through the
 * result by the record size that getsockopt returns. */
#define RDS_INFO_NODES 21100 /* struct rds_info_node */
#define RDS_INFO_LINKS 21101 /* struct rds_info_link */
#define RDS_INFO_PORTS 21102 /* struct rds_info_port */

/* Carries struct rds_peer_event. It arrives in order with the data, as a receive that returns 0
 * with msg_namelen 0. */
#define RDS_CMSG_PEER_EVENT 21000

#define RDS_PEER_UP 1
#define RDS_PEER_DOWN 2
#define RDS_PEER_RESTARTED 3 /* It is up, and what was sent to its earlier life is gone. */

/* Carries struct rds_port_event, and arrives as a peer event does. Only librds peers send them. */
#define RDS_CMSG_PORT_EVENT 21001

#define RDS_PORT_CLOSED 1 /* Its socket has closed, or it was not bound. */
#define RDS_PORT_BOUND 2  /* It is bound again. */

/* A peer's address. Only a port event uses the port. */
union rds_peer_address {
  struct sockaddr any;
  struct sockaddr_in ipv4;
  struct sockaddr_in6 ipv6;
};

struct rds_peer_event {
  union rds_peer_address peer;
  uint32_t state; /* RDS_PEER_UP, RDS_PEER_DOWN or RDS_PEER_RESTARTED */
};

struct rds_port_event {
  union rds_peer_address peer;
  uint32_t state;   /* RDS_PORT_CLOSED or RDS_PORT_BOUND */
  uint32_t dropped; /* This socket's messages that the port has dropped since its last event */
};

struct rds_peer_unacked {
  union rds_peer_address peer; /* In */
  uint32_t messages;           /* Out */
  uint64_t bytes;              /* Out */
};

/* One for each hosted address. IPv4 addresses are mapped, and texts end with a NUL. */
struct rds_info_node {
  struct in6_addr address;
  uint32_t scope;
  int32_t pid; /* Of the hosting process; 0 if it is in another PID namespace */
  uint32_t sockets;
  uint32_t connections;
  char program[16];
  char transports[16];        /* Those it listens on, such as "rdma,tcp" */
  char io[16];                /* "io_uring" or "epoll"; "" if the host does not answer */
  char io_reason[160];        /* Why not io_uring, or "" */
  int64_t certificate_expiry; /* Of RDS_TLS_CERT_FILE, in seconds since 1970; otherwise 0 */
};

#define RDS_LINK_DOWN 0
#define RDS_LINK_CONNECTING 1
#define RDS_LINK_UP 2

#define RDS_LINK_PEER_UNKNOWN 0
#define RDS_LINK_PEER_PLAIN 1 /* It sent no greeting, so it is a kernel. */
#define RDS_LINK_PEER_LIBRDS 2

/* One for each connection. IPv4 addresses are mapped, and texts end with a NUL. */
struct rds_info_link {
  struct in6_addr local;
  struct in6_addr remote;
  uint64_t next_tx;
  uint64_t next_rx;
  uint64_t reconnects; /* Times it came up, after the first */
  uint64_t unacked_messages;
  uint64_t unacked_bytes;
  uint32_t scope;
  uint16_t version;  /* RDMA protocol version, such as 0x0401; otherwise 0 */
  uint8_t transport; /* RDS_TRANS_IB, RDS_TRANS_TCP or RDS_TRANS_LOOP */
  uint8_t tos;
  uint8_t service_level;
  uint8_t state;     /* RDS_LINK_DOWN, RDS_LINK_CONNECTING or RDS_LINK_UP */
  uint8_t peer_kind; /* RDS_LINK_PEER_* */
  uint8_t path;      /* 0, or 1 to 7 for a further path, such as one that RDS_OWN_PATH has opened */
  uint8_t reserved[4];
  char last_error[256];
  char cipher[48];         /* "" on a plain link */
  char peer_identity[128]; /* What the peer has proved over TLS, or "" */
};

/* One for each bound port, and for each unbound one that has lately dropped messages. */
struct rds_info_port {
  struct in6_addr address;
  uint64_t unread_messages;
  uint64_t unread_bytes;
  uint64_t unacked_messages;
  uint64_t unacked_bytes;
  uint64_t dropped_messages; /* Those that came while it was unbound, or were unread at a close */
  uint32_t scope;
  uint16_t port; /* In host byte order */
  uint8_t is_bound;
  uint8_t is_congested;
};

#ifdef __cplusplus
}
#endif

#endif /* LIBRDS_RDS_H */
