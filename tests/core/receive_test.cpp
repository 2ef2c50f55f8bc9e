// Incoming frames: the duplicate filter, pings, and ports that nobody has bound.
#include "tests/core/fixture.hpp"

namespace librds::test {
namespace {

using Receive = CoreTest;

TEST_F(Receive, TakesTheCurrentAndAnyFutureNumberFlaggedOrNot) {
  Socket& socket = start_with_librds();
  receive_data(10, "a");
  receive_data(11, "b", kRetransmitted);
  receive_data(50, "c");
  receive_data(90, "d", kRetransmitted);
  EXPECT_EQ(read_all(socket), "a b c d");
  EXPECT_EQ(connection().history().next_rx, 91U);
}

TEST_F(Receive, DropsAFlaggedPastNumberButAcknowledgesIt) {
  Socket& socket = start_with_librds();
  receive_data(10, "a");
  receive_data(11, "b");
  break_link();
  open_to_librds();
  wire();
  receive_data(10, "a", kRetransmitted | kAckRequired);
  receive_data(11, "b", kRetransmitted | kAckRequired);
  receive_data(12, "c", kRetransmitted | kAckRequired);
  EXPECT_EQ(read_all(socket), "a b c");
  EXPECT_EQ(wire(), "ack=10 | ack=11 | ack=12");
  EXPECT_EQ(counters().recv_drop_old_seq, 2U);
}

TEST_F(Receive, AnUnflaggedPastNumberStartsTheCountAgain) {
  Socket& socket = start_with_librds();
  receive_data(1, "a");
  receive_data(100, "b");
  receive_data(1, "c");
  receive_data(1, "c", kRetransmitted);
  receive_data(2, "d", kRetransmitted);
  EXPECT_EQ(read_all(socket), "a b c d");
}

TEST_F(Receive, AFlaggedNumberBelowTheFirstSeenIsARestartedKernel) {
  start();
  Socket& socket = bind();
  open_to_kernel();
  receive_data(500, "old");
  break_link();
  open_to_kernel();
  receive_data(1, "new", kRetransmitted);
  receive_data(1, "new", kRetransmitted);
  EXPECT_EQ(read_all(socket), "old new");
}

TEST_F(Receive, MapsAndAcksLeaveTheFilterAlone) {
  Socket& socket = start_with_librds();
  receive_data(10, "a");
  receive_ack(0);
  receive_map({});
  receive_data(10, "a", kRetransmitted);
  EXPECT_EQ(read_all(socket), "a");
}

TEST_F(Receive, IgnoresFramesWhileDown) {
  Socket& socket = start_with_librds();
  break_link();
  receive_data(1, "late");
  EXPECT_EQ(read_all(socket), "");
}

TEST_F(Receive, ShowsTheSenderAndItsCookie) {
  Socket& socket = start_with_librds();
  receive({1, 0, 0, kPeerPort, kLocalPort, 0x38, wire::encode_extensions({.rdma_cookie = 77})});
  Incoming first;
  ASSERT_TRUE(socket.peek(first));
  EXPECT_EQ(first.from.to_string(), "10.0.0.2:5000");
  EXPECT_EQ(first.rdma_cookie, 77U);
  EXPECT_TRUE(first.payload.empty());
}

TEST_F(Receive, AcknowledgesAndCountsAMessageToAnUnboundPort) {
  start_with_librds();
  receive({1, 0, 0, kPeerPort, 4321, kAckRequired}, "a");
  EXPECT_EQ(wire(), "ack=1");
  EXPECT_EQ(counters().recv_drop_no_sock, 1U);
}

TEST_F(Receive, AnswersAPingOnceWithAnEmptyPong) {
  start_with_librds();
  receive({7, 0, 0, kPeerPort, 0}, "payload");
  receive({7, 0, 0, kPeerPort, 0, kRetransmitted});
  EXPECT_EQ(wire(), "seq=1 ack=7 len=0 0>5000");
}

TEST_F(Receive, SendsNoPongToACongestedPortNorToAProbeOnRdma) {
  start_with_librds();
  receive_map({kPeerPort});
  receive({1, 0, 0, kPeerPort, 0});
  receive({2, 0, 0, 1, 0});
  receive({3, 0, 0, 0, 0}, "both ports 0");
  EXPECT_EQ(wire(), "");
}

TEST_F(Receive, WithPingsOffOnlyProbesAreAnswered) {
  settings.ping_enable = false;
  start_with_librds({}, TransportKind::kTcp);
  receive({1, 0, 0, kPeerPort, 0});
  receive({2, 0, 0, 1, 0});
  EXPECT_EQ(wire(), "seq=1 ack=2 len=0 0>1");
}

TEST_F(Receive, APongIsSentAgainLikeData) {
  start_with_librds();
  receive({7, 0, 0, kPeerPort, 0});
  break_link();
  wire();
  open_to_librds();
  EXPECT_EQ(wire(), "map | seq=1 ack=0 len=0 0>5000 ack-required retransmitted");
}

TEST_F(Receive, HoldsMessagesForPortsBoundSoonAfterTheStart) {
  settings.startup_hold = 1000ms;
  start();
  open_to_librds();
  receive_data(1, "a");
  receive({2, 0, 0, kPeerPort, 4001}, "too late");
  receive_data(3, "b");
  advance(999ms);
  Socket& socket = bind();
  receive_data(4, "c");
  EXPECT_EQ(read_all(socket), "a b c");

  advance(1ms);
  receive({5, 0, 0, kPeerPort, 4001}, "after the hold");
  EXPECT_EQ(read_all(bind(4001)), "");
  EXPECT_EQ(counters().recv_drop_no_sock, 2U);
}

}  // namespace
}  // namespace librds::test
