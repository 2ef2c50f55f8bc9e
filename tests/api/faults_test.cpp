// The faults of <rds/testing.h>, and what a program sees of them.
#include <random>

#include "tests/api/loop.hpp"

namespace api_test {
namespace {

using Faults = Loop;

std::uint32_t next_event(int fd) {
  return receive_control<rds_peer_event>(fd, RDS_CMSG_PEER_EVENT).state;
}

constexpr int kAnHourMs = 3'600'000;

std::uint32_t unacked_towards(int fd, const rds::Address& peer) {
  rds_peer_unacked query{.peer = peer.native()};
  socklen_t length = sizeof query;
  EXPECT_EQ(rds_getsockopt(fd, SOL_RDS, RDS_PEER_UNACKED, &query, &length), 0);
  return query.messages;
}

// Brings the link between kA and kB up.
void greet(int a, int b) {
  ASSERT_EQ(send_to(a, kB, "hello"), 0);
  ASSERT_EQ(receive(b), "hello");
}

TEST_F(Faults, NothingIsLostOrRepeatedAcrossAnyMixOfLinkFaults) {
  const std::array fds{open(kA), open(kB)};
  const std::array to{kB, kA};
  const std::array hosts{kHostA, kHostB};
  std::array<int, 2> sent{};
  std::mt19937 random(1);
  for (int i = 0; i < 3000; ++i) {
    const unsigned side = random() % 2;
    switch (random() % 16) {
      case 0: rds_test_drop(hosts[side], hosts[1 - side]); break;
      case 1: rds_test_hold(kHostA, kHostB); break;
      case 2: rds_test_hold_one_way(hosts[side], hosts[1 - side]); break;
      case 3:
      case 4: rds_test_release(kHostB, kHostA); break;
      case 5: rds_test_delay(hosts[side], hosts[1 - side], random() % 3 / 2); break;
      case 6: rds_test_limit_bandwidth(hosts[side], hosts[1 - side], random() % 2 * 50'000); break;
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

TEST_F(Faults, AOneWayHoldStopsMessagesOneWayAndTheAcksOfTheOther) {
  const int a = open(kA);
  const int b = open(kB);
  greet(a, b);
  ASSERT_EQ(rds_test_hold_one_way(kHostA, kHostB), 0);
  send_to(a, kB, "held");
  send_to(b, kA, "passes");
  EXPECT_EQ(receive(a), "passes");
  EXPECT_EQ(receive(b, MSG_DONTWAIT), "EAGAIN");
  EXPECT_EQ(unacked_towards(b, kA), 1U);

  rds_test_drop(kHostA, kHostB);
  send_to(b, kA, "needs a new link");
  EXPECT_EQ(receive(a, MSG_DONTWAIT), "EAGAIN");
  ASSERT_EQ(rds_test_release(kHostB, kHostA), 0);
  EXPECT_EQ(receive(b), "held");
  EXPECT_EQ(receive(a), "needs a new link");
  EXPECT_TRUE(eventually([&] { return unacked_towards(b, kA) == 0; }));
}

TEST_F(Faults, ADelayedMessageArrivesNoSoonerAndByItself) {
  const int a = open(kA);
  const int b = open(kB);
  greet(a, b);
  ASSERT_EQ(rds_test_delay(kHostA, kHostB, 30), 0);
  const auto start = std::chrono::steady_clock::now();
  send_to(a, kB, "late");
  pollfd readable{b, POLLIN, 0};
  EXPECT_EQ(::poll(&readable, 1, kPatienceMs), 1);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 30ms);
  EXPECT_EQ(receive(b), "late");
}

TEST_F(Faults, ADelayGoesOneWayAndItsEndFreesWhatIsOnItsWay) {
  const int a = open(kA);
  const int b = open(kB);
  greet(a, b);
  rds_test_delay(kHostA, kHostB, kAnHourMs);
  send_to(a, kB, "first");
  send_to(b, kA, "back");
  EXPECT_EQ(receive(a), "back");
  rds_test_hold(kHostA, kHostB);
  rds_test_delay(kHostA, kHostB, 0);
  send_to(a, kB, "second");
  EXPECT_EQ(receive(b, MSG_DONTWAIT), "EAGAIN");
  rds_test_release(kHostA, kHostB);
  EXPECT_EQ(receive(b), "first");
  EXPECT_EQ(receive(b), "second");
}

TEST_F(Faults, WhatIsOnItsWayFromACrashedNodeIsLost) {
  const int a = open(kA);
  const int b = open(kB);
  greet(a, b);
  rds_test_delay(kHostA, kHostB, kAnHourMs);
  send_to(a, kB, "lost");
  rds_test_restart(kHostA);
  rds_test_delay(kHostA, kHostB, 0);
  greet(open(kA), b);
}

TEST_F(Faults, ABandwidthLimitSpacesMessagesOut) {
  const int a = open(kA);
  const int b = open(kB);
  ASSERT_EQ(rds_test_limit_bandwidth(kHostA, kHostB, 1'000'000), 0);
  const std::string text(1000, 'x');
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < 50; ++i) send_to(a, kB, text);
  for (int i = 1; i <= 50; ++i) {
    ASSERT_EQ(receive(b), text);
    EXPECT_GE(std::chrono::steady_clock::now() - start, i * 1ms);
  }
}

TEST_F(Faults, ANarrowLinkFillsTheSendBufferAndWhatHasNotLeftCanBeCancelled) {
  const int a = open(kA);
  const int b = open(kB);
  rds_test_limit_bandwidth(kHostA, kHostB, 1);
  EXPECT_GT(send_until(EAGAIN, a, kB), 100);
  set_option(a, SOL_RDS, RDS_CANCEL_SENT_TO, kB.native().ipv4);
  rds_test_limit_bandwidth(kHostA, kHostB, 0);
  EXPECT_EQ(discard_all(b), 1);
}

TEST_F(Faults, ATransferOnItsWayNeverTouchesMemoryAfterItsSocketHasCrashed) {
  const int a = open(kA, RDS_TRANS_IB);
  const int b = open(kB, RDS_TRANS_IB);
  greet(a, b);
  std::uint64_t remote = 7;
  std::uint64_t cookie = 0;
  const auto address_of = [](auto& value) { return reinterpret_cast<std::uintptr_t>(&value); };
  const rds_get_mr_args region{{address_of(remote), sizeof remote}, address_of(cookie), 0};
  ASSERT_EQ(set_option(b, SOL_RDS, RDS_GET_MR, region), 0);
  std::uint64_t local = 0;
  const rds_iovec piece{address_of(local), sizeof local};
  const rds_rdma_args read{cookie, {0, sizeof remote}, address_of(piece), 1, 0, 0};

  rds_test_delay(kHostA, kHostB, kAnHourMs);
  ASSERT_EQ(send_with(a, kB, "read", RDS_CMSG_RDMA_ARGS, read), 0);
  EXPECT_EQ(local, 0U);
  rds_test_delay(kHostA, kHostB, 0);
  EXPECT_EQ(receive(b), "read");
  EXPECT_EQ(std::exchange(local, 0), 7U);

  rds_test_delay(kHostA, kHostB, kAnHourMs);
  ASSERT_EQ(send_with(a, kB, "read", RDS_CMSG_RDMA_ARGS, read), 0);
  ASSERT_EQ(rds_test_crash_socket(kHostA, kA.port()), 0);
  EXPECT_EQ(receive(a), "EHOSTDOWN");
  rds_test_delay(kHostA, kHostB, 0);
  greet(open(kA), b);
  EXPECT_EQ(local, 0U);
}

TEST_F(Faults, ACrashedSocketLosesWhatItHeldWhileItsAddressLives) {
  const int a = open(kA);
  const int b = open(kB);
  const int neighbour = open(kB.with_port(6000));
  set_option(b, SOL_SOCKET, SO_LINGER, linger{1, 3600});
  greet(a, b);
  send_to(a, kB, "unread");
  rds_test_hold(kHostA, kHostB);
  send_to(b, kA, "unsent");
  ASSERT_EQ(rds_test_crash_socket(kHostB, kB.port()), 0);
  rds_test_release(kHostA, kHostB);
  EXPECT_EQ(receive(b), "EHOSTDOWN");
  EXPECT_EQ(send_to(b, kA, "x"), EHOSTDOWN);

  send_to(neighbour, kA, "alive");
  EXPECT_EQ(receive(a), "alive");
  const int successor = open(kB);
  EXPECT_EQ(rds_close(b), 0);
  greet(a, successor);
  EXPECT_EQ(counter("peer_restarted"), 0U);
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
  EXPECT_EQ(error_of(rds_test_crash_socket(kHostA, 4000)), ENOENT);
  EXPECT_TRUE(last_error_has("10.0.0.1:4000"));
  EXPECT_EQ(error_of(rds_test_delay(kHostA, kHostB, -1)), EINVAL);
  EXPECT_EQ(error_of(rds_test_limit_bandwidth(kHostA, kHostB, -1)), EINVAL);
  rds_test_reset();
  set("RDS_TRANSPORT", "tcp");
  EXPECT_EQ(error_of(rds_test_hold(kHostA, kHostB)), EOPNOTSUPP);
}

TEST_F(Faults, ResetForgetsThemAll) {
  const int old = open(kA);
  rds_test_hold(kHostA, kHostB);
  rds_test_delay(kHostA, kHostB, kAnHourMs);
  rds_test_limit_bandwidth(kHostB, kHostA, 1);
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
