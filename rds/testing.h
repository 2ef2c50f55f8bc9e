/* Faults for testing a program's own failure handling, with RDS_TRANSPORT=loop.
 *
 * Addresses are numeric, such as "10.0.0.1" or "fd00::1". Each call returns 0, or -1 with errno
 * and rds_last_error() set: EINVAL for a bad address, EOPNOTSUPP on another transport. */
#ifndef LIBRDS_TESTING_H
#define LIBRDS_TESTING_H

#include <rds/rds.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Breaks the connections between two addresses. They come back by themselves and nothing is lost.
 * This call alone also works on RDMA and TCP, for an address that this process hosts. ENOENT if
 * the two have no connection. */
RDS_API int rds_test_drop(const char* address, const char* peer);

/* Lets nothing pass between two addresses, in either direction, until rds_test_release. Messages
 * stay queued and unacknowledged. */
RDS_API int rds_test_hold(const char* address, const char* peer);
RDS_API int rds_test_release(const char* address, const char* peer);

/* The same in one direction, which stops the acks for the other direction too. A connection that is
 * down stays down. rds_test_release ends it. */
RDS_API int rds_test_hold_one_way(const char* from, const char* to);

/* These two slow one direction, and keep the order. 0 ends the fault, also for what is on its way.
 * The bandwidth counts payloads and one-sided transfers, and no headers. */
RDS_API int rds_test_delay(const char* from, const char* to, int milliseconds);
RDS_API int rds_test_limit_bandwidth(const char* from, const char* to, int64_t bytes_per_second);

/* Ends one socket as if its process had been killed while another process hosts the address. The
 * socket fails with EHOSTDOWN and what it held is gone; close it as usual. Its peers get
 * RDS_PORT_CLOSED and no peer event, and the port is free. ENOENT if the port is not bound. */
RDS_API int rds_test_crash_socket(const char* address, uint16_t port);

/* Ends a node as if its process had been killed. Its sockets fail with EHOSTDOWN and what they
 * held is gone; close them as usual. Binding the address fails until rds_test_restart. ENOENT if
 * the address has never been bound. */
RDS_API int rds_test_crash(const char* address);

/* Starts a node's next life, with no sockets. A node that is running crashes first. */
RDS_API int rds_test_restart(const char* address);

/* Closes every socket without lingering, and forgets all nodes, faults and counters. The RDS_*
 * settings are read again by the next call. Use it between tests, while no other thread is inside
 * the library. It also works before the first socket, and on any transport. */
RDS_API int rds_test_reset(void);

#ifdef __cplusplus
}
#endif

#endif /* LIBRDS_TESTING_H */
