// The control messages of sendmsg. The kernel checks them in three passes, between other checks,
// and the order decides which error a caller sees.
#pragma once

#include <rds/rds.h>

#include <optional>

#include "rds/base/status.hpp"
#include "rds/core/transfer.hpp"

namespace librds {

struct SendControl {
  std::optional<Transfer> transfer;
  std::optional<std::uint64_t> rdma_cookie;
  std::optional<rds_get_mr_args> region_to_map;
  std::optional<std::uint32_t> zerocopy_cookie;
};

// The first pass: checks the framing, and returns the bytes that transfers would move.
Result<std::uint64_t> measure_control(Bytes control);
// The second and third passes. This follows the pointer in RDS_CMSG_RDMA_ARGS, and no other.
Result<SendControl> parse_control(Bytes control, bool zerocopy);

}  // namespace librds
