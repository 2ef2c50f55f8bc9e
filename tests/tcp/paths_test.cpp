// RDS_OWN_PATH between nodes on the fake network.
#include <gtest/gtest.h>

#include <deque>

#include "tests/tcp/cluster.hpp"

namespace librds::tcp {
namespace {

class TcpPaths : public testing::Test, public Cluster {
 protected:
  // A socket that sends numbered texts to a port of its own number at the peer.
  struct Sender {
    void send(std::size_t size = 10) {
      const std::string& text = sent.emplace_back(payload_of(sent.size(), size));
      const iovec piece{const_cast<char*>(text.data()), text.size()};
      ASSERT_TRUE(socket->send({to, {&piece, 1}, static_cast<std::uint32_t>(text.size())}).ok());
    }
    int path() const { return socket->flows().at(to.address).connection->key().path; }

    Socket* socket;
    Endpoint to;
    Texts sent;
  };

  Sender& add_sender(Process& from, const Address& to, PortOptions options = {.owns_path = 1}) {
    options.send_limit = 64 << 20;
    const auto port = static_cast<std::uint16_t>(5000 + senders_.size());
    const auto socket = from.context.bind({{from.address, port}, TransportKind::kTcp, options});
    return senders_.emplace_back(Sender{*socket, {to, kDataPort}});
  }

  static const Node::Connections& connections_of(Process& process) {
    return process.context.find_node(process.address)->connections();
  }
  static Connection& path_of(Process& process, const Address& peer, int path) {
    return *connections_of(process).at(
        {peer, TransportKind::kTcp, 0, static_cast<std::uint8_t>(path)});
  }

  bool acknowledges_all(Duration limit = 60s) {
    const auto is_done = [](const Sender& sender) { return sender.socket->is_drained(); };
    return run_until([&] { return std::ranges::all_of(senders_, is_done); }, limit);
  }
  // Whether all that was sent since the last call has arrived once, and each socket's in order.
  testing::AssertionResult delivers(Duration limit = 60s) {
    if (!acknowledges_all(limit)) return testing::AssertionFailure() << "not acknowledged";
    std::map<std::uint16_t, Texts> received;
    for (Process* process : {small_, large_}) {
      for (Incoming first; process->socket->peek(first); process->socket->consume()) {
        received[first.from.port].push_back(text_of(first.payload));
      }
    }
    for (Sender& sender : senders_) {
      if (received[sender.socket->local().port] == std::exchange(sender.sent, {})) continue;
      return testing::AssertionFailure() << "port " << sender.socket->local().port << " differs";
    }
    return testing::AssertionSuccess();
  }

  static std::vector<PeerEvent> events_of(Socket& socket) {
    std::vector<PeerEvent> events;
    for (Incoming first; socket.peek(first); socket.consume()) events.push_back(first.peer_event);
    return events;
  }

  void restart_large() {
    kill(*large_);
    large_ = &start(kLarger);
  }

  Process* small_ = &start(kSmaller);
  Process* large_ = &start(kLarger);
  std::deque<Sender> senders_;
};

// These cases do not run over TLS, which rules out kernels, 0.1.0 and NAT.
using TcpPlainPaths = TcpPaths;

TEST_F(TcpPaths, ALightUserHasOneStream) {
  add_sender(*small_, kLarger, {}).send();
  add_sender(*large_, kSmaller, {}).send();
  ASSERT_TRUE(delivers());
  EXPECT_EQ(connections_of(*small_).size(), 1U);
  EXPECT_EQ(connections_of(*large_).size(), 1U);
}

TEST_F(TcpPaths, SevenSocketsGetAStreamEachAndFurtherOnesShare) {
  for (int i = 0; i < 9; ++i) add_sender(*small_, kLarger).send();
  ASSERT_TRUE(delivers(500ms));
  for (int i = 0; i < 9; ++i) EXPECT_EQ(senders_[i].path(), 1 + i % 7);
  EXPECT_EQ(connections_of(*large_).size(), 8U);
  EXPECT_EQ(small_->host->open_sockets(), 1U + 8U);
  EXPECT_EQ(large_->connection(kSmaller).history().next_rx, 0U) << "path 0 has carried no message";
  EXPECT_EQ(small_->counters().conn_reset, 0U);
}

TEST_F(TcpPaths, TheLargerAddressAsksOnTheFirstPath) {
  add_sender(*large_, kSmaller).send();
  ASSERT_TRUE(delivers(500ms));
  EXPECT_EQ(senders_[0].path(), 1);
  EXPECT_EQ(large_->counters().tcp_knock_sent, 1U) << "only path 0 knocks";
  EXPECT_EQ(path_of(*large_, kSmaller, 1).link().info().cipher.empty(), !settings.uses_tls());
}

TEST_F(TcpPaths, NothingIsLostToResetsAndCuts) {
  network.conditions.short_percent = 20;
  for (int i = 0; i < 6; ++i) {
    add_sender(i % 2 == 0 ? *small_ : *large_, i % 2 == 0 ? kLarger : kSmaller,
               {.owns_path = i >= 2});
  }
  for (std::size_t round = 0; round < 30; ++round) {
    for (Sender& sender : senders_) {
      for (const std::size_t size : {0, 100, 3000}) sender.send(size + round);
    }
    if (round % 3 == 0) network.cut_after(kSmaller, kLarger, 100 * round);
    if (round % 3 == 1) network.cut_after(kLarger, kSmaller, 100 * round);
    run_for(10us * round);
    if (round % 3 == 2) network.reset(kSmaller, kLarger);
    ASSERT_TRUE(delivers()) << round;
  }
  EXPECT_EQ(senders_[5].path(), 2);
  EXPECT_GE(path_of(*small_, kLarger, 2).reconnects(), 10U);
  EXPECT_GT(small_->counters().send_retransmitted, 0U);
}

TEST_F(TcpPaths, TrafficResumesSoonAfterAPartition) {
  Sender& sender = add_sender(*small_, kLarger);
  sender.send();
  ASSERT_TRUE(delivers());
  network.partition(kSmaller, kLarger, true);
  sender.send();
  run_for(14s);
  network.partition(kSmaller, kLarger, false);
  EXPECT_TRUE(delivers(2s));
  EXPECT_EQ(sender.path(), 1);
}

TEST_F(TcpPaths, ARestartIsReportedOnceAndDropsOnlyWhatHadLeft) {
  for (int i = 0; i < 3; ++i) {
    add_sender(*small_, kLarger, {.peer_timeout_ms = 5000, .owns_path = i > 0}).send();
  }
  ASSERT_TRUE(delivers());
  large_->is_stopped = true;
  for (Sender& sender : senders_) sender.send();
  run_for(1ms);
  restart_large();
  for (Sender& sender : senders_) sender.sent.clear();
  ASSERT_TRUE(acknowledges_all());
  for (Sender& sender : senders_) sender.send();
  ASSERT_TRUE(delivers());
  for (Sender& sender : senders_) {
    EXPECT_EQ(events_of(*sender.socket), (std::vector{PeerEvent::kUp, PeerEvent::kRestarted}));
  }
  EXPECT_EQ(senders_[2].path(), 2);
  EXPECT_EQ(small_->counters().peer_restarted, 1U);
  EXPECT_EQ(small_->counters().send_drop_restarted, 3U);
}

TEST_F(TcpPlainPaths, APeerThatComesBackAsAKernelGetsOneStream) {
  Sender& sender = add_sender(*small_, kLarger);
  sender.send();
  ASSERT_TRUE(delivers());
  kill(*large_);
  listen(kLarger);
  run_for(1ms);
  sender.send();
  RawStream kernel = accept();
  kernel.write(map_frame());
  ASSERT_TRUE(run_until([&] { return kernel.messages() == sender.sent; }));
  run_for(3s);
  EXPECT_EQ(sender.path(), 0);
  EXPECT_EQ(small_->host->open_sockets(), 1U + 1U);
  for (const TestFrame& frame : kernel.frames()) EXPECT_FALSE(frame.header.is_control());
}

TEST_F(TcpPlainPaths, AnEarlierLibrdsIsNeverAskedForAPath) {
  kill(*large_);
  listen(kLarger);
  Sender& sender = add_sender(*small_, kLarger);
  sender.send();
  RawStream earlier = accept();
  earlier.write(
      header_bytes({.length = wire::kCongestionMapSize,
                    .flags = wire::kCongestionMap,
                    .extensions = wire::encode_extensions({.greeting = wire::Greeting{3, 9}})}) +
      std::string(wire::kCongestionMapSize, '\0'));
  ASSERT_TRUE(run_until([&] { return earlier.messages() == sender.sent; }));
  EXPECT_EQ(connections_of(*small_).size(), 1U);

  // Once the peer has been upgraded, the socket moves.
  earlier.close();
  listen(kThird);  // This frees the larger address.
  large_ = &start(kLarger);
  sender.sent.clear();
  ASSERT_TRUE(acknowledges_all());
  sender.send();
  EXPECT_TRUE(delivers());
  EXPECT_EQ(sender.path(), 1);
}

TEST_F(TcpPaths, WithoutRoomAtEitherEndTheSocketSharesTheFirstPath) {
  settings.max_peers = 1;
  restart_large();
  add_sender(*small_, kLarger).send();
  add_sender(*large_, kSmaller).send();
  ASSERT_TRUE(delivers(500ms));
  for (const Sender& sender : senders_) EXPECT_EQ(sender.path(), 0);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "its sockets share path 0", small_->log);
}

TEST_F(TcpPaths, WithoutADescriptorForItTheSocketSharesTheFirstPath) {
  Sender& plain = add_sender(*small_, kLarger, {.peer_timeout_ms = 200});
  plain.send();
  ASSERT_TRUE(delivers());
  small_->host->max_sockets = small_->host->open_sockets();
  add_sender(*small_, kLarger).send();
  ASSERT_TRUE(delivers());
  EXPECT_EQ(senders_[1].path(), 0);
}

TEST_F(TcpPlainPaths, BehindNatThereIsOnePath) {
  network.put_behind_nat(kSmaller, *Address::parse("9.0.0.1"));
  add_sender(*small_, kLarger).send();
  ASSERT_TRUE(delivers(500ms));
  EXPECT_EQ(senders_[0].path(), 0);
  EXPECT_EQ(connections_of(*large_).size(), 1U);
}

TEST_F(TcpPlainPaths, NatThatAppearsLaterStrandsNoMessageOnAPath) {
  Sender& sender = add_sender(*small_, kLarger);
  sender.send();
  ASSERT_TRUE(delivers());
  network.partition(kSmaller, kLarger, true);
  for (int i = 0; i < 3; ++i) sender.send();
  run_for(1ms);
  network.put_behind_nat(kSmaller, *Address::parse("9.0.0.1"));
  network.reset(kSmaller, kLarger);
  network.partition(kSmaller, kLarger, false);
  EXPECT_TRUE(delivers(10s));
  EXPECT_EQ(sender.path(), 0);
}

TEST_F(TcpPlainPaths, NumbersThatNatHasSpoiltLeaveTheMailboxBeforeTheSocketMoves) {
  struct Mailbox final : Keeper {
    bool keep_received(Message& /*message*/) override { return false; }
    Bytes kept_payload(const Message& /*message*/) override { return {}; }
    void handle_numbered(const Message& message) override {
      notes.emplace_back(concat(message.sequence != 0 ? "+" : "-", message.place, " on ",
                                int{message.flow->connection->key().path})
                             .view());
    }
    void handle_done(const Message& /*message*/) override {}
    Texts notes;
  } mailbox;
  std::vector<LedgerHead> zeros(Ledger::size_for(4) / sizeof(LedgerHead) + 1);
  Ledger ledger(std::as_writable_bytes(std::span(zeros)));
  small_->context.find_node(kSmaller)->keep_ledger(ledger);
  Sender& sender = add_sender(*small_, kLarger);
  sender.send();
  EXPECT_TRUE(delivers());
  sender.socket->set_keeper(&mailbox);

  network.partition(kSmaller, kLarger, true);
  for (const std::uint32_t place : {1, 2}) {
    EXPECT_TRUE(sender.socket->send({.to = sender.to, .place = place}).ok());
  }
  run_for(1ms);
  network.put_behind_nat(kSmaller, *Address::parse("9.0.0.1"));
  network.reset(kSmaller, kLarger);
  network.partition(kSmaller, kLarger, false);
  EXPECT_TRUE(acknowledges_all(10s));
  EXPECT_EQ(mailbox.notes,
            (Texts{"+1 on 1", "+2 on 1", "-2 on 1", "-1 on 1", "+1 on 0", "+2 on 0"}));
  kill(*small_);  // It must not outlive its ledger.
}

TEST_F(TcpPlainPaths, NatThatHasGoneAgainStrandsNoMessageOnAPath) {
  const Address gateway = *Address::parse("9.0.0.1");
  Sender& sender = add_sender(*large_, kSmaller);
  sender.send();
  ASSERT_TRUE(delivers());
  network.partition(kSmaller, kLarger, true);
  sender.send();
  run_for(1ms);
  network.put_behind_nat(kSmaller, gateway);
  network.reset(kSmaller, kLarger);
  network.partition(kSmaller, kLarger, false);
  ASSERT_TRUE(run_until([&] { return small_->counters().conn_nat_seen > 0; }));
  network.put_behind_nat(kSmaller, kSmaller);
  small_->connection(kLarger).drop("test");
  EXPECT_TRUE(delivers(10s));
  EXPECT_EQ(sender.path(), 1);
}

TEST_F(TcpPaths, ARefusalWithoutNatLeavesMessagesOnThePathThatNumberedThem) {
  settings.max_peers = 2;
  settings.forget = 1s;
  restart_large();
  Sender& sender = add_sender(*small_, kLarger);
  sender.send();
  ASSERT_TRUE(delivers());
  // The message arrives, and its ack does not.
  sender.send();
  ASSERT_TRUE(run_until([&] { return !large_->socket->received().empty(); }));
  large_->socket->consume();
  sender.sent.clear();
  small_->is_stopped = true;
  path_of(*large_, kSmaller, 1).drop("test");
  ASSERT_TRUE(run_until([&] { return connections_of(*large_).size() == 1; }));
  Process& third = start(kThird);
  third.send(kLarger, "takes the place", 4001);
  run_for(100ms);
  small_->is_stopped = false;
  ASSERT_FALSE(acknowledges_all(3s));
  kill(third);
  EXPECT_TRUE(delivers());
  EXPECT_EQ(sender.path(), 1);
}

TEST_F(TcpPaths, GivingUpAPathDoesNotPutOffTheNewsOfASilentPeer) {
  add_sender(*small_, kLarger, {}).send();
  ASSERT_TRUE(delivers());
  large_->is_stopped = true;
  const auto timeout = 2 * settings.handshake_timeout;
  Sender& sender =
      add_sender(*small_, kLarger,
                 {.peer_timeout_ms = static_cast<std::uint32_t>(timeout / 1ms), .owns_path = 1});
  sender.send();
  run_for(timeout + 100ms);
  EXPECT_EQ(sender.path(), 0);
  EXPECT_EQ(events_of(*sender.socket), std::vector{PeerEvent::kDown});
}

TEST_F(TcpPaths, CongestionComesAndGoesOnTheSocketsPath) {
  Socket& slow = large_->bind(4001, 100);
  Sender& sender = add_sender(*small_, kLarger);
  sender.to.port = 4001;
  sender.send(200);
  ASSERT_TRUE(acknowledges_all());
  EXPECT_EQ(sender.socket->check_send({sender.to}).code(), ENOBUFS);
  path_of(*small_, kLarger, 1).drop("test");
  slow.consume();
  EXPECT_TRUE(run_until([&] { return sender.socket->readiness().congestion_lifted; }));
  EXPECT_TRUE(sender.socket->check_send({sender.to}).ok());
}

TEST_F(TcpPaths, APortEventFollowsTheClosedSocketsMessagesOnAnotherPath) {
  Sender& watcher = add_sender(*small_, kLarger, {.watches_ports = 1});
  Sender& server = add_sender(*large_, kSmaller, {.linger_ms = 10'000, .owns_path = 1});
  watcher.to = server.socket->local();
  server.to = watcher.socket->local();
  watcher.send();
  ASSERT_TRUE(acknowledges_all());
  server.socket->consume();
  for (int i = 0; i < 3; ++i) server.send(200'000);
  server.socket->close();
  run_for(1s);
  using enum PeerEvent;
  EXPECT_EQ(events_of(*watcher.socket), (std::vector{kNone, kNone, kNone, kPortClosed}));
}

TEST_F(TcpPaths, APathThatNobodyNeedsIsForgotten) {
  settings.forget = 1s;
  kill(*small_);
  small_ = &start(kSmaller);
  Sender& sender = add_sender(*small_, kLarger);
  sender.send();
  ASSERT_TRUE(delivers());
  sender.socket->close();
  network.reset(kSmaller, kLarger);
  run_for(5s);
  EXPECT_TRUE(small_->is_up(kLarger));
  EXPECT_EQ(connections_of(*small_).size(), 1U);
}

}  // namespace
}  // namespace librds::tcp
