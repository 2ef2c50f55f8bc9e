// Failed allocations, the pool, and the limit on what one peer can make a node hold.
#include "tests/core/fixture.hpp"

namespace librds::test {
namespace {

using Memory = CoreTest;

TEST_F(Memory, AFailedSendLeavesNoTrace) {
  Socket& socket = start_with_librds();
  context().pool().fail_next(1);
  EXPECT_EQ(send(socket), ENOMEM);
  EXPECT_EQ(socket.queued().messages, 0U);
  EXPECT_EQ(send(socket), 0);
  EXPECT_EQ(wire(), "seq=1 ack=0 len=1 4000>5000");
}

TEST_F(Memory, AFrameThatWasNotTakenIsNotAcknowledgedAndNoDuplicate) {
  Socket& socket = start_with_librds();
  receive_data(1, "a");
  context().pool().fail_next(2);
  EXPECT_FALSE(receive_data(2, "b", kAckRequired));
  EXPECT_FALSE(receive({2, 0, 0, kPeerPort, 0}));
  receive({.flags = kAckRequired});
  EXPECT_EQ(wire(), "ack=1");
  EXPECT_TRUE(receive_data(2, "b", kRetransmitted));
  EXPECT_EQ(read_all(socket), "a b");
}

TEST_F(Memory, TheMapIsTriedAgainAndNothingOvertakesIt) {
  start();
  send(bind());
  wire();
  context().pool().fail_next(3);
  open_to_librds();
  EXPECT_EQ(wire(), "");
  advance(20ms);
  EXPECT_EQ(wire(), "map | seq=1 ack=0 len=1 4000>5000");
}

TEST_F(Memory, ALinkThatRanOutCarriesNothingPastTheLostFrame) {
  Socket& socket = start_with_librds();
  link().runs_out_of_memory = true;
  EXPECT_EQ(send(socket), 0);
  EXPECT_EQ(send(socket), 0);
  EXPECT_EQ(wire(), "disconnect");
  open_to_librds();
  EXPECT_EQ(wire(),
            "map | seq=1 ack=0 len=1 4000>5000 ack-required retransmitted"
            " | seq=2 ack=0 len=1 4000>5000");
}

TEST_F(Memory, ThePingAndThePongForAKernelAreTriedAgain) {
  start(TransportKind::kTcp);
  connection().handle_link_up();
  flush();
  context().pool().fail_next(3);
  receive_map({});
  advance(30ms);
  EXPECT_EQ(wire(), "map | seq=1 ack=0 len=0 1>0 | seq=2 ack=0 len=0 0>1");
}

TEST_F(Memory, EverySizeFitsItsBlockAndBlocksAreReused) {
  start();
  for (std::uint32_t power = 1; power <= wire::kMaxSendPayload; power *= 2) {
    for (const std::uint32_t size : {power - 1, power, power + 1, power + 4096}) {
      MessageRef message = context().pool().allocate(size);
      ASSERT_GE(message->footprint(), sizeof(Message) + size);
      std::ranges::fill(message->storage(), std::byte{1});
      const Message* block = message.get();
      message.reset();
      EXPECT_EQ(context().pool().allocate(size).get(), block);
    }
  }
}

TEST_F(Memory, ThePoolGivesItBackAfterTraffic) {
  Socket& socket = start_with_librds();
  receive_data(1, std::string(1 << 20, 'x'));
  // Once the port has cleared, reading gives the core no work, and so no flush.
  socket.consume();
  flush();
  receive_data(2, std::string(100'000, 'x'));
  advance(10s);
  for (std::uint64_t sequence = 3; sequence < 5000; ++sequence) receive_data(sequence, "");
  while (!socket.received().empty()) socket.consume();
  EXPECT_GE(context().pool().cached_bytes(), 1U << 20);
  advance(10s);
  EXPECT_EQ(context().pool().cached_bytes(), 0U);
}

TEST_F(Memory, ThePoolGivesBackABurstUnderSteadyTraffic) {
  Socket& socket = start_with_librds({.receive_limit = 64 << 20});
  std::uint64_t sequence = 0;
  while (sequence < 20'000) receive_data(++sequence, "x");
  read_all(socket);
  EXPECT_GT(context().pool().cached_bytes(), 2U << 20);
  for (int tick = 0; tick < 10'000; ++tick) {
    receive_data(++sequence, "x");
    read_all(socket);
    advance(1ms);
  }
  EXPECT_LT(context().pool().cached_bytes(), 1000U);
}

TEST_F(Memory, ALinkThatCanPauseDoesSoUntilHalfIsRead) {
  settings.max_peer_bytes = 4096;
  Socket& socket = start_with_librds();
  link().can_pause = true;
  std::uint64_t count = 0;
  while (!link().is_paused && count < 4096) receive_data(++count, "");
  EXPECT_LT(count, 64U) << "empty messages count too";
  EXPECT_TRUE(has_warned("RDS_MAX_PEER_BYTES"));

  break_link();
  open_to_librds();
  EXPECT_TRUE(link().is_paused) << "a new link buys no room";
  while (link().is_paused) socket.consume();
  EXPECT_NEAR(socket.received().size(), count / 2.0, 1.5);
}

TEST_F(Memory, ALinkThatCannotPauseStopsAcknowledgingAndFetchesTheRestLater) {
  settings.max_peer_bytes = 4096;
  Socket& socket = start_with_librds();
  send(socket);
  wire();
  receive_data(1, std::string(4096, 'a'));
  receive({2, 1, 0, kPeerPort, kLocalPort, kAckRequired}, "b");
  EXPECT_EQ(wire(), "congested 4000 | ack=1");
  EXPECT_EQ(socket.queued().messages, 0U) << "its acks still count";

  socket.consume();
  ASSERT_TRUE(hand_in({3, 0, 0, kPeerPort, kLocalPort}));
  EXPECT_TRUE(socket.received().empty()) << "that would leave a gap";
  flush();
  EXPECT_EQ(wire(), "disconnect");
  open_to_librds();
  receive_data(2, "b", kRetransmitted);
  EXPECT_EQ(read_all(socket), "b");
}

}  // namespace
}  // namespace librds::test
