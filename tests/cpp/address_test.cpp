#include <sstream>
#include <unordered_set>

#include "tests/cpp/fixture.hpp"

namespace rds::test {
namespace {

TEST(CppAddress, PrintsWhatItParsed) {
  EXPECT_EQ(Address("10.0.0.1", 4000).to_string(), "10.0.0.1:4000");
  EXPECT_EQ(Address("FD00:0::1", 7).to_string(), "[fd00::1]:7");
  EXPECT_EQ(Address("fe80::1%12", 7).host(), "fe80::1%12");
  EXPECT_EQ(Address("fe80::1%lo", 7).native().ipv6.sin6_scope_id, if_nametoindex("lo"));
  std::ostringstream out;
  out << kAlice.with_port(65535);
  EXPECT_EQ(out.str(), "10.0.0.1:65535");
}

TEST(CppAddress, RefusesWhatIsNotNumeric) {
  for (const char* host : {"", "localhost", "10.0.1", "1", "10.0.0.256", "10.0.0.1:80", "[::1]",
                           "10.0.0.1%1", "fe80::1%", "fe80::1%no-such", "fe80::1%99999999999"}) {
    EXPECT_EQ(thrown([&] { return Address(host, 1); }), EINVAL) << host;
  }
}

TEST(CppAddress, ParsesWhatItPrinted) {
  for (const Address& address : {kAlice, Address("fd00::1", 65535), Address("fe80::1%3", 0)}) {
    EXPECT_EQ(Address(address.to_string()), address);
  }
  for (const char* text :
       {"", "4000", "10.0.0.1", "10.0.0.1:", ":1", "10.0.0.1:65536", "10.0.0.1:-1", "10.0.0.1:1x",
        "fd00::1:4000", "[::1]", "[:1", "name:1"}) {
    EXPECT_EQ(thrown([&] { return Address(text); }), EINVAL) << text;
  }
}

TEST(CppAddress, AHostAndAPortInBracesAreNoString) {
  EXPECT_EQ(Address({"10.0.0.1", 4000}), kAlice);
}

TEST(CppAddress, HashesEveryField) {
  std::unordered_set<std::size_t> hashes;
  for (const char* text : {"10.0.0.1:1", "[::ffff:10.0.0.1]:1", "10.0.0.1:2", "10.0.0.2:1",
                           "[fe80::1%1]:1", "[fe80::1%2]:1"}) {
    hashes.insert(std::hash<Address>()(Address(text)));
  }
  EXPECT_EQ(hashes.size(), 5);
}

TEST(CppAddress, MappedIsIpv4) {
  const Address mapped("::ffff:10.0.0.1", 4000);
  EXPECT_EQ(mapped, kAlice);
  EXPECT_EQ(mapped.native_size(), sizeof(sockaddr_in));
  EXPECT_EQ(mapped.native().ipv4.sin_addr.s_addr, htonl(0x0a000001));
  EXPECT_EQ(mapped.native().ipv4.sin_port, htons(4000));
}

TEST(CppAddress, SurvivesItsNativeForm) {
  for (const Address& address : {kAlice, Address("fd00::1", 1), Address("fe80::1%3", 0)}) {
    EXPECT_EQ(Address(address.native()), address);
    EXPECT_FALSE(address.empty());
  }
  EXPECT_TRUE(Address(rds_peer_address{}).empty());
}

TEST(CppAddress, IsOrderedByHostThenPort) {
  EXPECT_LT(kAlice, kAlice.with_port(4001));
  EXPECT_LT(kAlice.with_port(9999), kBob);
}

TEST(CppBytes, OnlyALiteralLosesItsNul) {
  char array[4] = "abc";
  static constexpr char kUnterminated[] = {'a', 'b'};
  EXPECT_EQ(Bytes("abc").size, 3);
  EXPECT_EQ(Bytes(array).size, 4);
  EXPECT_EQ(Bytes(kUnterminated).size, 2);
  EXPECT_EQ(Bytes(std::vector<std::uint32_t>(3)).size, 12);
}

}  // namespace
}  // namespace rds::test
