// A connection's life: the greeting, restarts, backoff, and being forgotten.
#include "tests/core/fixture.hpp"

namespace librds::test {
namespace {

class Life : public CoreTest {
 protected:
  // The waits between the next attempts, which all fail.
  std::vector<Duration> waits(int count) {
    std::vector<Duration> found;
    wire();
    while (std::ssize(found) < count) {
      const Time before = context().now();
      while (wire().empty()) advance(context().timers().next_deadline() - context().now());
      found.push_back(context().now() - before);
    }
    return found;
  }
};

TEST_F(Life, SendsOnlyItsMapUntilThePeersHasCome) {
  start();
  send(bind());
  EXPECT_EQ(wire(), "connect");
  connection().handle_link_up();
  flush();
  EXPECT_EQ(wire(), "map");
  EXPECT_EQ(wire::decode_extensions(link().last_frame.header.extensions).greeting,
            (wire::Greeting{15, node().incarnation()}));
  receive_map({});
  EXPECT_EQ(wire(), "seq=1 ack=0 len=1 4000>5000");
  EXPECT_EQ(connection().history().kind, PeerKind::kPlain);
}

TEST_F(Life, FeaturesAreThoseOfBothEndsAndOfThisLinkOnly) {
  settings.ib_pack = false;
  start();
  open(wire::Greeting{0xfffffffe, 1});
  EXPECT_FALSE(connection().has_feature(wire::Feature::kTcpAcks));
  EXPECT_TRUE(connection().has_feature(wire::Feature::kHeartbeats));
  EXPECT_FALSE(connection().has_feature(wire::Feature::kPacking));
  break_link();
  EXPECT_FALSE(connection().has_feature(wire::Feature::kHeartbeats));
}

TEST_F(Life, DataAsTheFirstFrameMeansPlainRds) {
  start();
  Socket& socket = bind();
  connection().handle_link_up();
  receive({1, 0, 0, kPeerPort, kLocalPort, 0,
           wire::encode_extensions({.greeting = wire::Greeting{kAllFeatures, 1}})},
          "a");
  EXPECT_EQ(connection().history().kind, PeerKind::kPlain);
  EXPECT_EQ(read_all(socket), "a");
}

TEST_F(Life, NumbersStartFromTheWallClock) {
  start();
  advance(3s);
  open_to_librds();
  send(bind());
  EXPECT_EQ(link().last_frame.header.sequence, 3'000'000'000U);
}

TEST_F(Life, ASilentPeerIsDroppedAtTheHandshakeTimeout) {
  start();
  connection().handle_link_up();
  advance(settings.handshake_timeout - 1ms);
  EXPECT_EQ(wire(), "map");
  advance(1ms);
  EXPECT_EQ(wire(), "disconnect");
  EXPECT_EQ(counters().limit_handshake_time, 1U);
  EXPECT_NE(connection().last_error().find("RDS_HANDSHAKE_TIMEOUT_MS"), std::string::npos);
}

TEST_F(Life, ARestartedPeerGetsOnlyWhatItsEarlierLifeWasNeverSent) {
  Socket& socket = start_with_librds();
  receive_data(100, "old");
  receive({101, 0, 0, kPeerPort, 0});
  send(socket, 1);
  break_link();
  send(socket, 2);
  wire();
  open_to_librds(2);
  EXPECT_EQ(wire(), "map | seq=3 ack=0 len=2 4000>5000");
  EXPECT_EQ(counters().send_drop_restarted, 1U);
  EXPECT_EQ(socket.queued().bytes, 2U);
  receive_data(100, "new", kRetransmitted);
  EXPECT_EQ(read_all(socket), "old new");
}

TEST_F(Life, AKernelInPlaceOfLibrdsIsARestart) {
  send(start_with_librds());
  break_link();
  wire();
  open_to_kernel();
  EXPECT_EQ(wire(), "map");
  EXPECT_EQ(counters().peer_restarted, 1U);
}

TEST_F(Life, ALinkThatReplacesALiveOneResends) {
  send(start_with_librds());
  wire();
  open_to_librds();
  EXPECT_EQ(wire(), "map | seq=1 ack=0 len=1 4000>5000 ack-required retransmitted");
  EXPECT_EQ(connection().reconnects(), 1U);
}

TEST_F(Life, BackoffStartsAtOnceAndDoublesUpToItsLimit) {
  send(start_with_librds());
  link().refuses_connects = true;
  advance(1s);
  break_link();
  const std::vector<Duration> found = waits(60);
  EXPECT_LE(found[0], 1ns);
  for (int i = 1; i < 60; ++i)
    EXPECT_LE(found[i], std::min(1ms * (1 << std::min(i - 1, 20)), 1000ms));
  EXPECT_GT(*std::max_element(found.begin(), found.end()), 500ms);
  EXPECT_NE(found[58], found[59]) << "jitter";

  open_to_librds();
  receive_data(1, "the link has worked");
  break_link();
  EXPECT_LE(waits(2)[1], 1ms);
}

TEST_F(Life, ALinkThatBreaksAtOnceBacksOff) {
  send(start_with_librds());
  Duration longest{};
  for (int i = 0; i < 20; ++i) {
    break_link();
    longest = std::max(longest, waits(1)[0]);
    open_to_librds();
  }
  EXPECT_GT(longest, 500ms);
}

TEST_F(Life, ThousandsOfDeadPeersShareOneBudgetAndDoNotSlowALostOne) {
  settings.log = LogLevel::kOff;
  Socket& socket = start_with_librds();
  for (unsigned peer = 10; peer < 2010; ++peer) {
    link(peer_address(peer)).refuses_connects = true;
    send(socket, 1, kPeerPort, peer_address(peer));
  }
  advance(60s);
  const std::uint64_t before = counters().conn_reset;
  advance(10s);
  EXPECT_NEAR(counters().conn_reset - before, 2000, 200);

  connection(peer_address(10)).handle_knock();
  wire();
  flush();
  EXPECT_EQ(wire(), "connect") << "a peer that calls is found at once";

  send(socket);
  link().refuses_connects = true;
  break_link();
  advance(20s);
  link().refuses_connects = false;
  advance(1s);
  EXPECT_EQ(connection().state(), State::kConnecting);
}

TEST_F(Life, WithoutItsAddressANodeHasNoLinksAndTakesNoSocketsUntilItIsBack) {
  Socket& socket = start_with_librds();
  node().set_has_address(false);
  EXPECT_TRUE(has_warned("10.0.0.1 has left this machine"));
  EXPECT_EQ(send(socket), 0);
  advance(1min);
  EXPECT_EQ(wire(), "disconnect");
  EXPECT_EQ(node().admit({peer_address(3), TransportKind::kRdma}).status().code(), EADDRNOTAVAIL);
  EXPECT_EQ(context().bind({{kLocal, 4001}}).status().code(), EADDRNOTAVAIL);

  node().set_has_address(true);
  flush();
  open_to_librds();
  EXPECT_EQ(wire(), "connect | map | seq=1 ack=0 len=1 4000>5000");
}

TEST_F(Life, DataAsTheFirstFrameIsNoRestartOfLibrds) {
  Socket& socket = start_with_librds();
  send(socket);
  break_link();
  connection().handle_link_up();
  receive({1, 99, 0, kPeerPort, kLocalPort}, "stray");
  EXPECT_EQ(connection().state(), State::kDown);
  EXPECT_EQ(counters().peer_restarted, 0U);
  EXPECT_EQ(socket.queued().messages, 1U);
  EXPECT_EQ(read_all(socket), "");
}

TEST_F(Life, AControlFrameOfAnUnknownTypeIsSkipped) {
  Socket& socket = start_with_librds();
  receive(
      {.sequence = 9, .source_port = 999, .destination_port = kLocalPort, .flags = wire::kControl},
      "from a later release");
  receive_data(1, "a", kAckRequired);
  EXPECT_EQ(read_all(socket), "a");
  EXPECT_EQ(wire(), "ack=1");
}

TEST_F(Life, AnIdleConnectionCallsLessOftenUntilASend) {
  Socket& socket = start_with_librds();
  link().refuses_connects = true;
  break_link();
  const std::vector<Duration> found = waits(30);
  EXPECT_GT(*std::max_element(found.begin(), found.end()), 1s);
  send(socket);
  EXPECT_EQ(wire(), "connect");
  for (const Duration wait : waits(10)) EXPECT_LE(wait, 1s);
}

TEST_F(Life, FurtherSendsDoNotDefeatTheBackoff) {
  start();
  link().refuses_connects = true;
  Socket& socket = bind();
  for (int i = 0; i < 100; ++i) send(socket);
  EXPECT_EQ(wire(), "connect");
}

TEST_F(Life, TheEndThatCannotOpenTheLinkAsksOnlyWithSomethingToSend) {
  Socket& socket = start_with_librds();
  link().opens = false;
  break_link();
  advance(1min);
  EXPECT_EQ(wire(), "");
  send(socket);
  EXPECT_EQ(wire(), "connect");
}

TEST_F(Life, AKnockEndsTheBackoffAndLeavesALiveLinkAlone) {
  start();
  connection().handle_knock();
  flush();
  EXPECT_EQ(wire(), "connect");
  open_to_librds();
  connection().handle_knock();
  flush();
  EXPECT_EQ(wire(), "map");
}

TEST_F(Life, ThePeersAttemptHoldsOffOurs) {
  start();
  connection().handle_link_connecting();
  send(bind());
  EXPECT_EQ(wire(), "");
  open_to_librds();
  EXPECT_EQ(wire(), "map | seq=1 ack=0 len=1 4000>5000");
}

TEST_F(Life, AFailureInEveryStateEndsWithTheQueueDrained) {
  start();
  Socket& socket = bind();
  for (const State state : {State::kDown, State::kConnecting, State::kGreeting, State::kUp}) {
    for (const bool by_us : {false, true}) {
      break_link();
      ASSERT_TRUE(socket.send({.to = {kPeer, kPeerPort}}).ok());
      if (state >= State::kConnecting) flush();
      if (state == State::kGreeting) connection().handle_link_up();
      if (state == State::kUp) open_to_librds();
      ASSERT_EQ(connection().state(), state);
      if (by_us) connection().drop("test");
      if (!by_us) link().fail();
      flush();
      advance(settings.reconnect_max_delay);
      ASSERT_EQ(connection().state(), State::kConnecting);
      open_to_librds();
      receive_ack(link().last_frame.header.sequence);
      EXPECT_EQ(socket.queued().messages, 0U);
    }
  }
}

TEST_F(Life, WarnsOnceOfAnUnreachablePeerAndOfItsReturn) {
  start();
  link().refuses_connects = true;
  send(bind());
  advance(4999ms);
  EXPECT_EQ(warnings(), "");
  advance(1min);
  EXPECT_EQ(warnings(),
            "10.0.0.1 -> 10.0.0.2 (rdma) is unreachable, and its messages wait: refused by the "
            "script");
  open_to_librds();
  EXPECT_TRUE(has_warned("reachable again"));
}

TEST_F(Life, ALongDeadConnectionIsForgottenButItsDuplicatesAreStillKnown) {
  Socket& socket = start_with_librds();
  send(socket);
  receive({10, 1, 0, kPeerPort, kLocalPort}, "a");
  EXPECT_EQ(read_all(socket), "a");
  link().refuses_connects = true;
  break_link();
  advance(settings.forget - 1s);
  EXPECT_EQ(node().connections().size(), 1U);
  advance(6s);
  EXPECT_EQ(node().connections().size(), 0U);
  EXPECT_EQ(context().timers().next_deadline(), kNever);

  open_to_librds();
  receive_data(10, "a", kRetransmitted);
  receive_data(11, "b", kRetransmitted);
  EXPECT_EQ(read_all(socket), "b");
  EXPECT_EQ(send(socket), 0);
  EXPECT_GT(link().last_frame.header.sequence, 1U);
}

TEST_F(Life, NothingQueuedOrUnreadIsForgotten) {
  Socket& socket = start_with_librds();
  receive_data(1, "unread");
  link().refuses_connects = true;
  break_link();
  send(socket, 1, kPeerPort, peer_address(3));
  advance(3 * settings.forget);
  EXPECT_EQ(node().connections().size(), 2U);
  EXPECT_EQ(read_all(socket), "unread");
  advance(5s);
  EXPECT_EQ(node().connections().size(), 1U);
}

}  // namespace
}  // namespace librds::test
