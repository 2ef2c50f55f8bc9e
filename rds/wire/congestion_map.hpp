// One bit for each port of an address, set while the port's socket is over its receive limit.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "rds/base/types.hpp"

namespace librds::wire {

inline constexpr std::size_t kCongestionMapSize = 8192;
static_assert(kCongestionMapSize * 8 == UINT16_MAX + 1);

// The bit that stands for a port among 64, as in RDS_CONG_MONITOR_MASK. A set of ports is "folded"
// when it is given as these bits.
constexpr std::uint64_t folded_bit(std::uint16_t port) { return std::uint64_t{1} << port % 64; }

// Sets the port's bit in kCongestionMapSize bytes.
inline void mark_congested(MutableBytes map, std::uint16_t port) {
  map[port / 8] |= std::byte{1} << port % 8;
}

// Takes no memory while no port is congested, which is the usual state of every peer's map. If the
// first congested port finds no memory, std::bad_alloc is thrown and nothing has changed.
class CongestionMap {
 public:
  bool any() const { return bits_ != nullptr; }
  bool test(std::uint16_t port) const {
    return any() && (bits_->words[port / 64] & folded_bit(port)) != 0;
  }
  void set(std::uint16_t port, bool congested);
  // Takes kCongestionMapSize bytes, and returns the ports that they freed, folded.
  std::uint64_t decode(Bytes from);

  // The folded bits of all congested ports.
  std::uint64_t folded() const { return folded_; }

 private:
  struct Bits {
    std::array<std::uint64_t, kCongestionMapSize / 8> words{};
    std::array<std::uint16_t, 64> ports_by_folded_bit{};
  };

  void flip(std::uint16_t port);

  std::unique_ptr<Bits> bits_;
  std::uint64_t folded_ = 0;
};

}  // namespace librds::wire
