// Registering and freeing memory regions.
#include "rds/api/calls.hpp"

namespace librds {
namespace {

// 1 MiB at any alignment.
std::uint64_t widest_region() { return (1 << 20) + page_size(); }

}  // namespace

Result<std::uint64_t> register_region(Call& call, const rds_get_mr_args& arguments) {
  Port* port = call.socket().port();
  if (port == nullptr) return call.socket().absence();
  if (port->transport() != TransportKind::kRdma) {
    return Status(EOPNOTSUPP, "memory regions need a socket on the RDMA transport");
  }
  const rds_iovec& range = arguments.vec;
  if (range.addr + range.bytes + page_size() < range.addr || range.bytes == 0 ||
      range.bytes > UINT32_MAX) {
    return Status(EINVAL, "the region is empty, wraps around, or is 4 GiB or more");
  }
  if (range.addr % page_size() + range.bytes > widest_region()) {
    return Status(EMSGSIZE, "a region spans at most 1 MiB and one page");
  }
  if (range.addr == 0) return kNullPointer;

  call.lane().update_time();
  call.socket().uses_own_memory |= call.socket().binding()->is_hosted_here();
  Result<std::uint64_t> cookie =
      port->register_region({{reinterpret_cast<std::byte*>(range.addr), range.bytes},
                             (arguments.flags & RDS_RDMA_USE_ONCE) != 0,
                             (arguments.flags & RDS_RDMA_INVALIDATE) != 0});
  if (cookie.ok() && arguments.cookie_addr != 0) {
    std::memcpy(reinterpret_cast<void*>(arguments.cookie_addr), &*cookie, sizeof *cookie);
  }
  return cookie;
}

Status free_region(Call& call, const rds_free_mr_args& arguments) {
  if (call.options().transport != TransportKind::kRdma) {
    return {EINVAL, "only a socket on the RDMA transport has regions"};
  }
  Port* port = call.socket().port();
  if (port == nullptr && call.options().local) return call.socket().absence();
  if (port == nullptr)
    return arguments.cookie == 0 ? Status() : Status(EINVAL, "the socket has no regions");
  call.lane().update_time();
  return port->free_region(arguments.cookie, (arguments.flags & RDS_RDMA_INVALIDATE) != 0);
}

}  // namespace librds
