// RDS_OWN_PATH on real TCP, with all streams passing through a proxy that cuts and resets them.
#include <list>
#include <random>
#include <thread>

#include "tests/tcp/system.hpp"

namespace librds::tcp {
namespace {

int set_own_path(const RdsSocket& socket, int value) {
  return rds_setsockopt(socket.fd(), SOL_RDS, RDS_OWN_PATH, &value, sizeof value) == 0 ? 0 : errno;
}

// The paths that have received a message, as bits.
unsigned paths_with_traffic(const RdsSocket& socket) {
  std::array<rds_info_link, 8> links{};
  socklen_t length = sizeof links;
  EXPECT_GT(rds_getsockopt(socket.fd(), SOL_RDS, RDS_INFO_LINKS, links.data(), &length), 0);
  unsigned paths = 0;
  for (const rds_info_link& link : links) paths |= link.next_rx != 0 ? 1U << link.path : 0;
  return paths;
}

// Passes on `budget` bytes, and then resets both streams. What it has read beyond those is lost,
// though TCP has acknowledged it.
void relay_and_cut(std::array<TcpSocket, 2> streams, std::size_t budget, SharedCount& cuts) {
  std::atomic<std::size_t> passed = 0;
  const auto pump = [&](int from) {
    for (std::string more; !(more = streams[from].read_some()).empty();) {
      const std::size_t room = budget - std::min(budget, passed.fetch_add(more.size()));
      if (!streams[1 - from].write(std::string_view(more).substr(0, room))) break;
      if (room < more.size()) break;
    }
    for (const TcpSocket& stream : streams) ::shutdown(stream.fd(), SHUT_RDWR);
  };
  std::jthread back(pump, 1);
  pump(0);
  back.join();
  if (passed > budget) cuts.add();
  for (TcpSocket& stream : streams) stream.reset();
}

TEST_P(TcpSystem, PathsLoseNothingToAProxyThatCutsThem) {
  constexpr int kSockets = 3;
  constexpr int kCuts = 60;
  SharedCount bound;
  SharedCount cuts;
  SharedCount done;
  // The proxy stands between two ports of host 2, because there are no paths through NAT.
  const rds::Address target = host(2, listener(1).port() + 1);
  const Child proxy([&] {
    const TcpSocket front = TcpSocket::listen(listener(2));
    bound.add();
    ASSERT_TRUE(bound.reaches(3));
    for (std::mt19937 random;;) {
      const std::size_t budget = cuts.get() < kCuts ? 30'000 + random() % 200'000 : SIZE_MAX;
      std::array streams{front.accept(), TcpSocket::connect(host(1), target)};
      std::thread(relay_and_cut, std::move(streams), budget, std::ref(cuts)).detach();
    }
  });
  const auto side = [&](int self, int peer) {
    std::list<RdsSocket> sockets;
    for (int i = 0; i < kSockets; ++i) {
      ASSERT_EQ(set_own_path(sockets.emplace_back(host(self, kDataPort + i)), i), 0);
    }
    bound.add();
    ASSERT_TRUE(bound.reaches(3));
    const Exchange exchange{.count = 200,
                            .size_of = [](int number) { return number % 50 * 100; },
                            .goes_on = [&] { return cuts.get() < kCuts; }};
    {
      std::list<std::jthread> threads;
      for (RdsSocket& socket : sockets) {
        const rds::Address to = host(peer, kDataPort + threads.size());
        threads.emplace_back([&, to] { exchange.run(socket, to); });
      }
    }
    EXPECT_EQ(paths_with_traffic(sockets.front()), 0b111U);
    done.add();
    EXPECT_TRUE(done.reaches(2));
  };
  set("RDS_LINGER_MS", "0");
  set("RDS_RECONNECT_MAX_DELAY_MS", "2");
  Child smaller([&] { side(1, 2); });
  set("RDS_TCP_PORT", std::to_string(target.port()));
  Child larger([&] { side(2, 1); });
  EXPECT_TRUE(smaller.succeeds());
  EXPECT_TRUE(larger.succeeds());
}

TEST_P(TcpSystem, PathsAreChosenBeforeTheFirstSend) {
  run_pair([](RdsSocket& socket, const rds::Address& peer) {
    int value = -1;
    socklen_t length = sizeof value;
    ASSERT_EQ(set_own_path(socket, 5), 0);
    ASSERT_EQ(rds_getsockopt(socket.fd(), SOL_RDS, RDS_OWN_PATH, &value, &length), 0);
    EXPECT_EQ(value, 1);
    socket.send(peer, "hello");
    EXPECT_EQ(socket.receive(), "hello");
    EXPECT_EQ(paths_with_traffic(socket), 0b10U);
    EXPECT_EQ(set_own_path(socket, 1), 0);
    EXPECT_EQ(set_own_path(socket, 0), EINVAL);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "RDS_OWN_PATH", rds_last_error());

    std::array<rds_info_connection, 4> as_the_kernel_has_them{};
    length = sizeof as_the_kernel_has_them;
    rds_getsockopt(socket.fd(), SOL_RDS, RDS_INFO_CONNECTIONS, &as_the_kernel_has_them, &length);
    EXPECT_EQ(length, 2 * sizeof(rds_info_connection)) << "one for each of the two nodes";
  });
}

}  // namespace
}  // namespace librds::tcp
