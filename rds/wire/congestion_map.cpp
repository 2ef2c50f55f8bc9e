#include "rds/wire/congestion_map.hpp"

#include <endian.h>

#include <algorithm>
#include <cstring>

namespace librds::wire {
namespace {

// Ports 8 * offset to 8 * offset + 63, lowest port in the lowest bit.
std::uint64_t ports_at(Bytes map, std::size_t offset) {
  std::uint64_t word = 0;
  std::memcpy(&word, &map[offset], sizeof word);
  return le64toh(word);
}

std::uint64_t fold(Bytes map) {
  std::uint64_t folded = 0;
  for (std::size_t at = 0; at < map.size(); at += 8) folded |= ports_at(map, at);
  return folded;
}

}  // namespace

void CongestionMap::set(std::uint16_t port, bool congested) {
  if (test(port) == congested) return;
  bits_.resize(kCongestionMapSize);
  bits_[port / 8] ^= mask(port);
  refold();
}

void CongestionMap::encode(MutableBytes to) const {
  if (any()) {
    copy_bytes(bits_, to.data());
  } else {
    std::memset(to.data(), 0, to.size());
  }
}

std::uint64_t CongestionMap::decode(Bytes from) {
  std::uint64_t freed = 0;
  for (std::size_t at = 0; at < bits_.size(); at += 8) {
    freed |= ports_at(bits_, at) & ~ports_at(from, at);
  }
  if (any() || fold(from) != 0) bits_.assign(from.begin(), from.end());
  refold();
  return freed;
}

void CongestionMap::refold() {
  folded_ = fold(bits_);
  if (folded_ == 0) bits_ = std::vector<std::byte>();
}

}  // namespace librds::wire
