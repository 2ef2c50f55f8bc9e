#include "apps/rds-stress/parameters.hpp"

#include <fmt/core.h>

#include "apps/common/failure.hpp"

namespace librds::tools::stress {
namespace {

// Keeps the bookkeeping of one side within a few gigabytes.
constexpr std::uint64_t kMaxOutstanding = 1 << 24;

void require_range(std::string_view what, std::uint64_t value, std::uint64_t least,
                   std::uint64_t most) {
  if (value < least || value > most) {
    throw UsageError(
        fmt::format("{} is {}, but has to be from {} to {}", what, value, least, most));
  }
}

void validate_rdma(const RdmaParameters& rdma) {
  require_range("-I/--rdma-buffers", rdma.vectors, 1, kMaxVectors);
  require_range("-D/--rdma-bytes times -I/--rdma-buffers", rdma.buffer_size(), 1, kMaxMessage);
  require_range("-M/--rdma-mode", static_cast<std::uint8_t>(rdma.mode), 0, 2);
  require_range("--rdma-alignment", rdma.alignment, 0, kMaxAlignment);
  if (rdma.cache_regions && (!rdma.use_get_mr || rdma.use_once)) {
    throw UsageError("--rdma-cache-mrs 1 needs --rdma-use-get-mr 1 and --rdma-use-once 0");
  }
}

}  // namespace

void validate(const Parameters& parameters) {
  const std::uint64_t tasks = parameters.tasks;
  require_range("-t/--tasks", tasks, 1, kMaxTasks);
  require_range("-d/--depth", parameters.depth, 1, kMaxDepth);
  require_range("-p/--port", parameters.base_port, 1, 65535);
  require_range("the last task's port, -p/--port plus -t/--tasks,", parameters.base_port + tasks, 2,
                65535);
  require_range("the number of outstanding requests, -t/--tasks squared times -d/--depth,",
                tasks * tasks * parameters.depth, 1, kMaxOutstanding);
  require_range("-q/--req-bytes", parameters.request_size, parameters.header_size(), kMaxMessage);
  require_range("-a/--ack-bytes", parameters.ack_size, parameters.header_size(), kMaxMessage);
  if (parameters.rdma.size != 0) validate_rdma(parameters.rdma);
}

}  // namespace librds::tools::stress
