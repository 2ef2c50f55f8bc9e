// Peer events, and the heartbeat behind them.
#include "tests/core/fixture.hpp"

namespace librds::test {
namespace {

class PeerEvents : public CoreTest {
 protected:
  void SetUp() override {
    socket = &start_with_librds({.peer_timeout_ms = 1000});
    receive_data(1, "a");
    ASSERT_EQ(read_all(*socket), "up a");
  }
  void answer_heartbeats(Duration time) {
    for (; time > 0s; time -= 10ms) {
      advance(10ms);
      if (wire().ends_with("ack-required")) receive_ack(0);
    }
  }

  Socket* socket = nullptr;
};

TEST_F(PeerEvents, AnIdlePeerThatAnswersStaysUp) {
  answer_heartbeats(10s);
  EXPECT_EQ(read_all(*socket), "");
}

TEST_F(PeerEvents, ABusyPeerNeedsNoHeartbeat) {
  answer_heartbeats(10ms);
  for (int i = 0; i < 50; ++i) {
    advance(100ms);
    receive_ack(0);
  }
  EXPECT_EQ(wire(), "");
}

TEST_F(PeerEvents, SilenceIsReportedOnTimeAndOnceAndInOrderWithTheData) {
  advance(300ms);
  receive_data(2, "b");
  advance(999ms);
  EXPECT_EQ(socket->received().size(), 1U);
  advance(1ms);
  EXPECT_EQ(socket->received().size(), 2U);
  advance(10s);
  receive_data(3, "c");
  EXPECT_EQ(read_all(*socket), "b down up c");
}

TEST_F(PeerEvents, AQuickReconnectIsNoEventButARestartIs) {
  break_link();
  advance(500ms);
  open_to_librds();
  receive_data(2, "b");
  break_link();
  open_to_librds(2);
  receive_data(2, "c");
  EXPECT_EQ(read_all(*socket), "b restarted c");
}

TEST_F(PeerEvents, APeerThatNeverAnswersIsDown) {
  send(*socket, 1, kPeerPort, peer_address(3));
  answer_heartbeats(1s);
  Incoming first;
  ASSERT_TRUE(socket->peek(first));
  EXPECT_EQ(first.from.address, peer_address(3));
  EXPECT_EQ(read_all(*socket), "down");
}

TEST_F(PeerEvents, EachSocketHasItsOwnTimeout) {
  Socket& patient = bind(4001, {.peer_timeout_ms = 5000});
  receive({2, 0, 0, kPeerPort, 4001}, "b");
  advance(4999ms);
  EXPECT_EQ(read_all(*socket), "down");
  EXPECT_EQ(read_all(patient), "up b");
  advance(1ms);
  EXPECT_EQ(read_all(patient), "down");
}

TEST_F(PeerEvents, TurningThemOffEndsTheHeartbeat) {
  ASSERT_TRUE(socket->configure({}).ok());
  advance(10s);
  EXPECT_EQ(wire(), "");
  EXPECT_EQ(read_all(*socket), "");
  EXPECT_EQ(context().timers().next_deadline(), kNever);
}

TEST_F(PeerEvents, TheTimeThatThisProcessWasStoppedIsNotThePeersSilence) {
  answer_heartbeats(1s);
  context().set_time(context().now() + 1min);
  context().fire_timers();
  answer_heartbeats(2s);
  EXPECT_EQ(read_all(*socket), "");

  context().set_time(context().now() + 1min);
  context().fire_timers();
  advance(1s);
  EXPECT_EQ(read_all(*socket), "down");
}

TEST_F(PeerEvents, OneThatFoundNoMemoryComesLater) {
  advance(1s);
  context().pool().fail_next(1);
  receive_ack(0);
  answer_heartbeats(1s);
  EXPECT_EQ(read_all(*socket), "down up");
}

}  // namespace
}  // namespace librds::test
