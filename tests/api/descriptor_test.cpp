// A socket's descriptor under each of the system's ways to wait, and under rds_poll.
#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <filesystem>

#include "tests/api/loop.hpp"

namespace api_test {
namespace {

bool with_poll(int fd, short event, int timeout_ms) {
  pollfd entry{fd, event, 0};
  return poll(&entry, 1, timeout_ms) == 1 && (entry.revents & event) != 0;
}

bool with_rds_poll(int fd, short event, int timeout_ms) {
  pollfd entry{fd, event, 0};
  return rds_poll(&entry, 1, timeout_ms) == 1 && (entry.revents & event) != 0;
}

bool with_select(int fd, short event, int timeout_ms) {
  fd_set set;
  FD_ZERO(&set);
  FD_SET(fd, &set);
  timeval timeout{timeout_ms / 1000, timeout_ms % 1000 * 1000};
  return select(fd + 1, event == POLLIN ? &set : nullptr, event == POLLOUT ? &set : nullptr,
                nullptr, &timeout) == 1;
}

bool with_epoll(int fd, short event, int timeout_ms) {
  const int epoll = epoll_create1(0);
  epoll_event entry{static_cast<std::uint32_t>(event), {}};
  epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &entry);
  const bool ready = epoll_wait(epoll, &entry, 1, timeout_ms) == 1 && (entry.events & event) != 0;
  close(epoll);
  return ready;
}

struct Way {
  const char* name;
  bool (*wait)(int fd, short event, int timeout_ms);
};

class Readiness : public Loop, public testing::WithParamInterface<Way> {
 protected:
  static bool is(int fd, short event) { return GetParam().wait(fd, event, 0); }
  // Whether the action wakes a thread that sleeps on the descriptor.
  static bool wakes(int fd, short event, const std::function<void()>& action) {
    auto woken = std::async(std::launch::async, GetParam().wait, fd, event, kPatienceMs);
    EXPECT_EQ(woken.wait_for(20ms), std::future_status::timeout);
    action();
    return woken.get();
  }
};

TEST_P(Readiness, ReadableExactlyWhileAMessageIsQueued) {
  const int sender = open(kA);
  const int receiver = open(kB);
  EXPECT_TRUE(wakes(receiver, POLLIN, [&] { send_to(sender, kB, ""); }));
  send_to(sender, kB, "x");
  EXPECT_EQ(receive(receiver), "");
  EXPECT_EQ(receive(receiver, MSG_PEEK), "x");
  EXPECT_TRUE(is(receiver, POLLIN));
  EXPECT_EQ(receive(receiver), "x");
  EXPECT_FALSE(is(receiver, POLLIN));
  EXPECT_FALSE(is(sender, POLLIN));
}

TEST_P(Readiness, WritableExactlyWhileTheSendBufferHasRoom) {
  EXPECT_TRUE(is(rds_socket(AF_RDS, SOCK_SEQPACKET, 0), POLLOUT));
  const int sender = open(kA);
  open(kB);
  rds_test_hold(kHostA, kHostB);
  send_to(sender, kB, std::string(106'495, 'x'));
  EXPECT_TRUE(is(sender, POLLOUT));
  send_to(sender, kB, "x");
  EXPECT_TRUE(wakes(sender, POLLOUT, [] { rds_test_release(kHostA, kHostB); }));
}

TEST_P(Readiness, TheEndOfCongestionWakesTheSender) {
  const int sender = open(kA);
  const int receiver = open(kB);
  send_until(ENOBUFS, sender, kB);
  EXPECT_TRUE(is(sender, POLLOUT));
  EXPECT_TRUE(wakes(sender, POLLIN, [&] { discard_all(receiver); }));
  EXPECT_EQ(send_to(sender, kB, "x", MSG_DONTWAIT), 0);
  EXPECT_FALSE(is(sender, POLLIN));
}

TEST_P(Readiness, TheEndOfCongestionOutlastsSendsToOthers) {
  const rds::Address healthy("10.0.0.3", kB.port());
  const rds::Address still_congested("10.0.0.4", kB.port());
  const int sender = open(kA);
  const int receiver = open(kB);
  open(healthy);
  open(still_congested);
  send_until(ENOBUFS, sender, kB);
  send_until(ENOBUFS, sender, still_congested);
  // The second peer's maps have raised the hint already.
  is(sender, POLLIN);
  receive(sender, MSG_DONTWAIT);
  ASSERT_FALSE(is(sender, POLLIN));
  for (const auto& to : {kB, still_congested}) send_until(ENOBUFS, sender, to);

  discard_all(receiver);
  EXPECT_EQ(send_to(sender, healthy, "x", MSG_DONTWAIT), 0);
  EXPECT_EQ(send_to(sender, still_congested, "x", MSG_DONTWAIT), ENOBUFS);
  EXPECT_TRUE(is(sender, POLLIN));
  EXPECT_EQ(receive(sender, MSG_DONTWAIT), "EAGAIN");
  EXPECT_FALSE(is(sender, POLLIN));
}

TEST_P(Readiness, ACrashWakesTheNodesSockets) {
  EXPECT_TRUE(wakes(open(kA), POLLIN, [] { rds_test_crash(kHostA); }));
}

INSTANTIATE_TEST_SUITE_P(Under, Readiness,
                         testing::Values(Way{"poll", with_poll}, Way{"select", with_select},
                                         Way{"epoll", with_epoll}, Way{"rds_poll", with_rds_poll}),
                         [](const auto& info) { return info.param.name; });

using Descriptors = Loop;

TEST_F(Descriptors, AnEdgeTriggeredLoopMissesNothing) {
  const int sender = open(kA);
  const int receiver = open(kB);
  const int epoll = epoll_create1(0);
  epoll_event entry{EPOLLIN | EPOLLET, {}};
  ASSERT_EQ(epoll_ctl(epoll, EPOLL_CTL_ADD, receiver, &entry), 0);
  auto sending = std::async(std::launch::async, [&] {
    for (int i = 0; i < 5000; ++i) send_to(sender, kB, "x");
  });
  int count = 0;
  while (count < 5000 && epoll_wait(epoll, &entry, 1, kPatienceMs) == 1) {
    count += discard_all(receiver);
  }
  EXPECT_EQ(count, 5000);
  close(epoll);
}

TEST_F(Descriptors, RdsPollReportsTheEndOfCongestionOnceEvenAfterAReceive) {
  const int sender = open(kA);
  const int receiver = open(kB);
  send_until(ENOBUFS, sender, kB);
  discard_all(receiver);
  EXPECT_EQ(receive(sender, MSG_DONTWAIT), "EAGAIN");
  EXPECT_TRUE(with_rds_poll(sender, POLLIN, 0));
  EXPECT_FALSE(with_rds_poll(sender, POLLIN, 0));
}

TEST_F(Descriptors, RdsFcntlDuplicatesOtherDescriptorsToo) {
  const int copy = rds_fcntl(STDERR_FILENO, F_DUPFD, 100);
  EXPECT_GE(copy, 100);
  close(copy);
  EXPECT_EQ(error_of(rds_fcntl(copy, F_DUPFD, 0)), EBADF);
}

TEST_F(Descriptors, RdsPollTakesOtherDescriptorsToo) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  std::array<pollfd, 3> entries{{{open(kA), POLLIN, 0}, {-1, POLLIN, 0}, {ends[0], POLLIN, 0}}};
  auto polled = std::async(std::launch::async, rds_poll, entries.data(), 3, kPatienceMs);
  ASSERT_EQ(write(ends[1], "x", 1), 1);
  EXPECT_EQ(polled.get(), 1);
  EXPECT_EQ(entries[0].revents | entries[1].revents, 0);
  EXPECT_EQ(entries[2].revents, POLLIN);
  for (const int end : ends) close(end);
}

TEST_F(Descriptors, TheSocketLivesUntilItsLastDuplicateIsClosed) {
  const int original = open(kB);
  const int copy = dup(original);
  const int successor = rds_socket(AF_RDS, SOCK_SEQPACKET, 0);
  ASSERT_EQ(rds_close(original), 0);
  send_to(open(kA), kB, "x");
  EXPECT_EQ(receive(copy), "x");
  EXPECT_EQ(bind_to(successor, kB), EADDRINUSE);
  close(copy);
  EXPECT_EQ(bind_to(successor, kB), 0) << "even after the system's own close";
}

TEST_F(Descriptors, NoneIsLeftBehind) {
  const auto count = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto at_rest = count();
  open(kA);
  const auto with_one_socket = count();
  for (int i = 0; i < 100; ++i) rds_close(open(kB));
  EXPECT_EQ(count(), with_one_socket);
  rds_test_reset();
  EXPECT_EQ(count(), at_rest);
}

}  // namespace
}  // namespace api_test
