// What arrives, and what the calls say when something is wrong.
#include "tests/api/loop.hpp"

namespace api_test {
namespace {

using Delivery = Loop;

std::string patterned(std::size_t size) {
  std::string text = std::to_string(size);
  while (text.size() < size) text += text + std::to_string(text.size());
  text.resize(size);
  return text;
}

TEST_F(Delivery, EverySizeArrivesWithItsSenderOnIpv4AndIpv6) {
  for (const auto& [from, to] : {std::pair(kA, kB),
                                 {{"fd00::1", 4000}, {"fd00::2", 5000}},
                                 {{"fe80::1%1", 4000}, {"fe80::2%1", 5000}},
                                 {{"10.0.0.9", 4000}, {"10.0.0.9", 5000}}}) {
    const int sender = open(from);
    const int receiver = open(to);
    set_option(sender, SOL_SOCKET, SO_SNDBUF, 1 << 20);
    for (const std::size_t size : {0, 1, 64, 65, 4095, 4096, 4097, 8192, (1 << 20) - 1, 1 << 20}) {
      ASSERT_EQ(send_to(sender, to, patterned(size)), 0);
      rds_peer_address name{};
      socklen_t length = sizeof name;
      ASSERT_EQ(rds_recvfrom(receiver, nullptr, 0, MSG_PEEK, &name.any, &length), 0);
      const rds_peer_address expected = from.native();
      ASSERT_EQ(length, from.native_size());
      EXPECT_EQ(std::memcmp(&name, &expected, length), 0);
      EXPECT_TRUE(receive(receiver) == patterned(size)) << size;
    }
    EXPECT_EQ(send_to(sender, to, patterned((1 << 20) + 1)), EMSGSIZE);
  }
}

TEST_F(Delivery, ManySocketsShareOneConnectionAndEachKeepsItsOrder) {
  std::vector<int> senders;
  std::vector<int> receivers;
  for (std::uint16_t port = 100; port < 110; ++port) {
    senders.push_back(open(kA.with_port(port)));
    receivers.push_back(open(kB.with_port(port)));
  }
  for (int i = 0; i < 1000; ++i) {
    ASSERT_EQ(send_to(senders[i % 10], kB.with_port(100 + i / 10 % 10), std::to_string(i)), 0);
  }
  for (int i = 0; i < 1000; ++i) ASSERT_EQ(receive(receivers[i / 10 % 10]), std::to_string(i));
  EXPECT_EQ(rds::info<rds_info_link>(RDS_INFO_LINKS).size(), 2U) << "one at each end";
}

TEST_F(Delivery, EachTosHasItsOwnConnection) {
  const int receiver = open(kB);
  for (std::uint8_t tos : {0, 37}) {
    const int sender = open(kA.with_port(0), RDS_TRANS_IB);
    ASSERT_EQ(rds_ioctl(sender, SIOCRDSSETTOS, &tos), 0);
    send_to(sender, kB, "x");
    EXPECT_EQ(receive(receiver), "x");
  }
  EXPECT_EQ(rds::info<rds_info_link>(RDS_INFO_LINKS).size(), 4U);
}

TEST_F(Delivery, APingIsAnsweredByTheNode) {
  const int sender = open(kA);
  open(kB);
  send_to(sender, kB.with_port(0), "ignored");
  EXPECT_EQ(receive(sender), "");
}

TEST_F(Delivery, ABatchStopsAtTheFirstRefusalAndArrivesInOrder) {
  const int sender = open(kA);
  const int receiver = open(kB);
  rds_peer_address name = kB.native();
  std::array<char, 4> letters{'a', 'b', 'c', 'd'};
  std::array<iovec, 4> pieces{};
  std::array<mmsghdr, 4> batch{};
  for (int i = 0; i < 4; ++i) {
    pieces[i] = {&letters[i], 1};
    batch[i].msg_hdr = {&name, i == 3 ? 1 : kB.native_size(), &pieces[i], 1};
  }
  EXPECT_EQ(rds_sendmmsg(sender, batch.data(), 4, 0), 3);
  EXPECT_EQ(error_of(rds_sendmmsg(sender, &batch[3], 1, 0)), EINVAL);
  letters = {};
  EXPECT_EQ(rds_recvmmsg(receiver, batch.data(), 4, MSG_WAITFORONE, nullptr), 3);
  EXPECT_STREQ(letters.data(), "abc");
}

TEST_F(Delivery, AMessageWaitsForItsAddressAndThenForItsPort) {
  set("RDS_STARTUP_HOLD_MS", "60000");
  const int sender = open(kA);
  send_to(sender, kB, "early");
  open(kB.with_port(1234));
  EXPECT_EQ(receive(open(kB)), "early");
}

TEST_F(Delivery, OnAColdStartTheSenderMayCloseAtOnce) {
  for (const rds::Address& to : {kB, kA.with_port(5000)}) {
    const int receiver = open(to);
    const int sender = open(kA);
    ASSERT_EQ(send_to(sender, to, "last words"), 0);
    ASSERT_EQ(rds_close(sender), 0);
    EXPECT_EQ(receive(receiver, MSG_PEEK | MSG_DONTWAIT), "last words");
    EXPECT_EQ(receive(receiver, MSG_DONTWAIT), "last words");
  }
}

TEST_F(Delivery, AFloodedSocketKeepsAllAndBlocksOnlyItsOwnPort) {
  for (const rds::Address& to : {kB, kA.with_port(5000)}) {
    const int sender = open(kA.with_port(0));
    const int flooded = open(to);
    const int other = open(to.with_port(5001));
    const int accepted = send_until(ENOBUFS, sender, to);
    EXPECT_EQ(accepted, 107);
    EXPECT_EQ(send_to(sender, to.with_port(5001), "flows"), 0);
    EXPECT_EQ(receive(other), "flows");
    EXPECT_EQ(discard_all(flooded), accepted);
    EXPECT_EQ(send_to(sender, to, "again", MSG_DONTWAIT), 0);
  }
}

TEST_F(Delivery, ABadSettingFailsTheFirstCallUntilItIsPutRight) {
  set("RDS_MAX_PEERS", "many");
  EXPECT_EQ(error_of(rds_socket(AF_RDS, SOCK_SEQPACKET, 0)), EINVAL);
  EXPECT_TRUE(last_error_has("RDS_MAX_PEERS='many'"));
  set("RDS_MAX_PEERS", "5");
  EXPECT_GE(rds_socket(AF_RDS, SOCK_SEQPACKET, 0), 0);
}

TEST_F(Delivery, TheLastErrorNamesTheRemedyAndIsTheThreadsOwn) {
  const int unbound = rds_socket(AF_RDS, SOCK_SEQPACKET, 0);
  EXPECT_EQ(send_to(unbound, kB, "x"), ENOTCONN);
  EXPECT_TRUE(last_error_has("rds_bind"));
  const int sender = open(kA);
  EXPECT_EQ(bind_to(unbound, kA), EADDRINUSE);
  EXPECT_TRUE(last_error_has("10.0.0.1:4000"));
  EXPECT_EQ(send_to(sender, kB, patterned(200'000)), EMSGSIZE);
  std::thread([] {
    EXPECT_STREQ(rds_last_error(), "");
    EXPECT_EQ(error_of(rds_close(-1)), EBADF);
  }).join();
  EXPECT_TRUE(last_error_has("SO_SNDBUF"));
}

}  // namespace
}  // namespace api_test
