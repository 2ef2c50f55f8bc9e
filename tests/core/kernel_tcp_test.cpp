// A kernel on TCP sends no acks, so its pongs stand in for them.
#include "tests/core/fixture.hpp"

namespace librds::test {
namespace {

class KernelOnTcp : public CoreTest {
 protected:
  void SetUp() override {
    start(TransportKind::kTcp);
    socket = &bind();
    open_to_kernel();
  }
  void pong() { receive({++last_sequence, 0, 0, 0, 1}); }
  void finish_introduction() {
    pong();
    advance(20ms);
    pong();
    ASSERT_TRUE(connection().unacked().empty());
    wire();
  }
  void probe(std::uint64_t sequence, std::uint32_t generation, std::uint8_t flags = 0) {
    receive({sequence, 0, 0, 1, 0, flags,
             wire::encode_extensions({.paths = 8, .generation = generation})});
  }

  Socket* socket = nullptr;
  std::uint64_t last_sequence = 0;
};

TEST_F(KernelOnTcp, IsIntroducedOnceWithOnePath) {
  EXPECT_EQ(wire(), "map | seq=1 ack=0 len=0 1>0 | seq=2 ack=0 len=0 0>1");
  EXPECT_EQ(wire::decode_extensions(link().last_frame.header.extensions).paths, 1);
  finish_introduction();
  break_link();
  open_to_kernel();
  EXPECT_EQ(wire(), "map");
}

TEST_F(KernelOnTcp, APongFreesOnlyWhatPrecededItsPing) {
  finish_introduction();
  send(*socket, 10);
  advance(20ms);
  send(*socket, 20);
  EXPECT_EQ(wire(),
            "seq=4 ack=0 len=10 4000>5000 | seq=5 ack=0 len=0 1>0"
            " | seq=6 ack=0 len=20 4000>5000");
  link().reached_peer = 6;
  advance(100ms);
  EXPECT_EQ(socket->queued().bytes, 30U);
  pong();
  EXPECT_EQ(socket->queued().bytes, 20U);
  pong();
  EXPECT_EQ(socket->queued().bytes, 20U) << "nobody asked for that pong";
}

TEST_F(KernelOnTcp, TheAckFieldAndBareAcksAreNotUsed) {
  finish_introduction();
  send(*socket);
  wire();
  receive({++last_sequence, 1000, 0, kPeerPort, kLocalPort, kAckRequired}, "a");
  context().volunteer_acks();
  flush();
  EXPECT_EQ(socket->queued().messages, 1U);
  EXPECT_EQ(wire(), "");
}

TEST_F(KernelOnTcp, OnePingIsInFlightAtATime) {
  finish_introduction();
  for (int i = 0; i < 100; ++i) send(*socket);
  EXPECT_EQ(connection().unacked().size(), 101U);
  wire();
  pong();
  EXPECT_EQ(socket->queued().messages, 91U);
  EXPECT_EQ(wire(), "seq=105 ack=0 len=0 1>0");
  pong();
  EXPECT_EQ(socket->queued().messages, 0U);
}

TEST_F(KernelOnTcp, ANewPingNeverOvertakesTheResend) {
  finish_introduction();
  send(*socket);
  send(*socket);
  break_link();
  wire();
  open_to_kernel();
  EXPECT_EQ(wire(),
            "map | seq=4 ack=0 len=1 4000>5000 retransmitted"
            " | seq=5 ack=0 len=1 4000>5000 retransmitted | seq=6 ack=0 len=0 1>0");
}

TEST_F(KernelOnTcp, NorDoesTheIntroductionToAPeerThatStopsOfferingAcks) {
  break_link();
  open_to_librds(7);
  send(*socket);
  break_link();
  wire();
  open(wire::Greeting{0, 7});
  EXPECT_EQ(wire(),
            "map | seq=3 ack=0 len=1 4000>5000 retransmitted"
            " | seq=4 ack=0 len=0 1>0 | seq=5 ack=0 len=0 0>1");
}

TEST_F(KernelOnTcp, ARepeatedPongFreesNothingMore) {
  finish_introduction();
  send(*socket);
  advance(20ms);
  receive({last_sequence, 0, 0, 0, 1, kRetransmitted});
  EXPECT_EQ(socket->queued().messages, 1U);
}

TEST_F(KernelOnTcp, UnbrokenPingingIsAnsweredWithoutEnd) {
  finish_introduction();
  for (std::uint32_t i = 0; i < 2 * settings.max_pongs; ++i) {
    receive({++last_sequence, 0, 0, kPeerPort, 0});
    if (wire().ends_with(" 1>0")) pong();
  }
  EXPECT_EQ(counters().limit_pongs, 0U);
}

TEST_F(KernelOnTcp, WithoutPongsTcpsAckFreesAndThatIsLoggedOnce) {
  send(*socket);
  send(*socket);
  advance(1min);
  EXPECT_EQ(warnings(), "") << "the ping has not even reached the peer";
  link().reached_peer = 3;
  advance(400ms);
  EXPECT_EQ(socket->queued().messages, 2U);
  advance(200ms);
  EXPECT_EQ(socket->queued().messages, 1U);
  EXPECT_TRUE(has_warned("answers no pings"));

  break_link();
  open_to_kernel();
  link().reached_peer = connection().next_tx() - 1;
  advance(600ms);
  EXPECT_EQ(socket->queued().messages, 0U);
  EXPECT_EQ(warnings(), "");
}

TEST_F(KernelOnTcp, ALatePongEndsTheFallback) {
  link().reached_peer = 2;
  advance(600ms);
  ASSERT_TRUE(has_warned("answers no pings"));
  pong();
  send(*socket);
  link().reached_peer = 3;
  advance(100ms);
  EXPECT_EQ(socket->queued().messages, 1U);
  pong();
  EXPECT_EQ(socket->queued().messages, 0U);
}

TEST_F(KernelOnTcp, OneThatHasAnsweredBeforeGetsMorePatience) {
  finish_introduction();
  send(*socket);
  link().reached_peer = 100;
  advance(9s);
  EXPECT_EQ(socket->queued().messages, 1U);
  advance(2s);
  EXPECT_EQ(socket->queued().messages, 0U);
}

TEST_F(KernelOnTcp, ItsProbeIsAnswered) {
  finish_introduction();
  probe(++last_sequence, 0);
  EXPECT_EQ(wire(), "seq=4 ack=0 len=0 0>1");
}

TEST_F(KernelOnTcp, ANewGenerationResetsTheFilterEvenInAFlaggedProbe) {
  probe(1, 7);
  receive_data(2, "old");
  probe(3, 7);
  probe(4, 0);
  EXPECT_EQ(counters().peer_restarted, 0U);
  break_link();
  open_to_kernel();
  probe(1, 8, kRetransmitted);
  receive_data(2, "new", kRetransmitted);
  EXPECT_EQ(counters().peer_restarted, 1U);
  EXPECT_EQ(read_all(*socket), "old new");
}

TEST_F(KernelOnTcp, IsCalledBackPromptlyEvenWithNothingToSend) {
  finish_introduction();
  link().refuses_connects = true;
  break_link();
  advance(1min);
  for (int i = 0; i < 20; ++i) {
    wire();
    advance(settings.reconnect_max_delay);
    EXPECT_NE(wire(), "");
  }
}

}  // namespace
}  // namespace librds::test
