// What may happen to a stream while its system calls are away on an errand, and the relief of a
// path that threads contend for. The other tests of this folder are also run with a FakeCrowd.
#include <gtest/gtest.h>

#include "tests/tcp/cluster.hpp"

namespace librds::tcp {
namespace {

class TcpErrands : public testing::Test, public Cluster {
 protected:
  TcpErrands() {
    small_.crowd.reset();
    large_.crowd.reset();
  }

  void SetUp() override {
    send(*small_.socket);
    send(*busy_);
    ASSERT_TRUE(delivers());
  }

  // Runs a round, and the errand that it leaves, if any.
  static Errand* run_errand(Process& process) {
    process.transport->leave_errands(true);
    process.step();
    Errand* errand = process.transport->take_errand(0);
    process.transport->leave_errands(false);
    if (errand != nullptr) errand->run(0);
    return errand;
  }

  void send(Socket& from, std::uint16_t port = kDataPort) {
    const std::string text = payload_of(++count_, 20);
    const iovec piece{const_cast<char*>(text.data()), text.size()};
    ASSERT_TRUE(from.send({{kLarger, port}, {&piece, 1}, 20}).ok());
    if (port == kDataPort) sent_[from.local().port].push_back(text);
  }

  // The busy socket keeps finding the stream in the middle of the other socket's write.
  void contend(int times = 40) {
    send(*small_.socket);
    Errand* write = run_errand(small_);
    ASSERT_NE(write, nullptr);
    for (int i = 0; i < times; ++i) {
      send(*busy_);
      small_.step();
    }
    write->finish();
  }

  // Whether all that was sent since the last call arrives once, and each port's in order.
  bool delivers(Duration limit = 10s) {
    const auto is_done = [&] { return small_.socket->is_drained() && busy_->is_drained(); };
    if (!run_until(is_done, limit)) return false;
    std::map<std::uint16_t, Texts> received;
    for (Incoming first; large_.socket->peek(first); large_.socket->consume()) {
      received[first.from.port].push_back(text_of(first.payload));
    }
    return received == std::exchange(sent_, {});
  }

  Process& small_ = start(kSmaller);
  Process& large_ = start(kLarger);
  Socket* busy_ = &small_.bind(5000);
  std::map<std::uint16_t, Texts> sent_;
  int count_ = 0;
};

TEST_F(TcpErrands, WhatIsQueuedDuringAWriteFollowsIt) {
  const std::size_t sends_before = small_.host->tally.sends;
  contend(3);
  EXPECT_EQ(small_.host->tally.sends, sends_before + 1);
  small_.step();
  EXPECT_EQ(small_.host->tally.sends, sends_before + 2);
  EXPECT_TRUE(delivers());
}

TEST_F(TcpErrands, AStreamThatIsBeingReadIsNotReadByAnother) {
  send(*busy_);
  large_.is_stopped = true;
  run_for(1ms);
  large_.is_stopped = false;
  Errand* read = run_errand(large_);
  ASSERT_NE(read, nullptr);
  send(*busy_);
  large_.is_stopped = true;
  run_for(1ms);
  large_.is_stopped = false;
  large_.step();
  EXPECT_TRUE(large_.socket->received().empty()) << "the second would overtake the first";
  EXPECT_TRUE(read->finish());
  EXPECT_TRUE(delivers());
}

TEST_F(TcpErrands, AWriteMayOutliveItsStream) {
  send(*busy_);
  Errand* write = run_errand(small_);
  ASSERT_NE(write, nullptr);
  small_.connection(kLarger).drop("the test wants that");
  ASSERT_TRUE(run_until([&] { return small_.counters().conn_established == 2; }));
  send(*busy_);
  write->finish();
  EXPECT_TRUE(delivers());
}

TEST_F(TcpErrands, AReadMayOutliveItsNode) {
  small_.connection(kLarger).link().expect_input();
  Errand* read = run_errand(small_);
  ASSERT_NE(read, nullptr);
  small_.context.remove_nodes();
  EXPECT_EQ(small_.host->open_sockets(), 0U);
  EXPECT_FALSE(read->finish());
}

TEST_F(TcpErrands, BytesThatACancelGivesBackAreSentUnderTheLock) {
  if (settings.uses_tls()) GTEST_SKIP() << "TLS sends a copy";
  const std::string text = payload_of(1, 10'000);
  const iovec piece{const_cast<char*>(text.data()), text.size()};
  const Outgoing borrowing{
      .to = {kLarger, kDataPort}, .pieces = {&piece, 1}, .length = 10'000, .may_borrow = true};
  ASSERT_TRUE(busy_->send(borrowing).ok());
  sent_[5000].push_back(text);
  EXPECT_EQ(run_errand(small_), nullptr);
  EXPECT_TRUE(delivers());
}

TEST_F(TcpErrands, ThreadsThatSeldomMeetShareOneStream) {
  for (int i = 0; i < 10; ++i) {
    contend(10);
    ASSERT_TRUE(delivers());
    run_for(100ms);
  }
  EXPECT_EQ(small_.host->open_sockets(), 1U + 1U);
}

TEST_F(TcpErrands, NoPathIsSpareNearTheLimitOnPeers) {
  EXPECT_EQ(small_.context.find_node(kSmaller)->spare_path(), 1);
  settings.max_peers = 2;
  Process& third = start(kThird);
  third.send(kLarger, "hello");
  EXPECT_EQ(third.context.find_node(kThird)->spare_path(), 0);
}

TEST_F(TcpErrands, ASocketThatNeverPausesMovesToAPathOfItsOwn) {
  network.conditions.min_delay = 1ms;
  network.conditions.max_delay = 3ms;
  contend();
  for (int i = 0; i < 500; ++i) {
    send(*busy_);
    send(*small_.socket);
    run_for(100us);
  }
  EXPECT_EQ(busy_->path(), 1);
  EXPECT_EQ(small_.socket->path(), 0);
  EXPECT_EQ(small_.counters().conn_relieved, 1U);
  EXPECT_TRUE(delivers());
  EXPECT_EQ(small_.counters().conn_reset, 0U);
}

TEST_F(TcpErrands, NothingWaitsForAPathThatCannotBeHad) {
  network.refuse(kLarger, true);
  contend();
  for (int i = 0; i < 150; ++i) {
    send(*busy_);
    run_for(5ms);
    ASSERT_EQ(large_.socket->received().size(), 42U + i);
  }
  run_for(2s);
  EXPECT_EQ(busy_->path(), 0);
  EXPECT_TRUE(delivers());
  EXPECT_EQ(small_.log, "");
}

TEST_F(TcpErrands, ASocketStaysWhileEvenACancelledMessageMayBeOnItsWay) {
  contend();
  const auto has_path = [&] { return small_.counters().conn_established == 2; };
  ASSERT_TRUE(run_until(has_path));
  large_.is_stopped = true;
  send(*busy_, kDataPort + 1);
  small_.step();
  ASSERT_TRUE(busy_->cancel({kLarger, kDataPort + 1}).ok());
  run_for(200ms);
  EXPECT_EQ(busy_->path(), 0);
  large_.is_stopped = false;
  send(*busy_);
  EXPECT_TRUE(delivers(100ms));
}

TEST_F(TcpErrands, ThePortsNextSocketStaysBehindOneThatHasMoved) {
  contend();
  ASSERT_TRUE(run_until([&] { return busy_->path() == 1; }));
  PortOptions options = busy_->options();
  options.linger_ms = 5000;
  ASSERT_TRUE(busy_->configure(options).ok());
  send(*busy_);
  busy_->close();
  busy_ = &small_.bind(5000);
  send(*busy_);
  EXPECT_EQ(busy_->path(), 1);
  EXPECT_TRUE(delivers());
}

}  // namespace
}  // namespace librds::tcp
