// The verifier has to notice each kind of fault, or the tests that rest on it prove nothing.
#include "tests/traffic/stream.hpp"

#include <gtest/gtest.h>

#include <set>

namespace traffic {
namespace {

class TrafficStream : public testing::Test {
 protected:
  std::vector<std::byte> message(std::uint64_t number) const {
    std::vector<std::byte> bytes;
    stream_.compose(number, bytes);
    return bytes;
  }
  void deliver(std::initializer_list<std::uint64_t> numbers) {
    for (const std::uint64_t number : numbers) stream_.verify(message(number), tally_);
  }
  // Received, repeated, out of order and corrupt.
  std::vector<std::uint64_t> counts() const {
    return {tally_.received, tally_.repeated, tally_.out_of_order, tally_.corrupt};
  }

  Stream stream_{42, 0, 1 << 20};
  Tally tally_;
};

using Counts = std::vector<std::uint64_t>;

TEST_F(TrafficStream, StartsWithEverySizeThatMatters) {
  std::set<std::size_t> sizes;
  for (std::uint64_t number = 0; number < 16; ++number) {
    sizes.insert(message(number).size());
    deliver({number});
  }
  for (const std::size_t size : {0, 1, 4095, 4096, 4097, 8192, 1 << 20}) {
    EXPECT_TRUE(sizes.contains(size)) << size;
  }
  EXPECT_EQ(counts(), (Counts{16, 0, 0, 0}));
}

TEST_F(TrafficStream, ALostEmptyMessageIsNotReceived) {
  deliver({0, 2, 3, 4});
  EXPECT_EQ(counts(), (Counts{4, 0, 0, 0}));
}

TEST_F(TrafficStream, CountsAReplay) {
  deliver({0, 1, 2, 0, 1, 2, 3});
  EXPECT_EQ(counts(), (Counts{4, 3, 0, 0}));
}

TEST_F(TrafficStream, CountsASwap) {
  deliver({0, 1, 2, 3, 5, 4, 6});
  EXPECT_EQ(counts(), (Counts{7, 0, 1, 0}));
}

TEST_F(TrafficStream, CountsAFlippedBitAndACutMessage) {
  deliver({0});
  std::vector<std::byte> damaged = message(14);
  damaged.back() ^= std::byte{1};
  stream_.verify(damaged, tally_);
  damaged.pop_back();
  stream_.verify(damaged, tally_);
  EXPECT_EQ(counts(), (Counts{1, 0, 0, 2}));
}

}  // namespace
}  // namespace traffic
