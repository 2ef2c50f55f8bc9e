#include "rds/wire/congestion_map.hpp"

#include <endian.h>

#include <bit>
#include <cstring>

namespace librds::wire {

void CongestionMap::flip(std::uint16_t port) {
  if (!bits_) bits_ = std::make_unique<Bits>();
  const std::uint64_t bit = folded_bit(port);
  const bool congested = ((bits_->words[port / 64] ^= bit) & bit) != 0;
  const int sharing = bits_->ports_by_folded_bit[port % 64] += congested ? 1 : -1;
  folded_ = sharing > 0 ? folded_ | bit : folded_ & ~bit;
}

void CongestionMap::set(std::uint16_t port, bool congested) {
  if (test(port) == congested) return;
  flip(port);
  if (folded_ == 0) bits_.reset();
}

std::uint64_t CongestionMap::decode(Bytes from) {
  std::uint64_t freed = 0;
  for (std::size_t index = 0; index < kCongestionMapSize / 8; ++index) {
    std::uint64_t word = 0;
    std::memcpy(&word, &from[index * 8], sizeof word);
    word = le64toh(word);
    const std::uint64_t before = bits_ ? bits_->words[index] : 0;
    freed |= before & ~word;
    for (std::uint64_t changed = before ^ word; changed != 0; changed &= changed - 1) {
      flip(static_cast<std::uint16_t>(index * 64 + std::countr_zero(changed)));
    }
  }
  if (folded_ == 0) bits_.reset();
  return freed;
}

}  // namespace librds::wire
