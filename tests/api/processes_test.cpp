// The C API between real processes over TCP: exits, threads and failover.
#include <map>

#include "tests/api/loop.hpp"
#include "tests/api/threads.hpp"
#include "tests/tcp/system.hpp"

namespace api_test {
namespace {

using librds::tcp::Child;
using librds::tcp::RdsSocket;
using librds::tcp::SharedCount;
using Clock = std::chrono::steady_clock;

class Processes : public librds::tcp::TcpSystem {};

INSTANTIATE_TEST_SUITE_P(Io, Processes, testing::Values("auto"),
                         [](const auto& info) { return info.param; });

TEST_P(Processes, EightThreadsShareSockets) {
  run_alone([] { run_eight_threads(host(1), host(2)); });
}

TEST_P(Processes, AnExitWithoutCloseDeliversEvenIfThePeerStartsLater) {
  set("RDS_STARTUP_HOLD_MS", "60000");
  SharedCount sent;
  Child sender([&] {
    const RdsSocket socket(host(1));
    for (int i = 0; i < 1000; ++i) socket.send(host(2), std::to_string(i));
    sent.add();
    std::exit(0);
  });
  ASSERT_TRUE(sent.reaches(1));
  run_alone([] {
    RdsSocket socket(host(2));
    for (int i = 0; i < 1000; ++i) ASSERT_EQ(socket.receive(), std::to_string(i));
  });
  EXPECT_TRUE(sender.succeeds());
}

TEST_P(Processes, AStreakKeepsOrderReadinessAndCounts) {
  run_alone([] {
    const auto shows = [](const RdsSocket& socket, short events) {
      pollfd state{socket.fd(), events, 0};
      return ::poll(&state, 1, 0) == 1;
    };
    const RdsSocket sender(host(1));
    RdsSocket receiver(host(2));
    sender.send(host(2), "the link is up");
    ASSERT_EQ(receiver.receive(), "the link is up");
    constexpr int kCount = 5000;
    for (int i = 0; i < kCount; ++i) sender.send(host(2), std::to_string(i));
    ASSERT_TRUE(librds::tcp::eventually([&] { return receiver.counter("recv_queued") > kCount; }));
    for (int i = 0; i < kCount; ++i) {
      ASSERT_TRUE(shows(receiver, POLLIN));
      if (i % 100 == 0) {
        ASSERT_EQ(receiver.receive(MSG_PEEK), std::to_string(i));
      }
      ASSERT_EQ(receiver.receive(), std::to_string(i));
    }
    EXPECT_FALSE(shows(receiver, POLLIN));
    EXPECT_EQ(receiver.counter("recv_delivered"), 1U + kCount + kCount / 100);
  });
}

TEST_P(Processes, CloseWithoutLingerStillPutsABatchOnTheWire) {
  set("RDS_LINGER_MS", "0");
  run_alone([] {
    RdsSocket receiver(host(2));
    for (int round = 0; round < 20; ++round) {
      {
        const RdsSocket sender(host(1));
        sender.send(host(2), "the link is up");
        ASSERT_EQ(receiver.receive(), "the link is up");
        for (int i = 0; i < 100; ++i) sender.send(host(2), "quick");
      }
      RdsSocket(host(1)).send(host(2), "next");
      for (int i = 0; i < 100; ++i) ASSERT_EQ(receiver.receive(), "quick");
      ASSERT_EQ(receiver.receive(), "next");
    }
  });
}

constexpr std::chrono::milliseconds kSilence{2000};
constexpr int kCap = 64 << 10;
enum Peer { kKilled = 1, kFrozen, kRestarted, kHealthy, kWatcher };

// Sends to every peer without ever waiting, and notes their events.
class Watcher {
 public:
  explicit Watcher(rds::Address (*host)(int, std::uint16_t))
      : host_(host), socket_(host(kWatcher, kPort)) {
    // The caps of the three fit in this, and nothing less than the caps keeps them from filling it.
    set_option(socket_.fd(), SOL_SOCKET, SO_SNDBUF, 5 * kCap);
    set_option(socket_.fd(), SOL_SOCKET, SO_LINGER, linger{1, 0});
    set_option(socket_.fd(), SOL_RDS, RDS_PEER_SNDBUF, kCap);
    set_option(socket_.fd(), SOL_RDS, RDS_PEER_EVENTS, static_cast<int>(kSilence.count()));
  }

  [[nodiscard]] bool run_until(const std::function<bool()>& done) {
    const std::string text(4096, 'x');
    return eventually([&] {
      for (const int peer : {kKilled, kFrozen, kRestarted}) {
        const int error = socket_.try_send(host_(peer, kPort), text);
        EXPECT_TRUE(error == 0 || error == ENOBUFS) << rds_last_error();
      }
      EXPECT_EQ(socket_.try_send(host_(kHealthy, kPort), "x"), 0) << rds_last_error();
      while (socket_.has_input()) note_event();
      return done();
    });
  }

  std::uint64_t unacked(int peer) const {
    rds_peer_unacked query{host_(peer, kPort).native()};
    socklen_t length = sizeof query;
    EXPECT_EQ(rds_getsockopt(socket_.fd(), SOL_RDS, RDS_PEER_UNACKED, &query, &length), 0);
    return query.bytes;
  }

  std::map<int, std::string> events;
  std::map<int, Clock::time_point> last_event_at;

 private:
  static constexpr std::uint16_t kPort = librds::tcp::kDataPort;

  void note_event() {
    static constexpr std::array kNames{"", "up;", "down;", "restarted;"};
    const auto event = receive_control<rds_peer_event>(socket_.fd(), RDS_CMSG_PEER_EVENT);
    const int peer = ntohl(event.peer.ipv4.sin_addr.s_addr) % 256 % 100;
    events[peer] += kNames.at(event.state);
    last_event_at[peer] = Clock::now();
  }

  rds::Address (*host_)(int, std::uint16_t);
  RdsSocket socket_;
};

TEST_P(Processes, AKilledAFrozenAndARestartedPeerAreReportedWhileAFourthIsServed) {
  std::map<int, std::optional<Child>> peers;
  SharedCount bound;
  const auto start = [&](int peer) {
    peers[peer].emplace([&] {
      RdsSocket socket(host(peer));
      bound.add();
      for (;;) socket.receive();
    });
  };
  for (const int peer : {kKilled, kFrozen, kRestarted, kHealthy}) start(peer);
  ASSERT_TRUE(bound.reaches(4));

  SharedCount step;
  Child watching([&] {
    Watcher watcher(host);
    ASSERT_TRUE(watcher.run_until([&] { return watcher.events.size() == 4; }));
    step.add();
    ASSERT_TRUE(watcher.run_until([&] { return step.get() == 2; }));
    const Clock::time_point faults_done = Clock::now();
    ASSERT_TRUE(watcher.run_until([&] {
      return watcher.events[kKilled] == "up;down;" && watcher.events[kFrozen] == "up;down;" &&
             watcher.events[kRestarted].ends_with("restarted;") &&
             watcher.unacked(kKilled) >= kCap && watcher.unacked(kFrozen) >= kCap;
    })) << testing::PrintToString(watcher.events);
    EXPECT_EQ(watcher.events[kHealthy], "up;");
    for (const int peer : {kKilled, kFrozen, kRestarted}) {
      // The core's tests check the exact time. Here a busy machine gets as long again.
      const auto delay = watcher.last_event_at[peer] - faults_done;
      std::cout << "peer " << peer << " was reported after " << delay / 1ms << " ms\n";
      EXPECT_LE(delay, 2 * kSilence);
      EXPECT_LE(watcher.unacked(peer), kCap + 4096);
    }
  });
  ASSERT_TRUE(step.reaches(1));
  peers[kKilled].reset();
  peers[kFrozen]->stop();
  start(kRestarted);
  ASSERT_TRUE(bound.reaches(5));
  step.add();
  EXPECT_TRUE(watching.succeeds());
}

}  // namespace
}  // namespace api_test
