#include "rds/mailbox/arena.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <new>

#include "rds/core/ledger.hpp"
#include "rds/wire/header.hpp"

namespace librds {
namespace {

constexpr Place kSmallestGrowth = (4 << 10) / kBlockAlignment;
constexpr Place kLargestGrowth = (256 << 10) / kBlockAlignment;

std::size_t block_class_of(std::uint32_t length) {
  const std::uint32_t bounded = std::clamp(length, 1U, wire::kMaxReceivePayload);
  return std::bit_width((bounded - 1) / kBlockAlignment);
}

Place places_in(std::size_t block_class) {
  static_assert(wire::kMaxReceivePayload % kBlockAlignment == 0 &&
                wire::kMaxReceivePayload <= kBlockAlignment << (kBlockClasses - 1));
  return 1 + std::min<Place>(1U << block_class, wire::kMaxReceivePayload / kBlockAlignment);
}

}  // namespace

RDS_COLD Status Arena::failure() const {
  if (!is_short_of_memory_) return {EPROTO, "the socket's shared memory has been written over"};
  return {ENOMEM, "the socket's shared memory cannot grow; look at `ulimit -v` and `ulimit -f`"};
}

std::uint64_t Arena::offset_in_file(Place place) const {
  const std::uint64_t segment_size = std::uint64_t{std::bit_floor(place)} * kBlockAlignment;
  return (side_ == Side::kOutbox ? 2 : 3) * segment_size + offset_in_segment(place);
}

RDS_COLD bool Arena::reach(Place place, std::uint64_t size) {
  is_short_of_memory_ = !may_map_;
  if (!may_map_) return false;
  const std::size_t index = segment_of(place);
  struct stat file {};
  if (index >= kSegments || ::fstat(file_.get(), &file) != 0) return false;
  const std::uint64_t segment_size = kFirstSegmentSize << index;
  const std::uint64_t start = offset_in_file(std::bit_floor(place));
  const std::uint64_t size_in_file =
      std::clamp<std::uint64_t>(file.st_size, start, start + segment_size) - start;
  if (offset_in_segment(place) + size > size_in_file) return false;

  if (!segments_[index]) {
    Result<Mapping> mapping = Mapping::of(file_.get(), start, segment_size);
    if (mapping.ok()) segments_[index].reset(new (std::nothrow) Segment{std::move(*mapping)});
    is_short_of_memory_ = !segments_[index];
    if (is_short_of_memory_) return false;
  }
  segments_[index]->size_in_file = size_in_file;
  return true;
}

Place Arena::allocate(std::uint32_t length) {
  const std::size_t block_class = block_class_of(length);
  ArenaState::FreeList& unused = state_.free[block_class];
  const Place reused = shared(unused.first).load(std::memory_order_relaxed);
  const Place place = reused != 0 ? reused : grow(places_in(block_class));
  Place* next = place != 0 ? find<Place>(place, length) : nullptr;
  if (next == nullptr) return 0;
  if (reused == 0) {
    state_.top = place + places_in(block_class);
  } else if (reused == unused.last) {
    unused.first = 0;
  } else {
    prefetch_list(place, unused.first = *next);
  }
  order_stores();
  return place;
}

// Returns where such a block can begin, with its pages allocated.
[[gnu::noinline]] Place Arena::grow(Place places) {
  Place start = std::max(shared(state_.top).load(std::memory_order_relaxed), kFirstPlace);
  const auto end_of_segment = [&] { return 2 * std::bit_floor(start); };
  while (segment_of(start) < kSegments && start + places > end_of_segment()) {
    start = end_of_segment();
  }
  is_short_of_memory_ = false;
  if (segment_of(start) >= kSegments) return 0;
  if (start + places <= state_.allocated) return start;

  const Place step = std::clamp(start - kFirstPlace, kSmallestGrowth, kLargestGrowth);
  const Place end = std::min(start + std::max(places, step), end_of_segment());
  is_short_of_memory_ =
      !may_map_ ||
      !allocate_pages(file_.get(), offset_in_file(start), (end - start) * kBlockAlignment).ok();
  if (is_short_of_memory_) return 0;
  state_.allocated = end;
  return start;
}

// The list ends at `last` whatever that block points to, so a death halfway only loses this one.
void Arena::free(Place place, std::uint32_t length) {
  ArenaState::FreeList& unused = state_.free[block_class_of(length)];
  order_stores();
  if (unused.first == 0) {
    unused.last = place;
    order_stores();
    unused.first = place;
  } else if (auto* next = find<Place>(unused.last)) {
    *next = place;
    order_stores();
    unused.last = place;
  }
}

void Arena::clear() {
  state_.free = {};
  order_stores();
  state_.top = 0;
  if (!is_large()) return;
  const std::size_t last = std::min(segment_of(std::exchange(state_.allocated, 0)), kSegments - 1);
  order_stores();
  for (std::size_t index = 0; index <= last; ++index) {
    ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                static_cast<off_t>(offset_in_file(kFirstPlace << index)),
                static_cast<off_t>(kFirstSegmentSize << index));
    segments_[index].reset();
  }
}

}  // namespace librds
