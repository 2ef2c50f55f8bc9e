#include "rds/base/address.hpp"

#include <gtest/gtest.h>
#include <net/if.h>

namespace librds {
namespace {

Address address(std::string_view text) { return Address::parse(text).value(); }

bool in_range(std::string_view range, std::string_view text) {
  return AddressRange::parse(range).value().contains(address(text));
}

TEST(Address, PrintsWhatItParsed) {
  for (const char* text :
       {"10.0.0.1", "0.0.0.0", "255.255.255.255", "::1", "fd00::1", "fe80::1%7"}) {
    EXPECT_EQ(address(text).to_string(), text);
  }
}

TEST(Address, RefusesWhatIsNotNumeric) {
  for (const char* text : {"", "localhost", "10.0.0", "10.0.0.256", "10.0.0.1 ", "10.0.0.1%1",
                           "10.0.0.1:80", "[::1]", "fe80::1%", "fe80::1%0", "fe80::1%no-such"}) {
    EXPECT_FALSE(Address::parse(text)) << text;
  }
  EXPECT_FALSE(Address::parse(std::string_view("10.0.0.1\0x", 10)));
}

TEST(Address, MappedIsTheSameAsIpv4) {
  EXPECT_EQ(address("::ffff:10.0.0.1"), address("10.0.0.1"));
  EXPECT_EQ(AddressHash()(address("::ffff:10.0.0.1")), AddressHash()(address("10.0.0.1")));
  EXPECT_TRUE(address("::ffff:10.0.0.1").is_ipv4());
  EXPECT_FALSE(address("::10.0.0.1").is_ipv4());
}

TEST(Address, OnlyLinkLocalHasAScope) {
  EXPECT_EQ(address("fe80::1%lo").scope, if_nametoindex("lo"));
  EXPECT_NE(address("fe80::1%1"), address("fe80::1%2"));
  EXPECT_EQ(address("febf::1%2").scope, 2U);
  EXPECT_EQ(address("fec0::1%2").scope, 0U);
}

TEST(Address, TellsUnicast) {
  for (const char* text : {"0.0.0.0", "255.255.255.255", "224.0.0.1", "239.255.255.255",
                           "::", "ff02::1", "::ffff:0.0.0.0", "::ffff:224.0.0.1"}) {
    EXPECT_FALSE(address(text).is_unicast()) << text;
  }
  for (const char* text : {"127.0.0.1", "223.255.255.255", "240.0.0.1", "::1", "fe80::1"}) {
    EXPECT_TRUE(address(text).is_unicast()) << text;
  }
}

TEST(Address, IsOrderedAsABigEndianNumber) {
  EXPECT_LT(address("9.255.255.255"), address("10.0.0.1"));
  EXPECT_LT(address("10.0.0.127"), address("10.0.0.128"));
  EXPECT_LT(address("::1"), address("1.0.0.0"));
  EXPECT_LT(address("255.0.0.0"), address("fd00::1"));
}

TEST(Endpoint, SurvivesASocketAddress) {
  for (const Endpoint& endpoint : {Endpoint{address("10.0.0.1"), 4000},
                                   {address("fd00::1"), 65535},
                                   {address("fe80::1%3"), 0}}) {
    const SocketAddress name = endpoint.to_sockaddr();
    EXPECT_EQ(name.length, endpoint.address.is_ipv4() ? 16U : 28U);
    EXPECT_EQ(Endpoint::from(&name.any, name.length), endpoint);
    EXPECT_FALSE(Endpoint::from(&name.any, name.length - 1));
  }
}

TEST(Endpoint, RefusesOtherFamilies) {
  SocketAddress name;
  name.any.sa_family = AF_RDS;
  EXPECT_FALSE(Endpoint::from(&name.any, name.length));
  EXPECT_FALSE(Endpoint::from(nullptr, 16));
}

TEST(Endpoint, BracketsIpv6) {
  EXPECT_EQ((Endpoint{address("10.0.0.1"), 7}).to_string(), "10.0.0.1:7");
  EXPECT_EQ((Endpoint{address("fd00::1"), 7}).to_string(), "[fd00::1]:7");
}

TEST(AddressRange, EndsExactlyAtItsPrefix) {
  EXPECT_TRUE(in_range("10.16.0.0/12", "10.16.0.0"));
  EXPECT_TRUE(in_range("10.16.0.0/12", "10.31.255.255"));
  EXPECT_FALSE(in_range("10.16.0.0/12", "10.15.255.255"));
  EXPECT_FALSE(in_range("10.16.0.0/12", "10.32.0.0"));
  EXPECT_TRUE(in_range("10.1.2.3/8", "10.9.9.9"));
  EXPECT_TRUE(in_range("10.0.0.1", "10.0.0.1"));
  EXPECT_FALSE(in_range("10.0.0.1/32", "10.0.0.0"));
  EXPECT_TRUE(in_range("fd00::/127", "fd00::1"));
  EXPECT_FALSE(in_range("fd00::/127", "fd00::2"));
  EXPECT_TRUE(in_range("fe80::/10", "fe80::1%4"));
}

TEST(AddressRange, AllOfIpv4IsPartOfIpv6) {
  EXPECT_TRUE(in_range("0.0.0.0/0", "200.1.1.1"));
  EXPECT_FALSE(in_range("0.0.0.0/0", "fd00::1"));
  EXPECT_TRUE(in_range("::/0", "200.1.1.1"));
}

TEST(AddressRange, RefusesBadPrefixes) {
  for (const char* text : {"10.0.0.0/33", "::/129", "10.0.0.0/", "10.0.0.0/-1", "10.0.0.0/8/8",
                           "/8", "10.0.0.0/4294967304"}) {
    EXPECT_FALSE(AddressRange::parse(text)) << text;
  }
}

}  // namespace
}  // namespace librds
