// Which of RDMA and TCP carries a socket's messages, and what a kernel on TCP is told.
#include "tests/core/fixture.hpp"

namespace librds::test {
namespace {

class BothTransports : public CoreTest {
 protected:
  static constexpr PortOptions kAutomatic{.may_fall_back = 1};

  void start_both() {
    start();
    context().add_transport(TransportKind::kTcp, *context().transport(TransportKind::kRdma));
    ASSERT_TRUE(context().open_node(kLocal).ok());
  }
  Connection& rdma() { return connection(); }
  Connection* tcp() { return node().find_connection({kPeer, TransportKind::kTcp}); }

  // The peer is librds. Without paths it lacks control frames, and the checks that they bring.
  void bring_up(Connection& connection) {
    connection.handle_link_up();
    flush();
    const std::vector<std::byte> map(wire::kCongestionMapSize);
    const wire::Header header{.length = wire::kCongestionMapSize,
                              .flags = wire::kCongestionMap,
                              .extensions = wire::encode_extensions(
                                  {.greeting = wire::Greeting{has_paths ? 31U : 3U, 1}})};
    ASSERT_TRUE(connection.handle_frame(header, map));
    flush();
  }
  void fall_back() {
    advance(1s);
    ASSERT_NE(tcp(), nullptr);
    bring_up(*tcp());
    advance(4s);
    ASSERT_EQ(counters().conn_fell_back, 1U);
  }
  void acknowledge_all(Connection& connection) {
    ASSERT_TRUE(connection.handle_frame({.ack = connection.next_tx() - 1}, Bytes()));
    flush();
  }
  void lose_tcp() {
    auto& tcp_link = static_cast<ScriptedLink&>(tcp()->link());
    tcp_link.refuses_connects = true;
    tcp_link.fail();
    flush();
  }
  int write_to_peer(Socket& socket) {
    const Transfer transfer{.kind = Transfer::Kind::kWrite, .local = {memory}, .notify = true};
    return send(socket, {.to = {kPeer, kPeerPort}, .transfer = &transfer}, {});
  }

  using Lengths = std::vector<std::uint32_t>;
  static Lengths lengths(const MessageQueue& queue) {
    Lengths all;
    for (const Message& message : queue) all.push_back(message.length);
    return all;
  }

  std::array<std::byte, 8> memory{};
};

TEST_F(BothTransports, ASocketKeepsItsOwnPathThereAndBack) {
  has_paths = true;
  start_both();
  Socket& socket = bind(4000, {.may_fall_back = 1, .owns_path = 1});
  const auto carrier = [&] { return socket.flows().at(kPeer).connection; };
  ASSERT_EQ(send(socket, 1), 0);
  fall_back();
  ASSERT_EQ(send(socket, 2), 0);
  EXPECT_EQ(carrier()->key(), (ConnectionKey{kPeer, TransportKind::kTcp, 0, 1}));
  EXPECT_EQ(lengths(carrier()->unsent()), (Lengths{1, 2}));
  bring_up(rdma());
  advance(1ms);
  EXPECT_EQ(carrier()->key(), (ConnectionKey{kPeer, TransportKind::kRdma, 0, 1}));
  EXPECT_EQ(lengths(carrier()->unsent()), (Lengths{1, 2}));
}

TEST_F(BothTransports, OnlySocketsThatDidNotChooseFallBackAndTheyKeepTheirOrder) {
  start_both();
  Socket& automatic = bind(4000, kAutomatic);
  Socket& chosen = bind(4001);
  send(automatic, 1);
  send(chosen, 100);
  EXPECT_EQ(write_to_peer(automatic), 0);
  send(automatic, 2);
  fall_back();
  EXPECT_TRUE(has_warned("now use TCP"));
  send(automatic, 3);
  send(bind(4002, kAutomatic), 4);
  send(chosen, 101);
  EXPECT_EQ(lengths(tcp()->unacked()), (Lengths{1, 2, 3, 4}));
  EXPECT_EQ(lengths(rdma().unsent()), (Lengths{100, 101}));

  TransferNotice notice;
  ASSERT_EQ(automatic.take_transfer_notices({&notice, 1}), 1U);
  EXPECT_EQ(notice.status, TransferStatus::kOtherError);
  EXPECT_EQ(write_to_peer(automatic), EOPNOTSUPP);
  acknowledge_all(*tcp());
  EXPECT_EQ(automatic.queued().messages, 0U);
}

TEST_F(BothTransports, APeerWithOnlyRdmaIsReachedHoweverLateItStarts) {
  start_both();
  send(bind(4000, kAutomatic), 1);
  advance(1s);
  lose_tcp();
  advance(60s);
  bring_up(rdma());
  EXPECT_EQ(lengths(rdma().unacked()), Lengths{1});
  advance(1s);
  EXPECT_EQ(tcp(), nullptr) << "it is no longer called";
}

TEST_F(BothTransports, APeerThatStartsLateWithBothGetsRdma) {
  start_both();
  send(bind(4000, kAutomatic), 1);
  advance(60s);
  bring_up(*tcp());
  advance(2900ms);
  bring_up(rdma());
  advance(60s);
  EXPECT_EQ(counters().conn_fell_back, 0U);
  EXPECT_EQ(lengths(rdma().unacked()), Lengths{1});
}

TEST_F(BothTransports, RdmaThatHasOnceBeenUpIsWaitedFor) {
  start_both();
  bring_up(rdma());
  break_link();
  send(bind(4000, kAutomatic), 1);
  advance(60s);
  EXPECT_EQ(tcp(), nullptr);
}

TEST_F(BothTransports, SocketsReturnToRdmaOnceTcpHasDeliveredEverything) {
  start_both();
  Socket& socket = bind(4000, kAutomatic);
  send(socket, 1);
  fall_back();
  bring_up(rdma());
  advance(2s);
  send(socket, 2);
  EXPECT_EQ(lengths(tcp()->unacked()), (Lengths{1, 2}));
  acknowledge_all(*tcp());
  advance(1s);
  send(socket, 3);
  EXPECT_EQ(lengths(rdma().unacked()), Lengths{3});
  EXPECT_EQ(write_to_peer(socket), 0);
}

TEST_F(BothTransports, WhatTcpNeverSentGoesToAPeerThatReturnsWithOnlyRdma) {
  start_both();
  Socket& socket = bind(4000, kAutomatic);
  send(socket, 1);
  fall_back();
  acknowledge_all(*tcp());
  lose_tcp();
  send(socket, 2);
  send(socket, 3);
  bring_up(rdma());
  advance(1s);
  send(socket, 4);
  EXPECT_EQ(lengths(rdma().unacked()), (Lengths{2, 3, 4}));
  EXPECT_TRUE(tcp()->unsent().empty());
  acknowledge_all(rdma());
  EXPECT_EQ(socket.queued().messages, 0U);
}

TEST_F(BothTransports, WhatTcpHasSentHoldsTheSocketsThereWithAWarning) {
  start_both();
  Socket& socket = bind(4000, kAutomatic);
  send(socket, 1);
  fall_back();
  lose_tcp();
  send(socket, 2, kPeerPort + 1);
  bring_up(rdma());
  advance(10s);
  EXPECT_EQ(lengths(tcp()->unsent()), (Lengths{1, 2}));
  EXPECT_TRUE(has_warned("sockets stay on TCP"));

  ASSERT_TRUE(socket.cancel({kPeer, kPeerPort}).ok());
  advance(1s);
  EXPECT_EQ(lengths(rdma().unacked()), Lengths{2});
}

TEST_F(BothTransports, TheChoiceEndsWithTheTcpConnection) {
  start_both();
  send(bind(4000, kAutomatic), 1);
  fall_back();
  acknowledge_all(*tcp());
  lose_tcp();
  ASSERT_TRUE(node().forget(*tcp()));
  bring_up(rdma());
  advance(1s);
  ASSERT_TRUE(node().admit({kPeer, TransportKind::kTcp}).ok());
  send(bind(4001, kAutomatic), 2);
  EXPECT_EQ(lengths(rdma().unacked()), Lengths{2});
}

TEST_F(BothTransports, TheNextHostResendsWhereTheMessagesWereNumbered) {
  std::vector<LedgerHead> zeros(Ledger::size_for(4) / sizeof(LedgerHead) + 1);
  const MutableBytes bytes = std::as_writable_bytes(std::span(zeros));
  Ledger ledger(bytes);
  start_both();
  node().keep_ledger(ledger);
  send(bind(4000, kAutomatic), 1);
  fall_back();
  bring_up(rdma());
  const std::array records{*rdma().record(), *tcp()->record()};
  const std::uint64_t sequence = tcp()->unacked().front().sequence;
  context().remove_nodes();

  ASSERT_TRUE(context().open_node(kLocal).ok());
  node().keep_ledger(ledger);
  node().suspend();
  ASSERT_TRUE(node().restore(1, records).ok());
  ASSERT_TRUE(bind(4000, kAutomatic).restore_sent({.to = {kPeer, kPeerPort}}, sequence).ok());
  node().resume();
  ASSERT_EQ(tcp()->unsent().size(), 1U);
  EXPECT_EQ(tcp()->unsent().front().sequence, sequence);
  context().remove_nodes();
}

TEST_F(BothTransports, WatchedPortsMoveWithTheirSocket) {
  start_both();
  Socket& socket = bind(4000, {.watches_ports = 1, .may_fall_back = 1});
  send(socket, 1);
  fall_back();
  EXPECT_TRUE(tcp()->port_watch().is_running());
  EXPECT_FALSE(rdma().port_watch().is_running());
  close(socket);
  EXPECT_FALSE(tcp()->port_watch().is_running());
}

TEST_F(BothTransports, TheChoiceOutlastsRdsForgetMs) {
  settings.forget = 10s;
  start_both();
  link().refuses_connects = true;
  send(bind(4000, kAutomatic), 1);
  fall_back();
  advance(60s);
  send(bind(4001, kAutomatic), 2);
  EXPECT_EQ(lengths(tcp()->unacked()), (Lengths{1, 2}));
}

TEST_F(BothTransports, APeerThatNeedsTlsIsNeverReachedOverRdma) {
  settings.tls_psk_file = "key";
  settings.tls_exempt = {AddressRange::parse("10.0.0.3/32").value()};
  start_both();
  Socket& automatic = bind(4000, kAutomatic);
  Socket& chosen = bind(4001);
  EXPECT_EQ(send(automatic, 1), 0);
  ASSERT_NE(tcp(), nullptr);
  EXPECT_EQ(lengths(tcp()->unsent()), Lengths{1});
  EXPECT_EQ(write_to_peer(automatic), EOPNOTSUPP);
  EXPECT_EQ(send(chosen, 1), EACCES);
  EXPECT_EQ(node().admit({kPeer, TransportKind::kRdma}).status().code(), EACCES);
  EXPECT_EQ(node().connections().size(), 1U);

  EXPECT_EQ(send(automatic, 5, kPeerPort, peer_address(3)), 0);
  EXPECT_EQ(lengths(connection(peer_address(3)).unsent()), Lengths{5});
}

TEST_F(BothTransports, AKernelIsToldTheGenerationOnceOnEachStream) {
  start(TransportKind::kTcp);
  Socket& socket = bind();
  std::uint64_t sequence = 0;
  for (int stream = 0; stream < 2; ++stream) {
    int probes = 0;
    int generations = 0;
    link().room = 0;
    open_to_kernel();
    for (int round = 0; round < 3; ++round) {
      send(socket);
      connection().request_ack();
      for (Frame frame; connection().poll_frame(frame);) {
        const wire::Extensions extensions = wire::decode_extensions(frame.header.extensions);
        probes += extensions.paths ? 1 : 0;
        generations += extensions.generation ? 1 : 0;
      }
      receive({++sequence, 0, 0, 0, 1});
    }
    EXPECT_GT(probes, 1);
    EXPECT_EQ(generations, 1);
    break_link();
  }
}

}  // namespace
}  // namespace librds::test
