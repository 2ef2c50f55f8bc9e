#include "transport/rdma/buffers.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "transport/rdma/shortage.hpp"

namespace librds::rdma {
namespace {

constexpr std::uint32_t kSendSlabBuffers = 64;
constexpr std::chrono::seconds kGrowthPause{1};

}  // namespace

Result<std::unique_ptr<Slab>> Slab::create(Device& device, std::uint32_t wanted) {
  bool just_refused = false;
  bool left_room = false;
  for (std::uint32_t count = wanted;; count = std::max(count / 2, kFewestBuffers)) {
    auto slab = std::make_unique<Slab>(count);
    const Status status = slab->map_and_register(device);
    if (!status.ok() && (status.code() != ENOMEM || count == kFewestBuffers)) return status;
    if (status.ok()) {
      if (!just_refused || left_room || count == kFewestBuffers) return slab;
      // The largest that fits could leave nothing for the queues or the program's own regions.
      left_room = true;
    }
    just_refused = !status.ok();
  }
}

Status Slab::map_and_register(Device& device) {
  const std::size_t size = count_ * kStride;
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return system_failure("cannot allocate RDMA buffers");
  start_ = static_cast<std::byte*>(start);
  // A fork would copy every pinned page, or on an old kernel part them from the device.
  ::madvise(start, size, MADV_DONTFORK);
  auto region = device.register_memory({start_, size}, MemoryRegion::Access::kLocalWrite, 0);
  if (!region.ok()) return region.status();
  region_ = std::move(*region);
  key_ = region_->local_key();
  return {};
}

Slab::~Slab() {
  region_.reset();
  if (start_ != nullptr) ::munmap(start_, count_ * kStride);
}

Status SendPool::reserve(std::size_t count) {
  while (free_.size() < count) {
    auto slab = Slab::create(device_, kSendSlabBuffers);
    if (!slab.ok()) return slab.status();
    // With room for every buffer, giving one back never allocates.
    free_.reserve(std::bit_ceil(total_ + (*slab)->count()));
    const Slab& added = *slabs_.emplace_back(std::move(*slab));
    total_ += added.count();
    for (std::size_t index = added.count(); index-- > 0;) free_.push_back(added[index]);
  }
  return {};
}

bool SendPool::take(Buffer& buffer) {
  if (free_.empty()) {
    if (context_.now() < next_growth_) return false;
    if (!or_no_memory([&] { return reserve(1); }).ok()) {
      next_growth_ = context_.now() + kGrowthPause;
      return false;
    }
  }
  buffer = free_.back();
  free_.pop_back();
  return true;
}

}  // namespace librds::rdma
