#include "rds/wire/congestion_map.hpp"

#include <gtest/gtest.h>

namespace librds::wire {
namespace {

std::vector<std::byte> map_of(std::initializer_list<std::uint16_t> ports) {
  std::vector<std::byte> bytes(kCongestionMapSize);
  for (const std::uint16_t port : ports) bytes[port / 8] |= std::byte{1} << (port % 8);
  return bytes;
}

std::vector<std::byte> encoded(const CongestionMap& map) {
  std::vector<std::byte> bytes(kCongestionMapSize);
  for (unsigned port = 0; port <= UINT16_MAX; ++port) {
    if (map.test(port)) mark_congested(bytes, port);
  }
  return bytes;
}

TEST(CongestionMap, HasOneBitForEachPortLowestFirst) {
  CongestionMap map;
  EXPECT_EQ(encoded(map), map_of({}));
  for (const std::uint16_t port : {0, 7, 8, 4001, 4001, 65535}) map.set(port, true);
  EXPECT_EQ(encoded(map), map_of({0, 7, 8, 4001, 65535}));
  EXPECT_TRUE(map.test(4001));
  EXPECT_FALSE(map.test(4000));
}

TEST(CongestionMap, IsEmptyAgainWhenTheLastPortClears) {
  CongestionMap map;
  map.set(5, true);
  map.set(69, true);
  map.set(5, false);
  EXPECT_EQ(map.folded(), 1U << 5);
  map.set(69, false);
  EXPECT_FALSE(map.any());
  EXPECT_EQ(map.folded(), 0U);
}

TEST(CongestionMap, DecodingReplacesItAndReturnsWhatWasFreed) {
  CongestionMap map;
  EXPECT_EQ(map.decode(map_of({3, 67, 65535})), 0U);
  EXPECT_EQ(map.decode(map_of({67, 10})), std::uint64_t{1} << 3 | std::uint64_t{1} << 63);
  EXPECT_EQ(encoded(map), map_of({67, 10}));
  EXPECT_EQ(map.decode(map_of({})), 1U << 3 | 1U << 10);
  EXPECT_FALSE(map.any());
}

TEST(CongestionMap, DecodesAtAnyAlignment) {
  std::vector<std::byte> shifted = map_of({4001});
  shifted.insert(shifted.begin(), 3, std::byte{0xff});
  CongestionMap map;
  map.decode(Bytes(shifted).subspan(3));
  EXPECT_EQ(encoded(map), map_of({4001}));
}

}  // namespace
}  // namespace librds::wire
