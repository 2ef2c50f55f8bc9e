// A socket's budgets, cancelling, closing and zero-copy sends.
#include "tests/core/fixture.hpp"

namespace librds::test {
namespace {

class Sockets : public CoreTest {
 protected:
  void lend(Socket& socket, std::uint32_t cookie, const std::string& text,
            std::uint16_t port = kPeerPort) {
    ASSERT_EQ(send(socket, {.to = {kPeer, port}, .zerocopy_cookie = cookie, .may_borrow = true},
                   std::as_bytes(std::span(text))),
              0);
  }
  static std::string returned(Socket& socket) {
    std::string text;
    for (std::uint32_t cookie = 0; socket.take_zerocopy_cookies({&cookie, 1}) == 1;) {
      text += concat(cookie, ";");
    }
    return text;
  }
  std::string_view on_link() {
    const Bytes bytes = link().last_frame.message->payload();
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
};

TEST_F(Sockets, OneMessageMayOvershootTheBudgetAndThenNotEvenAnEmptyOneFits) {
  Socket& socket = start_with_librds({.send_limit = 100});
  EXPECT_EQ(send(socket, 99), 0);
  EXPECT_EQ(send(socket, 100), 0);
  EXPECT_FALSE(socket.readiness().writable);
  EXPECT_EQ(send(socket, 0), EAGAIN);
  receive_ack(1);
  EXPECT_EQ(send(socket, 0), EAGAIN);
  receive_ack(2);
  EXPECT_TRUE(socket.readiness().writable);
}

// At this size, walking the connection's queue for each cancel would take hours.
TEST_F(Sockets, ACancelCostsOnlyWhatItTakesBack) {
  start();
  Socket& crowded = bind(2, {.send_limit = 1 << 20});
  std::vector<Socket*> sockets;
  for (std::uint16_t port = 3; port < 20'000; ++port) {
    sockets.push_back(&bind(port));
    for (int i = 0; i < 10; ++i) {
      send(*sockets.back());
      send(crowded, 1, port);
    }
  }
  while (!sockets.empty()) {
    ASSERT_TRUE(crowded.cancel({kPeer, sockets.back()->local().port}).ok());
    close(*sockets.back());
    sockets.pop_back();
    ASSERT_EQ(connection().unsent().size(), 20 * sockets.size());
  }
}

TEST_F(Sockets, ThePeerCapLeavesRoomForOtherPeers) {
  Socket& socket = start_with_librds({.peer_send_limit = 100});
  EXPECT_EQ(send(socket, 100), 0);
  EXPECT_EQ(send(socket, 1, kPeerPort + 1), ENOBUFS);
  EXPECT_EQ(send(socket, 7, kPeerPort, peer_address(3)), 0);
  EXPECT_EQ(socket.unacked(kPeer)->bytes, 100U);
  EXPECT_EQ(socket.unacked(peer_address(3))->bytes, 7U);
  receive_ack(1);
  EXPECT_TRUE(socket.readiness().congestion_lifted);
  EXPECT_EQ(send(socket), 0);
}

TEST_F(Sockets, CancelTakesOneSocketsMessagesToOnePortSentOrNot) {
  Socket& socket = start_with_librds();
  Socket& other = bind(4001);
  link().room = 3;
  send(socket, 1);
  send(other, 2);
  send(socket, 3, kPeerPort + 1);
  send(socket, 4);
  wire();
  ASSERT_TRUE(socket.cancel({kPeer, kPeerPort}).ok());
  ASSERT_TRUE(socket.cancel({peer_address(9), kPeerPort}).ok());
  flush();
  EXPECT_EQ(socket.queued().bytes, 3U);
  EXPECT_EQ(wire(), "");

  link().room = SIZE_MAX;
  break_link();
  open_to_librds();
  EXPECT_EQ(wire(),
            "map | seq=2 ack=0 len=2 4001>5000 ack-required retransmitted"
            " | seq=3 ack=0 len=3 4000>5001 ack-required retransmitted");
}

TEST_F(Sockets, CloseFreesThePortGivesOwedAcksAndLingersUntilTheLastAck) {
  Socket& socket = start_with_librds({.linger_ms = 1000});
  send(socket);
  receive_data(8, "unread");
  wire();
  close(socket);
  EXPECT_EQ(wire(), "ack=8 ack-required");
  EXPECT_EQ(read_all(bind()), "");
  EXPECT_EQ(node().sockets().size(), 2U);
  receive_ack(1);
  EXPECT_EQ(node().sockets().size(), 1U);
  EXPECT_EQ(warnings(), "");
}

TEST_F(Sockets, WhatOutlastsTheLingerIsCancelledAndLogged) {
  start();
  Socket& socket = bind(kLocalPort, {.linger_ms = 1000});
  send(socket);
  send(socket);
  close(socket);
  advance(999ms);
  EXPECT_EQ(connection().unsent().size(), 2U);
  advance(1ms);
  EXPECT_TRUE(node().sockets().empty());
  EXPECT_TRUE(connection().unsent().empty());
  EXPECT_EQ(counters().send_drop_closed, 2U);
  EXPECT_TRUE(has_warned("cancelled 2 unacknowledged messages"));
}

TEST_F(Sockets, NobodyLingersForAPingOrWithLingerOff) {
  start();
  Socket& pinger = bind(4001, {.linger_ms = 1000});
  Socket& hasty = bind(4002);
  send(pinger, 0, 0);
  send(hasty);
  close(pinger);
  close(hasty);
  EXPECT_TRUE(node().sockets().empty());
  EXPECT_EQ(warnings(), "");
}

TEST_F(Sockets, PortZeroPicksAFreePortAndTakenOnesAreRefused) {
  start();
  std::set<std::uint16_t> ports;
  for (int i = 0; i < 1000; ++i) ports.insert(bind(0).local().port);
  EXPECT_EQ(ports.size(), 1000U);
  EXPECT_GE(*ports.begin(), 2);
  EXPECT_EQ(context().bind({{kLocal, *ports.begin()}}).status().code(), EADDRINUSE);
  EXPECT_EQ(context().bind({{kLocal, 1}}).status().code(), EINVAL);
}

TEST_F(Sockets, ALentBufferIsNotCopiedAndComesBackOnceAfterTheAck) {
  Socket& socket = start_with_librds({}, TransportKind::kTcp);
  const std::string text = "lent";
  lend(socket, 1, text);
  EXPECT_EQ(wire(), "seq=1 ack=0 len=4 4000>5000 ack-required");
  EXPECT_EQ(on_link().data(), text.data());
  break_link();
  open_to_librds();
  EXPECT_EQ(returned(socket), "");
  receive_ack(1);
  receive_ack(1);
  EXPECT_EQ(returned(socket), "1;");
}

TEST_F(Sockets, ACancelledBufferComesBackWhileTheLinkFinishesACopy) {
  Socket& socket = start_with_librds({}, TransportKind::kTcp);
  const std::string first = "first";
  std::string second = "second";
  lend(socket, 1, first, kPeerPort + 1);
  lend(socket, 2, second);
  ASSERT_TRUE(socket.cancel({kPeer, kPeerPort}).ok());
  EXPECT_EQ(returned(socket), "2;");
  second[0] = '!';
  EXPECT_EQ(on_link(), "second");
  receive_ack(2);
  EXPECT_EQ(returned(socket), "1;");
}

TEST_F(Sockets, ARestartReturnsLentBuffersAndARefusedSendKeepsNone) {
  Socket& socket = start_with_librds({.send_limit = 4}, TransportKind::kTcp);
  const std::string text = "lent";
  lend(socket, 1, text);
  EXPECT_EQ(send(socket, {.to = {kPeer, kPeerPort}, .zerocopy_cookie = 2, .may_borrow = true},
                 std::as_bytes(std::span(text))),
            EAGAIN);
  break_link();
  open_to_librds(2);
  EXPECT_EQ(returned(socket), "1;");
}

TEST_F(Sockets, ALingeringSocketNoLongerNeedsTheCallersBuffer) {
  start(TransportKind::kTcp);
  Socket& socket = bind(kLocalPort, {.linger_ms = 1000});
  std::string text = "lent";
  lend(socket, 1, text);
  close(socket);
  text[0] = '!';
  open_to_librds();
  EXPECT_EQ(on_link(), "lent");
}

}  // namespace
}  // namespace librds::test
