// How much a stream may take from its connection ahead of the wire. A message that has been taken
// can no longer be overtaken, so sockets get their turns only if this is little. It follows the
// rate at which TCP sends, so a fast link gets all that it can use.
#pragma once

#include <algorithm>
#include <cstdint>

namespace librds::tcp {

class Allowance {
 public:
  // It holds both for one burst and for the bytes that TCP has not sent yet.
  std::uint32_t bytes() const { return bytes_; }

  bool is_due(std::uint64_t bytes_written) const { return bytes_written >= next_review_; }
  // A rate of 0 is an unknown one. Returns whether the allowance has changed.
  bool review(std::uint64_t bytes_written, std::uint64_t bytes_per_second, bool is_shared) {
    // A lone sender gets more, which keeps the link busy while this process waits for a processor.
    const std::uint64_t wanted = bytes_per_second / 1000 * (is_shared ? kSharedMs : kAloneMs);
    const auto bounded = static_cast<std::uint32_t>(
        bytes_per_second == 0 ? kMost : std::clamp<std::uint64_t>(wanted, kLeast, kMost));
    next_review_ = bytes_written + std::max(bounded, kBytesBetweenReviews);
    if (bounded > bytes_ - bytes_ / 4 && bounded < bytes_ + bytes_ / 4) return false;
    bytes_ = bounded;
    return true;
  }

 private:
  static constexpr std::uint64_t kSharedMs = 2;
  static constexpr std::uint64_t kAloneMs = 20;
  static constexpr std::uint32_t kLeast = 16 << 10;
  static constexpr std::uint32_t kMost = 8 << 20;
  static constexpr std::uint32_t kBytesBetweenReviews = 128 << 10;

  std::uint32_t bytes_ = kMost;
  std::uint64_t next_review_ = kBytesBetweenReviews;
};

}  // namespace librds::tcp
