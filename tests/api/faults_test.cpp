// The faults of <rds/testing.h>, and what a program sees of them.
#include <random>

#include "tests/api/loop.hpp"

namespace api_test {
namespace {

using Faults = Loop;

std::uint32_t next_event(int fd) {
  return receive_control<rds_peer_event>(fd, RDS_CMSG_PEER_EVENT).state;
}

TEST_F(Faults, NothingIsLostOrRepeatedAcrossDropsAndHolds) {
  const std::array fds{open(kA), open(kB)};
  const std::array to{kB, kA};
  std::array<int, 2> sent{};
  std::mt19937 random(1);
  for (int i = 0; i < 3000; ++i) {
    const unsigned side = random() % 2;
    switch (random() % 10) {
      case 0: rds_test_drop(side == 0 ? kHostA : kHostB, side == 0 ? kHostB : kHostA); break;
      case 1: rds_test_hold(kHostA, kHostB); break;
      case 2: rds_test_release(kHostB, kHostA); break;
      default: ASSERT_EQ(send_to(fds[side], to[side], std::to_string(sent[side]++)), 0);
    }
  }
  rds_test_release(kHostA, kHostB);
  for (const int side : {0, 1}) {
    send_to(fds[side], to[side], "end");
    for (int i = 0; i < sent[side]; ++i) ASSERT_EQ(receive(fds[1 - side]), std::to_string(i));
    EXPECT_EQ(receive(fds[1 - side]), "end");
  }
  EXPECT_GT(counter("conn_established"), 10U);
  EXPECT_EQ(counter("peer_restarted"), 0U);
}

TEST_F(Faults, BothMaySendFirstAtTheSameInstantAlsoAfterARestart) {
  set("RDS_STARTUP_HOLD_MS", "60000");
  const int a = open(kA);
  for (int life = 0; life < 3; ++life) {
    rds_test_hold(kHostA, kHostB);
    const int b = open(kB);
    send_to(a, kB, "to b");
    send_to(b, kA, "to a");
    rds_test_release(kHostA, kHostB);
    EXPECT_EQ(receive(a), "to a");
    EXPECT_EQ(receive(b), "to b");
    EXPECT_EQ(discard_all(a) + discard_all(b), 0);
    const auto links = rds::info<rds_info_link>(RDS_INFO_LINKS);
    ASSERT_EQ(links.size(), 2U);
    EXPECT_EQ(links[0].reconnects, static_cast<unsigned>(life));
    rds_test_hold(kHostA, kHostB);
    ASSERT_EQ(rds_test_restart(kHostB), 0);
  }
}

TEST_F(Faults, ACrashedNodesSocketsFailAndItsNextLifeTalksBothWays) {
  set("RDS_STARTUP_HOLD_MS", "60000");
  const int a = open(kA);
  const int old_b = open(kB);
  for (int i = 0; i < 1000; ++i) {
    send_to(a, kB, "old");
    send_to(old_b, kA, "old");
  }
  EXPECT_EQ(discard_all(a), 1000);
  ASSERT_EQ(rds_test_crash(kHostB), 0);
  EXPECT_EQ(receive(old_b), "EHOSTDOWN");
  EXPECT_EQ(send_to(old_b, kA, "x"), EHOSTDOWN);
  EXPECT_EQ(bind_to(rds_socket(AF_RDS, SOCK_SEQPACKET, 0), kB), EHOSTDOWN);
  EXPECT_EQ(rds_close(old_b), 0);
  send_to(a, kB, "waited");

  ASSERT_EQ(rds_test_restart(kHostB), 0);
  const int b = open(kB);
  EXPECT_EQ(receive(b), "waited");
  send_to(b, kA, "new");
  EXPECT_EQ(receive(a), "new");
  EXPECT_EQ(discard_all(b), 0);
}

TEST_F(Faults, PeerEventsFollowAHoldAndARestart) {
  const int a = open(kA);
  open(kB);
  set_option(a, SOL_RDS, RDS_PEER_EVENTS, 300);
  send_to(a, kB, "x");
  EXPECT_EQ(next_event(a), RDS_PEER_UP);
  rds_test_hold(kHostA, kHostB);
  EXPECT_EQ(next_event(a), RDS_PEER_DOWN);
  rds_test_release(kHostA, kHostB);
  EXPECT_EQ(next_event(a), RDS_PEER_UP);
  rds_test_crash(kHostB);
  EXPECT_EQ(next_event(a), RDS_PEER_DOWN);
  rds_test_restart(kHostB);
  EXPECT_EQ(next_event(a), RDS_PEER_RESTARTED);
}

TEST_F(Faults, EachLentBufferComesBackOnceWhateverEndsItsMessage) {
  const int sender = open(kA, RDS_TRANS_TCP);
  const int receiver = open(kB);
  set_option(sender, SOL_SOCKET, SO_ZEROCOPY, 1);
  const auto lend = [&](std::uint32_t cookie, const rds::Address& to) {
    return send_with(sender, to, "lent", RDS_CMSG_ZCOPY_COOKIE, cookie, MSG_ZEROCOPY);
  };
  const auto returned = [&] {
    const auto done =
        receive_control<rds_zcopy_cookies>(sender, RDS_CMSG_ZCOPY_COMPLETION, MSG_DONTWAIT);
    return std::vector(done.cookies, done.cookies + done.num);
  };
  ASSERT_EQ(lend(1, kB), 0);
  EXPECT_EQ(returned(), std::vector{1U});
  rds_test_hold(kHostA, kHostB);
  ASSERT_EQ(lend(2, kB), 0);
  ASSERT_EQ(lend(3, kB.with_port(9)), 0);
  ASSERT_EQ(lend(4, {"fd00::1", 9}), EOPNOTSUPP);
  rds_test_drop(kHostA, kHostB);
  set_option(sender, SOL_RDS, RDS_CANCEL_SENT_TO, kB.with_port(9).native().ipv4);
  EXPECT_EQ(returned(), std::vector{3U});
  rds_test_release(kHostA, kHostB);
  EXPECT_EQ(returned(), std::vector{2U});
  pollfd more{sender, POLLIN, 0};
  EXPECT_EQ(rds_poll(&more, 1, 0), 0);
  EXPECT_EQ(discard_all(receiver), 2);
}

TEST_F(Faults, AMistakeInAskingForOneIsExplained) {
  EXPECT_EQ(error_of(rds_test_hold("localhost", kHostB)), EINVAL);
  EXPECT_TRUE(last_error_has("localhost"));
  EXPECT_EQ(error_of(rds_test_crash(nullptr)), EINVAL);
  EXPECT_EQ(error_of(rds_test_crash(kHostA)), ENOENT);
  EXPECT_EQ(error_of(rds_test_drop(kHostA, kHostB)), ENOENT);
  rds_test_reset();
  set("RDS_TRANSPORT", "tcp");
  EXPECT_EQ(error_of(rds_test_hold(kHostA, kHostB)), EOPNOTSUPP);
}

TEST_F(Faults, ResetForgetsThemAll) {
  const int old = open(kA);
  rds_test_hold(kHostA, kHostB);
  send_to(old, kB, "old");
  open(kB);
  rds_test_crash(kHostB);
  ASSERT_EQ(rds_test_reset(), 0);
  EXPECT_EQ(counter("send_queued"), 0U);
  const int receiver = open(kB);
  send_to(open(kA), kB, "new");
  EXPECT_EQ(receive(receiver), "new");
}

}  // namespace
}  // namespace api_test
