// Calls that wait: for what, for how long, and what ends the wait.
#include "tests/api/loop.hpp"

namespace api_test {
namespace {

using Blocking = Loop;
using Clock = std::chrono::steady_clock;

// Runs the call on another thread, and checks that it is still waiting a moment later.
template <typename Call>
auto blocked(Call call) {
  auto result = std::async(std::launch::async, call);
  EXPECT_EQ(result.wait_for(30ms), std::future_status::timeout);
  return result;
}

TEST_F(Blocking, EachMessageWakesOneReceiver) {
  const int sender = open(kA);
  const int receiver = open(kB);
  const auto take = [&] { return rds_recv(receiver, nullptr, 0, MSG_TRUNC); };
  auto first = blocked(take);
  auto second = blocked(take);
  send_to(sender, kB, "x");
  send_to(sender, kB, "yy");
  EXPECT_EQ(first.get() + second.get(), 3);
}

TEST_F(Blocking, ASendWaitsForRoomInItsBuffer) {
  const int sender = open(kA);
  set_option(open(kB), SOL_SOCKET, SO_RCVBUF, 1 << 20);
  rds_test_hold(kHostA, kHostB);
  EXPECT_EQ(send_until(EAGAIN, sender, kB), 107);
  auto send = blocked([&] { return send_to(sender, kB, "x"); });
  rds_test_release(kHostA, kHostB);
  EXPECT_EQ(send.get(), 0);
}

TEST_F(Blocking, CancellingOrALargerBufferMakesRoomToo) {
  const int sender = open(kA);
  send_until(EAGAIN, sender, kB);
  auto send = blocked([&] { return send_to(sender, kB, "x"); });
  EXPECT_EQ(set_option(sender, SOL_RDS, RDS_CANCEL_SENT_TO, kB.native().ipv4), 0);
  EXPECT_EQ(send.get(), 0);
  send_until(EAGAIN, sender, kB);
  send = blocked([&] { return send_to(sender, kB, "x"); });
  set_option(sender, SOL_SOCKET, SO_SNDBUF, 1 << 20);
  EXPECT_EQ(send.get(), 0);
}

TEST_F(Blocking, ASendWaitsUntilACongestedReceiverReadsOrCloses) {
  const int sender = open(kA);
  const int receiver = open(kB);
  for (const bool closes : {false, true}) {
    send_until(ENOBUFS, sender, kB);
    auto send = blocked([&] { return send_to(sender, kB, "x"); });
    rds_test_drop(kHostA, kHostB);
    EXPECT_EQ(send.wait_for(30ms), std::future_status::timeout);
    closes ? rds_close(receiver) : discard_all(receiver);
    EXPECT_EQ(send.get(), 0);
  }
}

TEST_F(Blocking, TimeoutsEndEveryKindOfWaitAndNotEarly) {
  const int fd = open(kA);
  open(kB);
  const rds::Address nobody("10.0.0.3", 5000);
  set_option(fd, SOL_SOCKET, SO_RCVTIMEO, timeval{0, 40'000});
  set_option(fd, SOL_SOCKET, SO_SNDTIMEO, timeval{0, 40'000});
  send_until(ENOBUFS, fd, kB);
  send_until(EAGAIN, fd, nobody);
  pollfd wanted{fd, POLLOUT, 0};
  const std::array<std::function<bool()>, 4> waits{
      [&] { return receive(fd) == "ETIMEDOUT" && last_error_has("SO_RCVTIMEO"); },
      [&] { return send_to(fd, kB, "x") == ETIMEDOUT && last_error_has("congested"); },
      [&] { return send_to(fd, nobody, "x") == ETIMEDOUT && last_error_has("full"); },
      [&] { return rds_poll(&wanted, 1, 40) == 0; }};
  for (const auto& wait : waits) {
    const auto start = Clock::now();
    EXPECT_TRUE(wait()) << rds_last_error();
    EXPECT_GE(Clock::now() - start, 40ms);
  }
}

TEST_F(Blocking, CloseEndsTheWaitsOfOtherThreads) {
  const int fd = open(kA);
  send_until(EAGAIN, fd, kB);
  auto send = blocked([&] { return send_to(fd, kB, "x"); });
  auto take = blocked([&] { return receive(fd); });
  EXPECT_EQ(rds_close(fd), 0);
  EXPECT_EQ(send.get(), EBADF);
  EXPECT_EQ(take.get(), "EBADF");
}

TEST_F(Blocking, CloseFreesThePortAndThenLingersForTheAcks) {
  const int sender = open(kA);
  const int receiver = open(kB);
  set_option(sender, SOL_SOCKET, SO_LINGER, linger{1, 60});
  rds_test_hold(kHostA, kHostB);
  send_to(sender, kB, "last words");
  const int successor = rds_socket(AF_RDS, SOCK_SEQPACKET, 0);
  auto closing = blocked([&] { return rds_close(sender); });
  EXPECT_TRUE(eventually([&] { return bind_to(successor, kA) == 0; }));
  rds_test_release(kHostA, kHostB);
  EXPECT_EQ(closing.get(), 0);
  EXPECT_EQ(receive(receiver, MSG_DONTWAIT), "last words");
}

TEST_F(Blocking, WhatOutlastsTheLingerIsNeverDelivered) {
  set("RDS_LINGER_MS", "50");
  const int sender = open(kA);
  const int receiver = open(kB);
  rds_test_hold(kHostA, kHostB);
  send_to(sender, kB, "cancelled");
  const auto start = Clock::now();
  EXPECT_EQ(rds_close(sender), 0);
  EXPECT_GE(Clock::now() - start, 50ms);
  rds_test_release(kHostA, kHostB);
  send_to(open(kA), kB, "next");
  EXPECT_EQ(receive(receiver), "next");
  EXPECT_EQ(counter("send_drop_closed"), 1U);
}

}  // namespace
}  // namespace api_test
