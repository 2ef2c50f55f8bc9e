// Soft-RoCE's provider starts a send with a write, which the kernel refuses once the process has
// changed its user. Other providers use the ioctl, which has no such rule.
#pragma once

#include <infiniband/verbs.h>

namespace librds::rdma {

// Starts the requests that are already queued, through the ioctl. Returns 0 or a positive errno.
int ring_soft_doorbell(const ibv_qp& pair);

}  // namespace librds::rdma
