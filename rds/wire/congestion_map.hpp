// One bit for each port of an address, set while the port's socket is over its receive limit.
#pragma once

#include <cstdint>
#include <vector>

#include "rds/base/types.hpp"

namespace librds::wire {

inline constexpr std::size_t kCongestionMapSize = 8192;

// Takes no memory while no port is congested, which is the usual state of every peer's map.
class CongestionMap {
 public:
  bool any() const { return !bits_.empty(); }
  bool test(std::uint16_t port) const {
    return any() && (bits_[port / 8] & mask(port)) != std::byte{};
  }
  void set(std::uint16_t port, bool congested);

  // Both take kCongestionMapSize bytes. Decoding returns the ports that it freed, folded.
  void encode(MutableBytes to) const;
  std::uint64_t decode(Bytes from);

  // Bit n is set if a port that is n modulo 64 is congested, as in RDS_CONG_MONITOR_MASK.
  std::uint64_t folded() const { return folded_; }

 private:
  static std::byte mask(std::uint16_t port) { return std::byte{1} << (port % 8); }
  void refold();

  std::vector<std::byte> bits_;
  std::uint64_t folded_ = 0;
};

}  // namespace librds::wire
