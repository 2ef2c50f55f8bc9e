// The blocks of one of a mailbox's lists.
//
// An arena is a row of segments, each twice as large as the one before, and a process maps only
// those that it comes to use. So an idle socket takes little address space, and a busy one has no
// fixed limit. No place is trusted: a wrong one can harm nothing but this mailbox.
#pragma once

#include <bit>
#include <memory>

#include "rds/io/shared_memory.hpp"
#include "rds/mailbox/layout.hpp"

namespace librds {

class Arena : Pinned {
 public:
  // The two arenas of a mailbox take turns in its file.
  enum class Side : std::uint8_t { kOutbox, kInbox };
  static constexpr std::uint64_t kFirstSegmentSize = 64 << 10;  // A multiple of any page size.

  Arena(const UniqueFd& file, Side side, ArenaState& state)
      : file_(file), side_(side), state_(state) {}

  // A record, followed by `length` bytes. Null if that is not in the arena or cannot be mapped;
  // `failure` then gives EPROTO or ENOMEM.
  template <typename Record>
  Record* find(Place place, std::uint32_t length = 0) {
    return reinterpret_cast<Record*>(find_bytes(place, kBlockAlignment + std::uint64_t{length}));
  }
  Status failure() const;
  // Mapping memory needs the lane's lock. Without it, whatever is not mapped yet gives ENOMEM.
  void set_may_map(bool may_map) { may_map_ = may_map; }
  // For a walk that is at `place`. The other side has often just used the blocks ahead, so fetching
  // them takes long. They are reused in order, so the last step also predicts later ones.
  void prefetch_list(Place place, Place next) const {
    prefetch(next);
    prefetch(next + kStepsFetchedAhead * (next - place));
  }

  // Only the list's writer calls these. `allocate` gives a block that `find` will find, or else it
  // gives 0 and sets `failure`.
  Place allocate(std::uint32_t length);
  void free(Place place, std::uint32_t length);
  // Whether it has grown so far that `clear` would give memory back.
  bool is_large() const { return state_.allocated > kKeptPlaces; }
  // No block is in use any more.
  void clear();

 private:
  // A segment's first place is also its number of places.
  static constexpr Place kFirstPlace = kFirstSegmentSize / kBlockAlignment;
  static constexpr Place kKeptPlaces = 8 * kFirstPlace;
  static constexpr std::size_t kSegments = 20;
  static constexpr Place kStepsFetchedAhead = 4;

  struct Segment {
    Mapping mapping;
    std::uint64_t size_in_file = 0;
  };

  static std::size_t segment_of(Place place) { return std::bit_width(place / kFirstPlace) - 1; }
  static std::uint64_t offset_in_segment(Place place) {
    return std::uint64_t{place - std::bit_floor(place)} * kBlockAlignment;
  }
  std::uint64_t offset_in_file(Place place) const;

  std::byte* find_bytes(Place place, std::uint64_t size) {
    const std::size_t index = segment_of(place);
    if (index >= kSegments || !segments_[index] ||
        offset_in_segment(place) + size > segments_[index]->size_in_file) [[unlikely]] {
      if (!reach(place, size)) return nullptr;
    }
    return segments_[index]->mapping.bytes().data() + offset_in_segment(place);
  }
  void prefetch(Place place) const {
    const std::size_t index = segment_of(place);
    if (index >= kSegments || !segments_[index]) return;
    const std::byte* block = segments_[index]->mapping.bytes().data() + offset_in_segment(place);
    __builtin_prefetch(block, 1);
    __builtin_prefetch(block + kBlockAlignment, 1);
  }
  bool reach(Place place, std::uint64_t size);
  Place grow(Place places);

  const UniqueFd& file_;
  Side side_;
  ArenaState& state_;
  bool is_short_of_memory_ = false;
  bool may_map_ = true;
  std::array<std::unique_ptr<Segment>, kSegments> segments_;
};

}  // namespace librds
