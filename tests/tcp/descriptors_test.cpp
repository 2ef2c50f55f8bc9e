// Nodes that are short of descriptors, on the fake network.
#include <gtest/gtest.h>

#include "tests/tcp/cluster.hpp"

namespace librds::tcp {
namespace {

TEST(TcpDescriptors, APeerThatCallsDoesNotWaitBehindSilentOnes) {
  for (const char* address : {"10.0.0.1", "10.0.9.9"}) {
    // The silent peers have either their first attempts to make, or later ones.
    for (const Duration wait : {1s, 200s}) {
      Cluster cluster;
      cluster.settings.log = LogLevel::kOff;
      Process& node = cluster.start(*Address::parse(address));
      node.host->max_sockets = 20;
      for (int i = 1; i <= 250; ++i) {
        const Address silent = *Address::parse(concat("10.0.1.", i));
        cluster.network.partition(node.address, silent, true);
        node.send(silent, "unheard");
      }
      const Address returning = *Address::parse("10.0.2.1");
      node.send(returning, "kept");
      cluster.run_for(wait);
      Process& peer = cluster.start(returning);
      peer.send(node.address, "back");
      EXPECT_TRUE(
          cluster.run_until([&] { return !node.read().empty() && !peer.read().empty(); }, 500ms))
          << address << " after " << wait / 1s << " s";
    }
  }
}

TEST(TcpDescriptors, IdleStreamsMakeRoomAndStayClosed) {
  for (const char* address : {"10.0.0.1", "10.0.9.9"}) {
    Cluster cluster;
    Process& node = cluster.start(*Address::parse(address));
    node.host->max_sockets = 20;
    std::vector<Process*> peers(60);
    for (std::size_t i = 0; i < peers.size(); ++i) {
      peers[i] = &cluster.start(*Address::parse(concat("10.0.1.", i)));
    }
    for (const std::size_t round : {1, 2}) {
      for (Process* peer : peers) node.send(peer->address, "out");
      cluster.run_for(10s);
      for (Process* peer : peers) peer->send(node.address, "in");
      cluster.run_for(10s);
      EXPECT_EQ(node.read(), Texts(round * peers.size(), "in"));
      for (Process* peer : peers) EXPECT_EQ(peer->read(), Texts(round, "out"));
    }
    const std::uint64_t streams = node.counters().conn_established;
    cluster.run_for(60s);
    EXPECT_EQ(node.counters().conn_established, streams);
    EXPECT_GT(node.counters().conn_closed_idle, peers.size());
  }
}

// A node with room for 20 sockets, and 60 peers. Its address is the smallest or the largest.
class TcpCrowd : public testing::TestWithParam<const char*>, public Cluster {
 protected:
  static constexpr std::uint16_t kUnreadPort = 77;

  TcpCrowd() {
    node->host->max_sockets = 20;
    for (std::size_t i = 0; i < peers.size(); ++i) {
      peers[i] = &start(*Address::parse(concat("10.0.1.", i)));
    }
  }

  void all_send(std::uint16_t port) {
    for (Process* peer : peers) peer->send(address, std::string(5000, 'x'), port);
    run_for(3s);
  }
  std::ptrdiff_t peers_held_back() {
    return std::ranges::count_if(
        peers, [&](Process* peer) { return peer->connection(address).peer_map().any(); });
  }

  const Address address = *Address::parse(GetParam());
  Process* node = &start(address);
  std::array<Process*, 60> peers{};
};

INSTANTIATE_TEST_SUITE_P(, TcpCrowd, testing::Values("10.0.0.1", "10.0.9.9"));

TEST_P(TcpCrowd, PeersOfAStoppedReaderMakeRoomAndHearWhenItReads) {
  Socket& unread = node->bind(kUnreadPort, 4096);
  all_send(kUnreadPort);
  ASSERT_EQ(peers_held_back(), std::ssize(peers));
  start(*Address::parse("10.0.2.1")).send(address, "newcomer");
  EXPECT_TRUE(run_until([&] { return !node->read().empty(); }, 500ms));
  for (Incoming first; unread.peek(first);) unread.consume();
  EXPECT_TRUE(run_until([&] { return peers_held_back() == 0; }, 1500ms));
}

TEST_P(TcpCrowd, PeersOfAStoppedReaderNoticeItsRestart) {
  node->bind(kUnreadPort, 4096);
  all_send(kUnreadPort);
  ASSERT_EQ(peers_held_back(), std::ssize(peers));
  kill(*node);
  start(address);
  EXPECT_TRUE(run_until([&] { return peers_held_back() == 0; }, 7s));
}

TEST_P(TcpCrowd, WatchedPeersTakeTurnsAndOnlyADeadOneIsReportedDown) {
  ASSERT_TRUE(node->socket->configure({.peer_timeout_ms = 5000}).ok());
  for (Process* peer : peers) node->send(peer->address, "out");
  run_for(3s);
  for (Process* peer : peers) ASSERT_EQ(peer->read(), Texts{"out"});
  const Address dead = peers[7]->address;
  kill(*peers[7]);
  run_for(20s);
  std::vector<Address> down;
  for (Incoming first; node->socket->peek(first); node->socket->consume()) {
    if (first.peer_event == PeerEvent::kDown) down.push_back(first.from.address);
  }
  EXPECT_EQ(down, std::vector{dead});
}

TEST_P(TcpCrowd, FirstPathsMakeRoomForTheFurtherOnesThatTheyHaveAgreedOn) {
  ASSERT_TRUE(node->socket->configure({.owns_path = 1}).ok());
  const auto is_drained = [&] { return node->socket->is_drained(); };
  for (Process* peer : peers) node->send(peer->address, "first");
  EXPECT_TRUE(run_until(is_drained, 4s));
  for (Process* peer : peers) EXPECT_EQ(peer->read(), Texts{"first"});
}

TEST_P(TcpCrowd, PeersGetTheirOwnPathsToANodeWithFewDescriptors) {
  for (Process* peer : peers) {
    ASSERT_TRUE(peer->socket->configure({.owns_path = 1}).ok());
    peer->send(address, "in");
  }
  EXPECT_TRUE(run_until([&] { return node->read().size() == peers.size(); }, 4s));
}

TEST_P(TcpCrowd, MessagesThatAreTiedToTheirPathsGetThroughWithFewDescriptors) {
  ASSERT_TRUE(node->socket->configure({.owns_path = 1}).ok());
  const auto is_drained = [&] { return node->socket->is_drained(); };
  node->host->max_sockets = 1000;
  for (Process* peer : peers) node->send(peer->address, "first");
  ASSERT_TRUE(run_until(is_drained));
  for (Process* peer : peers) node->send(peer->address, "second");
  node->step();
  for (Process* peer : peers) network.reset(address, peer->address);
  node->host->max_sockets = 20;
  ASSERT_TRUE(run_until(is_drained, 20s));
  for (Process* peer : peers) EXPECT_EQ(peer->read(), (Texts{"first", "second"}));
}

TEST_P(TcpCrowd, TrafficResumesWithinTwoSecondsOfAPartition) {
  all_send(kDataPort);
  Process& peer = *peers[0];
  for (const Duration length : {15s, 17s, 48s}) {
    node->send(peer.address, "before");
    run_for(50ms);
    const std::size_t before = peer.read().size();
    network.partition(address, peer.address, true);
    node->send(peer.address, "during");
    run_for(length);
    network.partition(address, peer.address, false);
    ASSERT_TRUE(run_until([&] { return peer.read().size() > before; }, 2s)) << length / 1s;
  }
}

}  // namespace
}  // namespace librds::tcp
