// rds_epoll_wait, and the options that change how a program waits.
#include <sys/epoll.h>
#include <unistd.h>

#include <csignal>
#include <ctime>

#include "tests/api/loop.hpp"

namespace api_test {
namespace {

class EventLoop : public Loop {
 protected:
  ~EventLoop() override { close(epoll); }

  void watch(int fd, std::uint32_t events) const {
    epoll_event event{events, {.fd = fd}};
    ASSERT_EQ(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event), 0);
  }
  // -1 if nothing is ready.
  int next_ready(int timeout_ms = kPatienceMs) const {
    epoll_event event{};
    return rds_epoll_wait(epoll, &event, 1, timeout_ms) == 1 ? event.data.fd : -1;
  }
  static int shown(int fd, int timeout_ms = 0) {
    pollfd state{fd, POLLIN | POLLOUT, 0};
    poll(&state, 1, timeout_ms);
    return state.revents;
  }
  static int check_send(int fd, const rds::Address& to) {
    rds_peer_address name = to.native();
    socklen_t size = to.native_size();
    return error_of(rds_getsockopt(fd, SOL_RDS, RDS_PEER_WRITABLE, &name, &size));
  }

  const int epoll = epoll_create1(0);
};

TEST_F(EventLoop, EpollWaitReportsSocketsAndOtherDescriptorsAndTimesOut) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  watch(ends[0], EPOLLIN | EPOLLONESHOT);
  EXPECT_EQ(next_ready(1), -1);
  const int sender = open(kA);
  const int receiver = open(kB);
  watch(receiver, EPOLLIN);
  EXPECT_EQ(next_ready(0), -1);
  EXPECT_EQ(next_ready(20), -1);
  auto sent = std::async(std::launch::async, [&] { return send_to(sender, kB, "a"); });
  EXPECT_EQ(next_ready(), receiver);
  EXPECT_EQ(receive(receiver), "a");
  close(ends[1]);
  EXPECT_EQ(next_ready(), ends[0]);
  close(ends[0]);
  epoll_event event{};
  EXPECT_EQ(error_of(rds_epoll_wait(epoll, &event, 0, 0)), EINVAL);
  EXPECT_EQ(error_of(rds_epoll_wait(-1, &event, 1, 0)), EBADF);
}

TEST_F(EventLoop, EveryEdgeReportsEachMessageAndStillEndsUnreadable) {
  const int sender = open(kA);
  const int receiver = open(kB);
  ASSERT_EQ(set_option(receiver, SOL_RDS, RDS_EVERY_EDGE, 1), 0);
  watch(receiver, EPOLLIN | EPOLLET);
  for (int i = 0; i < 1000; ++i) {
    ASSERT_EQ(send_to(sender, kB, "a"), 0);
    ASSERT_EQ(next_ready(), receiver);
    if (i % 2 == 1) {
      ASSERT_EQ(receive(receiver), "a");
    }
    ASSERT_EQ(next_ready(0), -1);
    ASSERT_EQ(shown(receiver), POLLIN | POLLOUT);
  }
  EXPECT_EQ(discard_all(receiver), 500);
  EXPECT_EQ(shown(receiver), POLLOUT);
}

TEST_F(EventLoop, TheLoopDescriptorShowsMessagesAndDoesNotKeepThePort) {
  const int sender = open(kA);
  const int receiver = open(kB);
  int loop = -1;
  socklen_t size = sizeof loop;
  ASSERT_EQ(rds_getsockopt(receiver, SOL_RDS, RDS_LOOP_DESCRIPTOR, &loop, &size), 0);
  for (int i = 0; i < 100; ++i) {
    ASSERT_EQ(send_to(sender, kB, "a"), 0);
    do {
      ASSERT_EQ(shown(loop, kPatienceMs), POLLIN);
    } while (discard_all(receiver) == 0);
  }
  rds_close(receiver);
  open(kB);
  EXPECT_EQ(close(loop), 0);
}

TEST_F(EventLoop, ExactPolloutFollowsCongestion) {
  const int sender = open(kA);
  const int receiver = open(kB);
  ASSERT_EQ(set_option(sender, SOL_RDS, RDS_EXACT_POLLOUT, 1), 0);
  EXPECT_EQ(check_send(sender, kB), 0);
  send_until(ENOBUFS, sender, kB);
  EXPECT_EQ(check_send(sender, kB), ENOBUFS);
  EXPECT_EQ(shown(sender), 0);
  discard_all(receiver);
  EXPECT_EQ(shown(sender, kPatienceMs), POLLOUT);
  EXPECT_EQ(receive(sender, MSG_DONTWAIT), "EAGAIN");
  EXPECT_EQ(shown(sender), POLLOUT);
  EXPECT_EQ(check_send(sender, kB), 0);
}

TEST_F(EventLoop, ARefusalDoesNotHideThatAnotherDestinationHasCleared) {
  const rds::Address slow(kHostB, 5001);
  const int sender = open(kA);
  const int receiver = open(kB);
  open(slow);
  ASSERT_EQ(set_option(sender, SOL_RDS, RDS_EXACT_POLLOUT, 1), 0);
  send_until(ENOBUFS, sender, kB);
  send_until(ENOBUFS, sender, slow);
  discard_all(receiver);
  ASSERT_EQ(shown(sender, kPatienceMs), POLLOUT);
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(send_to(sender, slow, "a", MSG_DONTWAIT), ENOBUFS);
  // On a starved machine the first destination may count as given up by now.
  EXPECT_TRUE(shown(sender) == POLLOUT || std::chrono::steady_clock::now() - start > 100ms);
  EXPECT_EQ(send_to(sender, kB, "a", MSG_DONTWAIT), 0);
  EXPECT_EQ(send_to(sender, slow, "a", MSG_DONTWAIT), ENOBUFS);
  EXPECT_EQ(shown(sender), 0);
}

TEST_F(EventLoop, ABurstReachesEverySleepingReceiverThoughEachTakesOne) {
  const int sender = open(kA);
  const int receiver = open(kB);
  std::vector<std::future<long>> receivers(16);
  for (auto& received : receivers) {
    received = std::async(std::launch::async, [&] { return rds_recv(receiver, nullptr, 0, 0); });
  }
  std::this_thread::sleep_for(50ms);
  rds_peer_address name = kB.native();
  std::vector<mmsghdr> burst(receivers.size(), {{&name, kB.native_size()}});
  ASSERT_EQ(rds_sendmmsg(sender, burst.data(), burst.size(), 0), 16);
  for (auto& received : receivers) EXPECT_EQ(received.get(), 0);
}

TEST_F(EventLoop, ASignalDuringTheSpinEndsTheWait) {
  set("RDS_SPIN_US", "1s");
  watch(open(kB), EPOLLIN);
  EXPECT_EQ(next_ready(1), -1);
  const auto before = std::signal(SIGUSR1, [](int) {});
  // Only the spin uses this much processor time, so the signal cannot come before the call.
  sigevent expiry{.sigev_signo = SIGUSR1, .sigev_notify = SIGEV_SIGNAL};
  timer_t timer{};
  ASSERT_EQ(timer_create(CLOCK_THREAD_CPUTIME_ID, &expiry, &timer), 0);
  const itimerspec soon{.it_value = {0, 20'000'000}};
  timer_settime(timer, 0, &soon, nullptr);
  epoll_event event{};
  const int error = error_of(rds_epoll_wait(epoll, &event, 1, 2000));
  itimerspec left{};
  timer_gettime(timer, &left);
  timer_delete(timer);
  std::signal(SIGUSR1, before);
  if (left.it_value.tv_nsec != 0) GTEST_SKIP() << "the machine was too busy for the wait to spin";
  EXPECT_EQ(error, EINTR);
}

TEST_F(EventLoop, AWakeThatEndsAPartlyFilledBatchAlsoEndsTheNextCall) {
  const int receiver = open(kB);
  ASSERT_EQ(send_to(open(kA), kB, "a"), 0);
  ASSERT_TRUE(eventually([&] { return (shown(receiver) & POLLIN) != 0; }));
  ASSERT_EQ(set_option(receiver, SOL_RDS, RDS_WAKE_RECEIVERS, 1), 0);
  std::array<mmsghdr, 2> batch{};
  EXPECT_EQ(rds_recvmmsg(receiver, batch.data(), batch.size(), 0, nullptr), 1);
  EXPECT_EQ(receive(receiver), "ECANCELED");
}

TEST_F(EventLoop, AWakeEndsOneReceiveWhetherItComesBeforeOrDuringIt) {
  const int receiver = open(kB);
  ASSERT_EQ(set_option(receiver, SOL_RDS, RDS_WAKE_RECEIVERS, 1), 0);
  EXPECT_EQ(receive(receiver, MSG_DONTWAIT), "EAGAIN");
  EXPECT_EQ(receive(receiver), "ECANCELED");
  auto blocked = std::async(std::launch::async, [&] { return receive(receiver); });
  EXPECT_EQ(blocked.wait_for(30ms), std::future_status::timeout);
  ASSERT_EQ(set_option(receiver, SOL_RDS, RDS_WAKE_RECEIVERS, 1), 0);
  EXPECT_EQ(blocked.get(), "ECANCELED");
  ASSERT_EQ(set_option(receiver, SOL_SOCKET, SO_RCVTIMEO, timeval{0, 1000}), 0);
  EXPECT_EQ(receive(receiver), "ETIMEDOUT");
}

}  // namespace
}  // namespace api_test
