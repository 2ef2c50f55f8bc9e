// Registered buffers, each of which holds one SEND.
#pragma once

#include <memory>
#include <vector>

#include "rds/core/context.hpp"
#include "transport/rdma/framing.hpp"
#include "transport/rdma/verbs.hpp"

namespace librds::rdma {

// The least that a link needs to make progress, in each direction.
inline constexpr std::uint32_t kFewestBuffers = 2;

struct Buffer {
  MutableBytes bytes() const { return {start, kMaxSendSize}; }

  std::byte* start = nullptr;
  std::uint32_t key = 0;   // The number of its local key, which has no origin
  std::uint32_t slab = 0;  // The index of its slab in the send pool
};

// Buffers that share one registration.
class Slab : Pinned {
 public:
  static constexpr std::size_t kStride = (kMaxSendSize + 63) / 64 * 64;

  // The slab has fewer buffers than `wanted` if the locked-memory limit does not allow that many.
  static Result<std::unique_ptr<Slab>> create(Device& device, std::uint32_t wanted);

  explicit Slab(std::uint32_t count) : count_(count) {}
  ~Slab();

  std::uint32_t count() const { return count_; }
  Buffer operator[](std::size_t index) const { return {start_ + index * kStride, key_}; }

 private:
  Status map_and_register(Device& device);

  std::uint32_t count_;
  std::byte* start_ = nullptr;
  std::unique_ptr<MemoryRegion> region_;
  std::uint32_t key_ = 0;
};

// A device's send buffers. It grows to what the links have in flight at once, which their queue
// depths bound, so that a stalled peer keeps no buffer from another. Buffers are taken from the
// earliest slab that has one, so that the later slabs fall idle after a burst, and are released.
class SendPool : Pinned {
 public:
  SendPool(Context& context, Device& device);

  // Sees to it that `count` buffers are free.
  Status reserve(std::size_t count);
  // Returns false if no buffer is free and the pool cannot grow now.
  bool take(Buffer& buffer);
  void give_back(const Buffer& buffer);
  std::size_t in_use() const { return total_ - free_; }

 private:
  struct Shelf {
    bool is_unused() const { return slab && free.size() == slab->count(); }

    std::unique_ptr<Slab> slab;  // Null once it has been released
    std::vector<Buffer> free;    // Has room for all the slab's buffers.
    bool was_used = false;       // A buffer has been taken since the last trim.
  };

  bool grow_for_burst();
  void trim();

  Context& context_;
  Device& device_;
  std::vector<Shelf> shelves_;
  std::size_t first_stocked_ = 0;  // No earlier shelf has a free buffer.
  std::size_t total_ = 0;
  std::size_t free_ = 0;
  Time next_growth_;
  Timer trim_timer_;
};

}  // namespace librds::rdma
