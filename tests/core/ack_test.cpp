// Acks: when they are asked for, when they are given, and what is sent again without them.
#include "tests/core/fixture.hpp"

namespace librds::test {
namespace {

class Acks : public CoreTest {
 protected:
  // One letter for each send: 'A' if it asked for an ack.
  std::string marks(Socket& socket, int count, std::size_t size) {
    std::string letters;
    for (int i = 0; i < count; ++i) {
      EXPECT_EQ(send(socket, size), 0);
      letters += link().last_frame.header.flags == kAckRequired ? 'A' : '.';
    }
    return letters;
  }
};

TEST_F(Acks, EveryNinthMessageAsks) {
  EXPECT_EQ(marks(start_with_librds(), 19, 1), "........A........A.");
}

TEST_F(Acks, TheMessageThatPassesTheByteBudgetAsks) {
  settings.max_unacked_bytes = 300;
  EXPECT_EQ(marks(start_with_librds(), 8, 100), "...A...A");
}

TEST_F(Acks, AHalfFullSendBufferAsks) {
  EXPECT_EQ(marks(start_with_librds({.send_limit = 600}), 5, 100), "..AAA");
}

TEST_F(Acks, AHalfFullPeerCapAsks) {
  EXPECT_EQ(marks(start_with_librds({.peer_send_limit = 600}), 5, 100), "..AAA");
}

TEST_F(Acks, HalfOfTheMessageLimitAsks) {
  settings.max_socket_messages = 6;
  EXPECT_EQ(marks(start_with_librds(), 5, 0), "..AAA");
}

TEST_F(Acks, ADialogueNeverAsksAndSendsNoBareAck) {
  Socket& socket = start_with_librds();
  for (std::uint64_t turn = 1; turn <= 20; ++turn) {
    send(socket);
    EXPECT_EQ(wire(), concat("seq=", turn, " ack=", turn - 1, " len=1 4000>5000"));
    receive({turn, turn, 0, kPeerPort, kLocalPort});
  }
  advance(1s);
  EXPECT_EQ(wire(), "");
}

TEST_F(Acks, AreCumulativeAndAnOldOneChangesNothing) {
  Socket& socket = start_with_librds();
  marks(socket, 4, 10);
  receive_ack(2);
  EXPECT_EQ(socket.queued().bytes, 20U);
  receive_ack(1);
  EXPECT_EQ(socket.queued().bytes, 20U);
  receive({.ack = 3, .flags = wire::kCongestionMap});
  EXPECT_EQ(socket.queued().bytes, 10U);
}

TEST_F(Acks, AFutureOneFreesNothingThatIsUnsent) {
  Socket& socket = start_with_librds();
  link().room = 1;
  for (int i = 0; i < 3; ++i) send(socket);
  receive_ack(1000);
  EXPECT_EQ(socket.queued().messages, 2U);
}

TEST_F(Acks, OneAnswersAWholeBurst) {
  start_with_librds();
  for (std::uint64_t sequence = 1; sequence <= 3; ++sequence) {
    ASSERT_TRUE(hand_in({sequence, 0, 0, 9, kLocalPort, kAckRequired}));
  }
  flush();
  EXPECT_EQ(wire(), "ack=3");
}

TEST_F(Acks, AnOwedOneRidesOnData) {
  Socket& socket = start_with_librds();
  ASSERT_TRUE(hand_in({5, 0, 0, 9, kLocalPort, kAckRequired}));
  send(socket);
  EXPECT_EQ(wire(), "seq=1 ack=5 len=1 4000>5000");
}

TEST_F(Acks, AnIdleConnectionAsksSoonThenRarelyAndOnceAnsweredRunsNoTimer) {
  Socket& socket = start_with_librds();
  send(socket);
  wire();
  advance(20ms);
  EXPECT_EQ(wire(), "ack=0 ack-required");
  advance(900ms);
  EXPECT_EQ(wire(), "");
  advance(100ms);
  EXPECT_EQ(wire(), "ack=0 ack-required") << "on RDMA only a send shows that a host has died";
  receive_ack(1);
  advance(1s);
  EXPECT_EQ(wire(), "");
  EXPECT_EQ(context().timers().next_deadline(), kNever);
}

TEST_F(Acks, AKernelIsAskedWithADuplicate) {
  start();
  Socket& socket = bind();
  open_to_kernel();
  send(socket);
  wire();
  advance(20ms);
  EXPECT_EQ(wire(), "seq=1 ack=0 len=0 1>1 ack-required retransmitted");
}

TEST_F(Acks, ABareRequestIsAnsweredWithoutAnother) {
  start_with_librds();
  receive_data(4, "a");
  receive({.flags = kAckRequired});
  EXPECT_EQ(wire(), "ack=4");
}

TEST_F(Acks, StartAtZeroOnEachLink) {
  Socket& socket = start_with_librds();
  receive_data(4, "a");
  break_link();
  open_to_librds();
  EXPECT_EQ(link().last_frame.header.ack, 0U);
  send(socket);
  EXPECT_EQ(link().last_frame.header.ack, 0U);
}

TEST_F(Acks, WhatWasBegunIsSentAgainFlaggedAndInOrder) {
  Socket& socket = start_with_librds();
  link().room = 3;
  for (std::size_t size = 1; size <= 4; ++size) send(socket, size);
  receive_ack(1);
  break_link();
  link().room = SIZE_MAX;
  wire();
  open_to_librds();
  EXPECT_EQ(wire(),
            "map | seq=2 ack=0 len=2 4000>5000 ack-required retransmitted"
            " | seq=3 ack=0 len=3 4000>5000 ack-required retransmitted"
            " | seq=4 ack=0 len=4 4000>5000");
}

TEST_F(Acks, ABreakDuringTheResendKeepsTheOrder) {
  Socket& socket = start_with_librds();
  marks(socket, 2, 1);
  break_link();
  link().room = 2;
  open_to_librds();
  break_link();
  link().room = SIZE_MAX;
  wire();
  open_to_librds();
  EXPECT_EQ(wire(),
            "map | seq=1 ack=0 len=1 4000>5000 ack-required retransmitted"
            " | seq=2 ack=0 len=1 4000>5000 ack-required retransmitted");
}

TEST_F(Acks, NothingIsSentAgainOnALiveLink) {
  send(start_with_librds());
  advance(1h);
  EXPECT_EQ(counters().send_retransmitted, 0U);
  EXPECT_EQ(connection().state(), State::kUp);
}

}  // namespace
}  // namespace librds::test
