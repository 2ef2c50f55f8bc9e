#include "transport/rdma/connect_data.hpp"

#include <gtest/gtest.h>

#include <algorithm>

namespace librds::rdma {
namespace {

std::string hex_of(Bytes bytes) {
  std::string text;
  for (const std::byte byte : bytes) {
    text += "0123456789abcdef"[std::to_integer<int>(byte) >> 4];
    text += "0123456789abcdef"[std::to_integer<int>(byte) & 15];
  }
  return text;
}

ConnectData between(const char* source, const char* destination, std::uint16_t version,
                    std::uint8_t tos) {
  return make_connect_data(*Address::parse(source), *Address::parse(destination), version, tos);
}

TEST(ConnectData, Ipv4HasTheKernelsLayout) {
  EXPECT_EQ(hex_of(encode(between("10.0.0.1", "10.0.0.2", kVersion31, 0x25)).bytes()),
            "0a0000010a000002030100032500000000000000000000000000000000000000");
}

TEST(ConnectData, Ipv6FillsARequestExactly) {
  EXPECT_EQ(hex_of(encode(between("fd00::1", "fd00::2", kVersion41, 7)).bytes()),
            "fd000000000000000000000000000001fd000000000000000000000000000002"
            "040100030700000000000000000000000000000000000000");
}

TEST(ConnectData, DecodesWhatWasEncodedAndNothingTooShort) {
  for (const ConnectData& data : {between("10.0.0.1", "10.0.0.2", kVersion41, 255),
                                  between("fe80::1%3", "fe80::2%3", kVersion40, 1)}) {
    const EncodedConnectData encoded = encode(data);
    const bool is_ipv4 = data.source.is_ipv4();
    for (std::size_t size = 0; size <= encoded.size; ++size) {
      EXPECT_EQ(decode_connect_data(encoded.bytes().first(size), is_ipv4),
                size >= (is_ipv4 ? 13 : 37) ? data : ConnectData{});
    }
  }
}

TEST(ConnectData, NegotiatesAsTheKernelDoesUpToTheHighestAllowed) {
  struct Case {
    std::uint16_t proposed, minors, highest, reply;  // A reply of 0 is a reject.
  };
  const Case cases[] = {
      {0x0000, 0, 0x0401, 0x0400}, {0x0409, 2, 0x0401, 0x0401}, {0x0401, 1, 0x0401, 0x0400},
      {0x0401, 4, 0x0401, 0},      {0x0301, 0, 0x0401, 0x0301}, {0x0300, 3, 0x0401, 0},
      {0x0500, 3, 0x0401, 0},      {0x0401, 3, 0x0301, 0},      {0x0000, 0, 0x0301, 0},
      {0x0301, 3, 0x0301, 0x0301}, {0x0401, 3, 0x0400, 0x0400}, {0x0500, 3, 0x0500, 0x0500},
      {0x0501, 3, 0x0500, 0},      {0x0401, 3, 0x0500, 0x0401}};
  for (const Case& each : cases) {
    const ConnectData request{.version = each.proposed, .minors = each.minors};
    EXPECT_EQ(negotiate_version(request, each.highest).value_or(0), each.reply)
        << version_text(each.proposed) << " to " << version_text(each.highest);
  }
}

TEST(ConnectData, OurRejectsReadTheSameInBothByteOrders) {
  EXPECT_EQ(hex_of(encode(Refusal::kVersion)), "00000000");
  EXPECT_EQ(hex_of(encode(Refusal::kNotNow)), "ffffffff");
}

TEST(ConnectData, AShortRejectValueIsMissing) {
  const std::array<std::byte, 4> bytes{std::byte{7}, std::byte{7}, std::byte{7}, std::byte{7}};
  EXPECT_FALSE(suggests_older_version(bytes));
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_EQ(decode_reject_value(Bytes(bytes).first(size)), std::nullopt);
    EXPECT_TRUE(suggests_older_version(Bytes(bytes).first(size)));
  }
}

}  // namespace
}  // namespace librds::rdma
