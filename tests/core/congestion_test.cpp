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
  EXPECT_EQ(wire(), "congested 4000");
  for (int i = 0; i < 4; ++i) socket.consume();
  flush();
  EXPECT_EQ(wire(), "");
  socket.consume();
  flush();
  EXPECT_EQ(wire(), "clear 4000");
}

TEST_F(Congestion, OnlyPeersThatSendToThePortHearOfIt) {
  Socket& socket = start_with_librds({.receive_limit = 1});
  open_to_librds(1, peer_address(3));
  open_to_librds(1, peer_address(4));
  wire();
  receive_data(1, "xx");
  EXPECT_EQ(wire(), "congested 4000");
  receive({1, 0, 0, kPeerPort, kLocalPort}, "x", peer_address(3));
  receive({2, 0, 0, kPeerPort, kLocalPort}, "x", peer_address(3));
  EXPECT_EQ(wire(), "congested 4000");
  break_link();
  open_to_librds();
  EXPECT_EQ(wire(), "map 4000");
  close(socket);
  EXPECT_EQ(wire(), "clear 4000 | clear 4000");
}

TEST_F(Congestion, AKernelAndTheFirstReleaseGetWholeMaps) {
  start();
  Socket& socket = bind(kLocalPort, {.receive_limit = 2});
  open_to_kernel();
  open(wire::Greeting{7, 1}, peer_address(3));
  open(std::nullopt, peer_address(4));
  wire();
  receive_data(1, "xxx");
  receive({1, 0, 0, kPeerPort, kLocalPort}, "x", peer_address(3));
  EXPECT_EQ(wire(), "map 4000 | map 4000");
  read_all(socket);
  EXPECT_EQ(wire(), "map | map");
}

TEST_F(Congestion, AMapOnOneConnectionKeepsWhatAnotherHasToldTheSameKernel) {
  start();
  Socket& socket = bind(kLocalPort, {.receive_limit = 2});
  open_to_kernel();
  receive_data(1, "xxx");
  wire();
  Connection& second = **node().open_connection({kPeer, TransportKind::kRdma, 19});
  second.handle_link_up();
  flush();
  EXPECT_EQ(wire(), "map 4000");
  const std::vector<std::byte> map(wire::kCongestionMapSize);
  ASSERT_TRUE(second.handle_frame({.length = 8192, .flags = wire::kCongestionMap}, map));
  read_all(socket);
  EXPECT_EQ(wire(), "map | map");
}

TEST_F(Congestion, AChangeThatWasLostWithItsLinkIsInTheNextMap) {
  Socket& socket = start_with_librds({.receive_limit = 2});
  receive_data(1, "xxx");
  break_link();
  read_all(socket);
  wire();
  open_to_librds();
  EXPECT_EQ(wire(), "map");
  EXPECT_TRUE(connection().notices().empty());
}

TEST_F(Congestion, SingleChangesBlockAndFreeOnePort) {
  using enum wire::Control::Type;
  Socket& socket = start_with_librds({.monitors_congestion = 1});
  receive(wire::encode_control({kPortCongested, kPeerPort}));
  EXPECT_EQ(send(socket), ENOBUFS);
  EXPECT_EQ(send(socket, 1, kPeerPort + 64), 0);
  receive(wire::encode_control({kPortClear, kPeerPort}));
  EXPECT_EQ(socket.take_congestion_mask(), wire::folded_bit(kPeerPort));
  EXPECT_EQ(send(socket), 0);
}

TEST_F(Congestion, PortsWithABacklogCongestLongBeforeTheirPeerIsStalled) {
  settings.max_peer_bytes = 4 << 20;
  Socket& stopped = start_with_librds({.receive_limit = 64 << 20});
  Socket& healthy = bind(4001);
  link().can_pause = true;
  std::uint64_t sequence = 0;
  while (wire().empty() && !link().is_paused) receive_data(++sequence, "");
  EXPECT_FALSE(link().is_paused);
  EXPECT_NEAR(sequence * stopped.received().front().footprint(), 2 << 20, 1000);

  receive({++sequence, 0, 0, kPeerPort, 4001}, "a reader that keeps up is left alone");
  EXPECT_EQ(wire(), "");
  read_all(healthy);
  while (stopped.received().size() > sequence / 2 - 2) stopped.consume();
  flush();
  EXPECT_EQ(wire(), "clear 4000");
}

TEST_F(Congestion, AChangeAtAPeerCostsNothingForASocketThatItHasNotRefused) {
  struct Counting : SocketObserver {
    void handle_socket_changed() override { ++changes; }
    void handle_socket_gone() override {}
    int changes = 0;
  } observer;
  Socket& socket = start_with_librds();
  send(socket);
  socket.add_observer(observer);
  for (int i = 0; i < 100; ++i) receive_map({static_cast<std::uint16_t>(i)});
  EXPECT_EQ(observer.changes, 0);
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
  EXPECT_EQ(wire(), "congested 4000 | seq=1 ack=2 len=1 4000>5000");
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
