// What the locked-memory limit has left.
#pragma once

#include <cstddef>

namespace librds::rdma {

// SIZE_MAX if the process has no limit, is exempt from it, or cannot tell what it has locked.
std::size_t lockable_bytes_of_process();

}  // namespace librds::rdma
