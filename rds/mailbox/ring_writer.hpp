// The sender's side of a ring (see ring.hpp). Only one process ever writes to a ring, and its calls
// need the mutex of the sending socket's mailbox.
#pragma once

#include <memory>

#include "rds/io/shared_memory.hpp"
#include "rds/mailbox/ring.hpp"

namespace librds {

class RingWriter : Pinned {
 public:
  enum class Outcome : std::uint8_t { kWritten, kEnded, kOverLimit, kNoRoom };

  // `file` is the receiver's mailbox, in which the host has just opened the ring.
  static Result<std::unique_ptr<RingWriter>> open(int file, std::uint32_t id, std::uint32_t area);
  // The smallest area for messages of that length.
  static std::uint32_t area_for(std::uint32_t length);
  RingWriter(Mapping head, std::uint32_t id);

  std::uint32_t id() const { return id_; }
  std::uint32_t area() const { return area_; }
  // Goes on in a larger area, which the host has just added.
  Status move_to(int file, std::uint32_t area);

  Outcome write(const Outgoing& outgoing);
  bool is_over_limit();
  // Call this after writing. The caller has to do what the result says.
  Bell take_bell() {
    return head_.bell == Bell::kSilent ? Bell::kSilent : head_.bell.exchange(Bell::kSilent);
  }

 private:
  bool seems_over_limit() const;
  // 0 if there is no room.
  std::uint32_t find_room(std::uint32_t size) const;
  std::byte* at(std::uint32_t offset) const {
    return memory_.bytes().data() + offset - ring_area_size(area_);
  }
  void write_jump(std::uint32_t target);

  Mapping head_memory_;
  RingHead& head_;
  std::uint32_t id_;
  std::uint32_t area_ = 0;
  Mapping memory_;
  std::uint32_t offset_ = 0;  // Room for a jump is always left here.
  RingCursor written_;
  RingCursor read_;  // It is fetched only when it stands in the way.
};

}  // namespace librds
