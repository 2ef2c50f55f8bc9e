#include "transport/rdma/buffers.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "transport/rdma/shortage.hpp"

namespace librds::rdma {
namespace {

constexpr std::uint32_t kSendSlabBuffers = 64;
constexpr std::chrono::seconds kGrowthPause{1};
constexpr std::chrono::seconds kTrimInterval{1};
// Growth for a burst leaves this much of the locked-memory limit, for new connections and the
// largest transfer.
constexpr std::size_t kLeftByBursts = 3 << 19;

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
      // Halve once more: the largest slab that fits could leave nothing for the queues or the
      // program's own regions.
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
  // A fork would copy every pinned page, or on an old kernel cut them off from the device.
  ::madvise(start, size, MADV_DONTFORK);
  auto region = device.register_memory({start_, size}, MemoryRegion::Access::kLocalWrite, 0);
  if (!region.ok()) return region.status();
  region_ = std::move(*region);
  key_ = region_->local_key().number;
  return {};
}

Slab::~Slab() {
  region_.reset();
  if (start_ != nullptr) ::munmap(start_, count_ * kStride);
}

SendPool::SendPool(Context& context, Device& device)
    : context_(context), device_(device), trim_timer_(context.timers(), [this] { trim(); }) {}

Status SendPool::reserve(std::size_t count) {
  while (free_ < count) {
    auto slab = Slab::create(device_, kSendSlabBuffers);
    if (!slab.ok()) return slab.status();
    const auto vacant =
        std::ranges::find_if(shelves_, [](const Shelf& each) { return !each.slab; });
    const auto place = static_cast<std::uint32_t>(vacant - shelves_.begin());
    Shelf& shelf = vacant != shelves_.end() ? *vacant : shelves_.emplace_back();
    shelf.free.reserve((*slab)->count());
    shelf.slab = std::move(*slab);
    for (std::size_t index = shelf.slab->count(); index-- > 0;) {
      Buffer buffer = (*shelf.slab)[index];
      buffer.slab = place;
      ++total_;
      give_back(buffer);
    }
  }
  return {};
}

RDS_COLD bool SendPool::grow_for_burst() {
  if (context_.now() < next_growth_) return false;
  if (device_.lockable_bytes() >= kLeftByBursts + kSendSlabBuffers * Slab::kStride &&
      or_no_memory([&] { return reserve(1); }).ok()) {
    return true;
  }
  next_growth_ = context_.now() + kGrowthPause;
  return false;
}

bool SendPool::take(Buffer& buffer) {
  if (free_ == 0 && !grow_for_burst()) return false;
  while (shelves_[first_stocked_].free.empty()) ++first_stocked_;
  Shelf& shelf = shelves_[first_stocked_];
  buffer = shelf.free.back();
  shelf.free.pop_back();
  shelf.was_used = true;
  --free_;
  return true;
}

void SendPool::give_back(const Buffer& buffer) {
  Shelf& shelf = shelves_[buffer.slab];
  shelf.free.push_back(buffer);
  ++free_;
  first_stocked_ = std::min<std::size_t>(first_stocked_, buffer.slab);
  if (buffer.slab > 0 && shelf.is_unused() && !trim_timer_.running())
    trim_timer_.start(kTrimInterval);
}

void SendPool::trim() {
  for (Shelf& shelf : std::span(shelves_).subspan(1)) {
    if (!shelf.is_unused()) continue;
    if (std::exchange(shelf.was_used, false)) {
      trim_timer_.start(kTrimInterval);
      continue;
    }
    total_ -= shelf.free.size();
    free_ -= shelf.free.size();
    shelf = {};
  }
}

}  // namespace librds::rdma
