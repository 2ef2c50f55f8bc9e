// The limits on what peers can make a node hold. The peers are plain TCP sockets.
#include <rds/testing.h>

#include "tests/limits/fixture.hpp"

namespace librds::tcp {
namespace {

INSTANTIATE_TEST_SUITE_P(Io, Limits, testing::Values("auto"),
                         [](const auto& info) { return info.param; });

// A map with the greeting of librds, which turns RDS's own acks on.
std::string greeting_frame() {
  std::string frame = map_frame();
  const std::string greeting("\x80\0\0\0\3\0\0\0\0\0\0\0\1", 13);
  return frame.replace(wire::kHeaderSize - sizeof(wire::ExtensionArea), greeting.size(), greeting);
}

// The node answers the map of a peer that it admits with its own, and resets any other.
bool is_admitted(TcpSocket& peer, const std::string& map = map_frame()) {
  return peer.write(map) && peer.read_frame().has_value();
}

TEST_P(Limits, Peers) {
  constexpr int kLimit = 8;
  set("RDS_MAX_PEERS", std::to_string(kLimit));
  run_node(8, [&] {
    RdsSocket socket(host(kNode));
    std::vector<TcpSocket> admitted;
    for (int i = 0; i < kOverload * kLimit; ++i) {
      TcpSocket peer = TcpSocket::connect(smaller(i), listener(kNode));
      expect_good_peer_is_served();
      if (!is_admitted(peer)) continue;
      peer.write(data_frame(1, "hello"));
      EXPECT_EQ(socket.receive(), "hello");
      admitted.push_back(std::move(peer));
    }
    EXPECT_EQ(admitted.size() + 1, kLimit);
    EXPECT_EQ(connections(), kLimit);
    EXPECT_GE(counter("limit_peers"), kOverload * kLimit - admitted.size());
    EXPECT_EQ(socket.try_send(larger(0), "x"), EMFILE);
    EXPECT_NE(std::strstr(rds_last_error(), "RDS_MAX_PEERS"), nullptr);
  });
}

TEST_P(Limits, ChurnOfPeersNeverFillsTheirLimit) {
  constexpr int kLimit = 8;
  set("RDS_MAX_PEERS", std::to_string(kLimit));
  run_node(8, [&] {
    RdsSocket socket(host(kNode));
    const auto visit = [&](int number, const std::string& frames) {
      TcpSocket peer = TcpSocket::connect(smaller(number), listener(kNode));
      ASSERT_TRUE(is_admitted(peer, greeting_frame())) << number;
      peer.write(frames);
      ::shutdown(peer.fd(), SHUT_WR);
      peer.read_to_end();
    };
    for (int i = 0; i < kOverload * kLimit; ++i) {
      visit(i, data_frame(1, std::to_string(i)));
      EXPECT_EQ(socket.receive(), std::to_string(i));
      // This one knocks, and is gone when the node calls back.
      TcpSocket::connect(larger(i), listener(kNode));
      expect_good_peer_is_served();
    }
    EXPECT_LE(connections(), kLimit);
    visit(70, data_frame(1, "repeated", wire::kRetransmitted) + data_frame(2, "new"));
    EXPECT_EQ(socket.receive(), "new") << "a forgotten peer's duplicates are still known";
  });
}

TEST_P(Limits, APeersUnreadMessagesSurviveTheChurnOfOthers) {
  constexpr int kLimit = 8;
  set("RDS_MAX_PEERS", std::to_string(kLimit));
  set("RDS_FORGET_MS", "10");
  run_node(8, [&] {
    RdsSocket socket(host(kNode));
    for (int i = 0; i < kOverload * kLimit; ++i) {
      TcpSocket peer = TcpSocket::connect(smaller(i), listener(kNode));
      ASSERT_TRUE(is_admitted(peer));
      if (i < 3) peer.write(data_frame(1, std::to_string(i)));
      ::shutdown(peer.fd(), SHUT_WR);
      peer.read_to_end();
    }
    EXPECT_TRUE(eventually([&] { return connections() == 1 + 3; }));
    for (int i = 0; i < 3; ++i) EXPECT_EQ(socket.receive(), std::to_string(i));
    EXPECT_TRUE(eventually([&] { return connections() == 1; }));
  });
}

TEST_P(Limits, Handshakes) {
  constexpr int kLimit = 8;
  set("RDS_MAX_HANDSHAKES", std::to_string(kLimit));
  set("RDS_HANDSHAKE_TIMEOUT_MS", "600000");
  run_node(8, [&] {
    std::vector<TcpSocket> silent;
    silent.reserve(kOverload * kLimit);
    for (int i = 0; i < kOverload * kLimit; ++i) {
      silent.push_back(TcpSocket::connect(smaller(i), listener(kNode)));
    }
    for (const TcpSocket& refused : std::span(silent).subspan(kLimit)) {
      if (refused) refused.read_to_end();
    }
    EXPECT_EQ(connections(), 1) << "a peer that has shown nothing has no connection";
    EXPECT_EQ(counter("limit_handshakes"), (kOverload - 1) * kLimit);
    // A peer that has been up before gets back in even now.
    ASSERT_EQ(rds_test_drop(host(kNode).host().c_str(), host(kGoodPeer).host().c_str()), 0);
    expect_good_peer_is_served();
    for (TcpSocket& waiting : std::span(silent).first(kLimit)) EXPECT_TRUE(is_admitted(waiting));
  });
}

TEST_P(Limits, HandshakeTime) {
  constexpr int kPeers = 80;
  set("RDS_HANDSHAKE_TIMEOUT_MS", "500");
  run_node(8, [&] {
    const auto start = std::chrono::steady_clock::now();
    std::vector<TcpSocket> slow;
    for (int i = 0; i < kPeers; ++i) {
      slow.push_back(TcpSocket::connect(smaller(i), listener(kNode)));
      if (i % 2 == 1) slow.back().write(map_frame().substr(0, i * 10));
    }
    expect_good_peer_is_served();
    for (const TcpSocket& peer : slow) peer.read_to_end();
    EXPECT_GE(std::chrono::steady_clock::now() - start, 500ms);
    EXPECT_GE(counter("limit_handshake_time"), kPeers / 2);
  });
}

TEST_P(Limits, Pongs) {
  constexpr int kLimit = 1000;
  set("RDS_MAX_PONGS", std::to_string(kLimit));
  run_node(8, [&] {
    RdsSocket socket(host(kNode));
    TcpSocket peer = TcpSocket::connect(smaller(0), listener(kNode));
    ASSERT_TRUE(is_admitted(peer, greeting_frame()));
    std::string frames;
    std::uint64_t sequence = 0;
    while (sequence < kOverload * kLimit) frames += header_bytes({++sequence, 0, 0, 9, 0});
    peer.write(frames + data_frame(++sequence, "after the pings"));
    EXPECT_EQ(socket.receive(), "after the pings");
    expect_good_peer_is_served();
    EXPECT_GE(counter("limit_pongs"), (kOverload - 1) * kLimit);

    // Once they are acknowledged, there is room for the pong to another port.
    int pongs = 0;
    for (wire::Header header; header.destination_port != 10;) {
      header = peer.read_frame().value().header;
      if (header.destination_port != 9 || ++pongs != kLimit) continue;
      peer.write(header_bytes({++sequence, header.sequence, 0, 10, 0}));
    }
    EXPECT_EQ(pongs, kLimit);
  });
}

TEST_P(Limits, BytesOfAPeerThatIgnoresTheCongestionMap) {
  constexpr int kLimit = 4 << 20;
  set("RDS_MAX_PEER_BYTES", std::to_string(kLimit));
  for (const std::size_t size : {0, 1000, 500'000}) {
    // An empty message takes more than 128 bytes.
    const int count = kOverload * kLimit / std::max<int>(size, 128);
    SharedCount listens;
    const Child flooder([&] {
      ASSERT_TRUE(listens.reaches(1));
      TcpSocket peer = TcpSocket::connect(smaller(0), listener(kNode));
      std::string frames = size == 1000 ? map_frame() : greeting_frame();
      for (int i = 0; i < count; ++i) {
        frames += data_frame(i + 1, payload_of(i, size));
        if (frames.size() > 60'000) peer.write(std::exchange(frames, {}));
      }
      peer.write(frames + data_frame(count + 1, "the end"));
      peer.read_to_end();
    });
    run_node(12, [&] {
      RdsSocket socket(host(kNode), 4096);
      listens.add();
      ASSERT_TRUE(eventually([&] { return counter("limit_peer_bytes") > 0; }));
      for (int i = 0; i < 100; ++i) expect_good_peer_is_served();
      EXPECT_LE(socket.link(smaller(0)).next_rx, count / kOverload + 2U);
      for (int i = 0; i < count; ++i) ASSERT_TRUE(socket.receive() == payload_of(i, size)) << i;
      EXPECT_EQ(socket.receive(), "the end");
    });
  }
}

TEST_P(Limits, PeersOutsideTheAllowedRangesCostNothing) {
  constexpr int kPeers = 80;
  set("RDS_ALLOW", "fd00::/8," + host(kGoodPeer).host() + "/31");
  run_node(8, [&] {
    RdsSocket socket(host(kNode));
    for (int i = 0; i < kPeers; ++i) {
      TcpSocket peer = TcpSocket::connect(i % 2 == 0 ? smaller(i) : larger(i), listener(kNode));
      peer.write(map_frame() + data_frame(1, "intruder"));
      EXPECT_FALSE(is_admitted(peer));
      expect_good_peer_is_served();
    }
    EXPECT_EQ(socket.try_send(smaller(0), "x"), EACCES);
    EXPECT_FALSE(socket.has_input());
    EXPECT_EQ(connections(), 1U);
    EXPECT_GE(counter("limit_not_allowed"), kPeers);
  });
}

}  // namespace
}  // namespace librds::tcp
