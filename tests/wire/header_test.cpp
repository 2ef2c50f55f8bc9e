#include "rds/wire/header.hpp"

#include <gtest/gtest.h>

#include <random>

#include "rds/wire/extensions.hpp"

namespace librds::wire {
namespace {

// Spaces are skipped, and what is missing at the end is zero.
template <std::size_t kSize>
std::array<std::byte, kSize> from_hex(std::string text) {
  std::erase(text, ' ');
  std::array<std::byte, kSize> bytes{};
  for (std::size_t i = 0; i < text.size() / 2; ++i) {
    bytes.at(i) = static_cast<std::byte>(std::stoi(text.substr(2 * i, 2), nullptr, 16));
  }
  return bytes;
}

Extensions extensions_in(const char* hex) { return decode_extensions(from_hex<16>(hex)); }

void expect_vector(const Header& header, const char* hex, std::uint8_t credit = 0) {
  std::array<std::byte, kHeaderSize> bytes;
  bytes.fill(std::byte{0xaa});
  encode(header, bytes);
  EXPECT_EQ(load<std::uint64_t>(&bytes[24]) << 8, 0U) << "credit, padding and checksum";
  bytes[25] = std::byte{credit};
  add_checksum(bytes);
  EXPECT_EQ(bytes, from_hex<kHeaderSize>(hex));
  EXPECT_TRUE(checksum_is_valid(bytes));
  EXPECT_EQ(decode(bytes), header);
}

TEST(Header, DataVector) {
  expect_vector({1, 0, 5, 4000, 4001, kAckRequired},
                "0000000000000001 0000000000000000 000000050fa00fa1 020000000000deb8");
}

TEST(Header, AckOnlyVector) {
  expect_vector({.ack = 7}, "0000000000000000 0000000000000007 0000000000000000 000000000000fff8");
}

TEST(Header, MapVector) {
  expect_vector({.length = 8192, .flags = kCongestionMap},
                "0000000000000000 0000000000000000 0000200000000000 010000000000deff");
}

TEST(Header, VectorWithEveryField) {
  expect_vector({0x0102030405060708, 0x1112131415161718, 4097, 65534, 32769,
                 kAckRequired | kRetransmitted, encode_extensions({.rdma_cookie = 0x123deadbeef})},
                "0102030405060708 1112131415161718 00001001fffe8001 06100000000045e7"
                "03deadbeef000001 2300000000000000",
                16);
}

TEST(Header, ChecksumCatchesEveryFlippedBitUnlessItIsZero) {
  std::array<std::byte, kHeaderSize> bytes{};
  encode({1, 0, 5, 4000, 4001, kAckRequired}, bytes);
  EXPECT_TRUE(checksum_is_valid(bytes));
  add_checksum(bytes);
  for (std::size_t bit = 0; bit < 8 * kHeaderSize; ++bit) {
    auto damaged = bytes;
    damaged[bit / 8] ^= std::byte{1} << (bit % 8);
    EXPECT_FALSE(checksum_is_valid(damaged)) << bit;
  }
}

TEST(Header, ChecksumIsTheSumOf16BitWordsWhateverTheyCarry) {
  std::mt19937 random;
  for (int round = 0; round < 10'000; ++round) {
    std::array<std::byte, kHeaderSize> bytes{};
    // Most bytes are 0xff in some rounds, so that every addition carries.
    for (std::byte& byte : bytes) byte = std::byte(random() % 64 < round % 65U ? 0xff : random());
    std::uint32_t sum = 0;
    for (std::size_t at = 0; at < kHeaderSize; at += 2) {
      if (at != 30) sum += load<std::uint16_t>(&bytes[at]);
    }
    while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
    add_checksum(bytes);
    ASSERT_EQ(load<std::uint16_t>(&bytes[30]), 0xffff - sum);
    ASSERT_TRUE(checksum_is_valid(bytes));
  }
}

TEST(Header, AMapHasNoOtherFlag) {
  EXPECT_TRUE(Header{.flags = kCongestionMap}.is_congestion_map());
  EXPECT_FALSE(Header{.flags = kCongestionMap | kAckRequired}.is_congestion_map());
}

TEST(Extensions, AProbeHasPathsBeforeTheGeneration) {
  EXPECT_EQ(encode_extensions({.paths = 1, .generation = 0x0a0b0c0d}),
            from_hex<16>("05 0001 06 0a0b0c0d"));
}

TEST(Extensions, KernelsStopAtTheGreeting) {
  const Extensions sent{.greeting = Greeting{7, 0x0102030405060708}};
  EXPECT_EQ(encode_extensions(sent), from_hex<16>("80 00000007 0102030405060708"));
  EXPECT_EQ(decode_extensions(encode_extensions(sent)), sent);
}

TEST(Extensions, SkipsEachKnownTypeByItsSize) {
  for (const char* hex :
       {"01 05050505 02 0000002a", "04 0505050505050505 02 0000002a", "07 05050505 02 0000002a",
        "08 05 02 0000002a", "09 0505050505050505 02 0000002a"}) {
    EXPECT_EQ(extensions_in(hex), Extensions{.rdma_key = 42}) << hex;
  }
  EXPECT_EQ(extensions_in("05 0008 06 00000009 08 00"), (Extensions{.paths = 8, .generation = 9}));
}

TEST(Extensions, StopsAtTheEndAndAtAnUnknownType) {
  for (const char* hex : {"05 0001 00 02 0000002a", "05 0001 0a 02 0000002a",
                          "05 0001 10 02 0000002a", "05 0001 ff 02 0000002a"}) {
    EXPECT_EQ(extensions_in(hex), Extensions{.paths = 1}) << hex;
  }
}

TEST(Extensions, AValueMayReachTheEndOfTheAreaButNotPassIt) {
  EXPECT_EQ(extensions_in("09 0000000000000000 08 00 02 0000002a"), Extensions{.rdma_key = 42});
  EXPECT_EQ(extensions_in("09 0000000000000000 05 0001 02 00002a"), Extensions{.paths = 1});
}

TEST(Extensions, LeavesOutWhatDoesNotFit) {
  EXPECT_EQ(decode_extensions(encode_extensions({1, 2, 3, 4, Greeting{5, 6}})),
            (Extensions{.rdma_key = 1, .rdma_cookie = 2}));
}

}  // namespace
}  // namespace librds::wire
