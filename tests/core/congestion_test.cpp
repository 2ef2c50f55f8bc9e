#include "tests/core/fixture.hpp"

namespace librds::test {
namespace {

using Congestion = CoreTest;

TEST_F(Congestion, StartsAboveTheLimitAndEndsBelowHalf) {
  Socket& socket = start_with_librds({.receive_limit = 4});
  for (std::uint64_t sequence = 1; sequence <= 4; ++sequence) receive_data(sequence, "x");
  EXPECT_EQ(wire(), "");
  receive_data(5, "x");
  receive_data(6, "x");
  EXPECT_EQ(wire(), "map 4000");
  for (int i = 0; i < 4; ++i) socket.consume();
  flush();
  EXPECT_EQ(wire(), "");
  socket.consume();
  flush();
  EXPECT_EQ(wire(), "map");
}

TEST_F(Congestion, EveryPeerHearsOfItAndSoDoesEveryNewLink) {
  Socket& socket = start_with_librds({.receive_limit = 1});
  open_to_librds(1, peer_address(3));
  wire();
  receive_data(1, "xx");
  EXPECT_EQ(wire(), "map 4000 | map 4000");
  break_link();
  open_to_librds();
  EXPECT_EQ(wire(), "map 4000");
  close(socket);
  EXPECT_EQ(wire(), "map | map");
}

TEST_F(Congestion, ChangesCoalesceAndGoAheadOfTheQueue) {
  Socket& socket = start_with_librds({.receive_limit = 2});
  link().room = 0;
  send(socket);
  receive_data(1, "xxx");
  read_all(socket);
  receive_data(2, "xxx");
  link().room = SIZE_MAX;
  connection().request_transmit();
  flush();
  EXPECT_EQ(wire(), "map 4000 | seq=1 ack=2 len=1 4000>5000");
}

TEST_F(Congestion, BlocksOnlyTheMarkedPortOfThatPeer) {
  Socket& socket = start_with_librds();
  receive_map({kPeerPort});
  EXPECT_EQ(send(socket), ENOBUFS);
  EXPECT_EQ(send(socket, 1, kPeerPort + 64), 0);
  EXPECT_EQ(send(socket, 1, kPeerPort, peer_address(3)), 0);
  receive_map({});
  EXPECT_EQ(send(socket), 0);
}

TEST_F(Congestion, AMapOfAnotherLengthIsIgnored) {
  Socket& socket = start_with_librds();
  receive({.flags = wire::kCongestionMap}, std::string(8191, '\xff'));
  receive({.flags = wire::kCongestionMap}, std::string(8193, '\xff'));
  EXPECT_EQ(send(socket), 0);
}

TEST_F(Congestion, OutlastsTheLinkAndIsAReasonToReconnect) {
  Socket& socket = start_with_librds();
  link().opens = false;
  receive_map({kPeerPort});
  break_link();
  advance(1ms);
  EXPECT_EQ(wire(), "connect");
  EXPECT_EQ(send(socket), ENOBUFS);
  open_to_librds();
  EXPECT_EQ(send(socket), 0);
}

TEST_F(Congestion, EndsWhenTheDeadPeerIsForgotten) {
  Socket& socket = start_with_librds();
  receive_map({kPeerPort});
  link().refuses_connects = true;
  break_link();
  EXPECT_EQ(send(socket), ENOBUFS);
  advance(settings.forget + 5s);
  EXPECT_TRUE(socket.readiness().congestion_lifted);
  EXPECT_EQ(send(socket), 0);
}

TEST_F(Congestion, WakesOnlySocketsThatHaveMetIt) {
  Socket& socket = start_with_librds();
  Socket& bystander = bind(4001);
  receive_map({kPeerPort});
  send(socket);
  EXPECT_FALSE(socket.readiness().congestion_lifted);
  receive_map({kPeerPort, 6000});
  socket.take_congestion_lifted();
  receive_map({});
  EXPECT_TRUE(socket.readiness().congestion_lifted);
  EXPECT_FALSE(bystander.readiness().congestion_lifted);
}

TEST_F(Congestion, OnRdmaTheMonitorFiresForFreedPorts) {
  Socket& socket = start_with_librds({.monitors_congestion = 1});
  receive_map({64 + 3, 64 + 5, 64 + 7});
  EXPECT_EQ(send(socket, 1, 64 + 3), ENOBUFS);
  EXPECT_EQ(send(socket, 1, 64 + 5), ENOBUFS);
  receive_map({64 + 5});
  EXPECT_TRUE(socket.readiness().readable);
  EXPECT_EQ(socket.take_congestion_mask(), 1U << 3);
  receive_map({});
  EXPECT_EQ(socket.take_congestion_mask(), 1U << 5);
}

TEST_F(Congestion, OnTcpEveryMapFiresTheMonitor) {
  Socket& socket = start_with_librds({.monitors_congestion = 1}, TransportKind::kTcp);
  receive_map({64 + 3});
  EXPECT_EQ(send(socket, 1, 64 + 3), ENOBUFS);
  receive_map({64 + 3});
  EXPECT_EQ(socket.take_congestion_mask(), 1U << 3);
}

}  // namespace
}  // namespace librds::test
