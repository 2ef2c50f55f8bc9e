// A node on the fake network, and a scripted peer that behaves as Linux's rds_tcp does: it sends no
// RDS acks, and never repeats what TCP has acknowledged.
#include <gtest/gtest.h>

#include "tests/tcp/cluster.hpp"

namespace librds::tcp {
namespace {

class TcpKernelPeer : public testing::Test, public Cluster {
 protected:
  // The kernel has the smaller address.
  RawStream call(const std::string& first_bytes = map_frame()) {
    RawStream stream = connect(kSmaller, kLarger);
    stream.write(first_bytes);
    return stream;
  }
  std::string next_message(std::size_t size = 10) {
    sent.push_back(payload_of(sent.size(), size));
    return data_frame(next_sequence++, sent.back());
  }
  bool all_arrive(Process& process, Duration limit = 60s) {
    return run_until([&] { return process.read().size() >= sent.size(); }, limit) &&
           process.read() == sent;
  }

  Texts sent;
  std::uint64_t next_sequence = 1;
};

TEST_F(TcpKernelPeer, AKnockCarriesNoBytesAndIsRepeatedOnlyWhileMessagesWait) {
  Process& node = start(kLarger);
  listen(kSmaller);
  node.send(kSmaller, "hello");
  for (int i = 0; i < 3; ++i) {
    RawStream knock = accept();
    ASSERT_TRUE(run_until([&] { return knock.has_ended(); }));
    EXPECT_EQ(knock.bytes_read(), 0U);
  }
  ASSERT_TRUE(node.socket->cancel({kSmaller, kDataPort}).ok());
  run_for(60s);
  EXPECT_EQ(node.counters().tcp_knock_sent, 3U);
}

TEST_F(TcpKernelPeer, AnswersAKnockAndReconnectsWithNothingToSend) {
  Process& node = start(kSmaller);
  listen(kLarger);
  RawStream knock = connect(kLarger, kSmaller);
  EXPECT_TRUE(run_until([&] { return knock.has_ended(); }, 1ms));
  for (int i = 0; i < 3; ++i) {
    RawStream stream = accept();
    stream.write(map_frame() + next_message());
    ASSERT_TRUE(all_arrive(node));
    run_for(1ms);
    EXPECT_TRUE(stream.frames().at(0).header.is_congestion_map());
  }
}

TEST_F(TcpKernelPeer, SendsNoMessageOnAStreamThatIsRefusedAfterTheAccept) {
  Process& node = start(kSmaller);
  listen(kLarger);
  node.send(kLarger, "hello");
  RawStream refused = accept();
  run_for(10ms);
  EXPECT_EQ(refused.messages(), Texts{});
  refused.close();
  RawStream stream = accept();
  stream.write(map_frame());
  run_for(10ms);
  EXPECT_EQ(stream.messages(), Texts{"hello"});
}

TEST_F(TcpKernelPeer, FreesAMessageOnThePongAndNotOnTcpsAck) {
  Process& node = start(kLarger);
  RawStream stream = call();
  node.send(kSmaller, "hello");
  run_for(100ms);
  EXPECT_EQ(stream.messages(), Texts{"hello"});
  EXPECT_EQ(node.socket->queued().messages, 1U);
  EXPECT_TRUE(run_until([&] {
    stream.answer_pings(next_sequence);
    return node.socket->queued().messages == 0;
  }));
  EXPECT_EQ(node.log, "");
  for (const TestFrame& frame : stream.frames()) {
    EXPECT_TRUE(frame.header.is_congestion_map() || frame.header.sequence != 0)
        << "this would undo the kernel's duplicate filter: " << frame.header.to_string();
  }
}

TEST_F(TcpKernelPeer, WithoutPongsFreesOnlyWhatTcpHasAcknowledged) {
  network.conditions.buffer_size = 20'000;
  Process& node = start(kLarger);
  RawStream stream = call();
  node.send(kSmaller, "hello");
  ASSERT_TRUE(run_until([&] { return node.socket->queued().messages == 0; }));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "answers no pings", node.log);

  stream.frames();
  for (int i = 0; i < 30; ++i) {
    node.send(kSmaller, payload_of(i, 3000));
    run_for(1ms);
  }
  run_for(1s);
  // The peer does not read, so six whole messages fit into its buffer.
  EXPECT_EQ(node.socket->queued().messages, 24U);
  EXPECT_TRUE(run_until([&] {
    stream.frames();
    return node.socket->queued().messages == 0;
  }));
  EXPECT_EQ(stream.messages().size(), 31U);
}

TEST_F(TcpKernelPeer, DeliversWhatCameBeforeAResetEvenAfterASendHasFailed) {
  Process& node = start(kLarger);
  RawStream stream = call();
  run_for(1ms);
  node.is_stopped = true;
  stream.write(next_message(100'000));
  stream.write(next_message() + data_frame(99, "never whole").substr(0, 50));
  run_for(1ms);
  network.reset(kSmaller, kLarger);
  node.send(kSmaller, "fails");
  node.context.flush();
  node.is_stopped = false;
  run_for(1s);
  EXPECT_EQ(node.read(), sent);
  EXPECT_FALSE(node.is_up(kSmaller));
}

TEST_F(TcpKernelPeer, ReadsToTheEndWhenItClosesItself) {
  Process& node = start(kLarger);
  RawStream stream = call();
  run_for(1ms);
  node.connection(kSmaller).drop("test");
  ASSERT_TRUE(run_until([&] { return stream.has_ended(); }));
  stream.write(next_message());
  stream.close();
  run_for(1ms);
  EXPECT_EQ(node.read(), sent);
  EXPECT_EQ(node.host->open_sockets(), 1U);
}

TEST_F(TcpKernelPeer, ADrainEndsThoughThePeerGoesOnSending) {
  Process& node = start(kLarger);
  RawStream stream = call();
  run_for(1ms);
  node.connection(kSmaller).drop("test");
  const Time dropped = now();
  while (now() < dropped + 10s) {
    stream.write_some(next_message());
    run_for(7ms);
    if (node.host->open_sockets() == 1) break;
  }
  EXPECT_LT(now(), dropped + 2s);
  if (stream.unacknowledged() > 0) sent.pop_back();
  EXPECT_EQ(node.read(), sent);
}

TEST_F(TcpKernelPeer, HoldsNewStreamsUntilTheOldOneHasDrained) {
  Process& node = start(kLarger);
  RawStream first = call();
  run_for(1s);
  node.connection(kSmaller).drop("test");
  run_for(1ms);
  node.is_stopped = true;
  for (int i = 0; i < 200; ++i) first.write(next_message(1000));
  RawStream second = call(map_frame() + next_message());
  second.close();
  RawStream third = call(next_message(0));
  third.write(next_message());
  run_for(1ms);
  network.conditions.short_percent = 100;
  node.is_stopped = false;
  EXPECT_TRUE(all_arrive(node, 1s));
  run_for(10s);
  EXPECT_FALSE(third.has_ended());
  EXPECT_EQ(node.host->open_sockets(), 2U);
}

TEST_F(TcpKernelPeer, HoldsOnlySoManyStreams) {
  Process& node = start(kLarger);
  RawStream stream = call();
  std::vector<RawStream> silent;
  silent.reserve(100);
  for (int i = 0; i < 100; ++i) silent.push_back(connect(kSmaller, kLarger));
  EXPECT_EQ(node.host->open_sockets(), 18U);
  EXPECT_EQ(node.counters().limit_handshakes, 84U);
  run_for(settings.handshake_timeout + 1s);
  EXPECT_EQ(node.host->open_sockets(), 2U);
  EXPECT_FALSE(stream.has_ended());
}

TEST_F(TcpKernelPeer, KeepsWhatArrivedDuringAPauseThroughAReset) {
  settings.max_peer_bytes = 20'000;
  Process& node = start(kLarger);
  RawStream first = call();
  for (int i = 0; i < 100; ++i) {
    first.write(next_message(1000));
    if (i == 50) run_for(1ms);
  }
  run_for(1ms);
  network.reset(kSmaller, kLarger);
  node.send(kSmaller, "fails");
  RawStream second = call(map_frame() + next_message());
  run_for(60s);
  EXPECT_LT(node.socket->received().size(), 20U);
  EXPECT_TRUE(all_arrive(node));
}

TEST_F(TcpKernelPeer, LosesNothingWhileMemoryIsShort) {
  Process& node = start(kLarger);
  RawStream stream = call();
  for (const std::size_t size : {0, 10, 5000, 200'000}) {
    run_for(1ms);
    node.context.pool().fail_next(3);
    stream.write(next_message(size));
    stream.write(next_message());
    ASSERT_TRUE(all_arrive(node));
  }
  EXPECT_FALSE(stream.has_ended());
}

TEST_F(TcpKernelPeer, ReadsAMapThatIsSplitAnywhere) {
  Process& node = start(kLarger);
  RawStream stream = call();
  for (const std::size_t piece : {1, 47, 49, 4095, 8191}) {
    const auto port = static_cast<std::uint16_t>(60'000 + piece % 1000);
    std::string bytes = next_message() + map_frame(port);
    bytes += next_message();
    for (std::size_t at = 0; at < bytes.size(); at += piece) {
      stream.write(bytes.substr(at, piece));
      run_for(60us);
    }
    ASSERT_TRUE(all_arrive(node));
    EXPECT_EQ(node.try_send(kSmaller, "", port).code(), ENOBUFS);
    EXPECT_TRUE(node.try_send(kSmaller, "", port + 1).ok());
  }
  stream.close();
  run_for(1ms);
  EXPECT_EQ(node.try_send(kSmaller, "", 60'191).code(), ENOBUFS);
  stream = call();
  run_for(1ms);
  EXPECT_TRUE(node.try_send(kSmaller, "", 60'191).ok());
}

TEST_F(TcpKernelPeer, ToleratesTheProbeOfANewerKernel) {
  Process& node = start(kLarger);
  // NPATHS 8, GEN_NUM, SPORT_IDX, and a flag that only they know.
  wire::Header probe{.sequence = next_sequence++, .source_port = wire::kProbePort, .flags = 0x20};
  std::ranges::copy(bytes_of({"\x05\x00\x08\x06\x12\x34\x56\x78\x08\x00", 10}),
                    probe.extensions.begin());
  RawStream stream = call(map_frame() + header_bytes(probe) + next_message());
  ASSERT_TRUE(all_arrive(node));
  run_for(1ms);
  const wire::Header& pong = stream.frames().back().header;
  EXPECT_EQ(pong.destination_port, wire::kProbePort);
  EXPECT_EQ(wire::decode_extensions(pong.extensions).paths, 1);
}

class TcpStranger : public TcpKernelPeer, public testing::WithParamInterface<int> {
 protected:
  static std::string junk() {
    return Texts{std::string(kHttpRequest), header_bytes({.length = wire::kMaxReceivePayload + 1}),
                 map_frame().substr(0, 24)}
        .at(GetParam());
  }
  void expect_turned_away(Process& node, const Address& from) {
    const std::size_t sockets = node.host->open_sockets();
    RawStream stream = connect(from, node.address);
    stream.write_some(junk());
    run_for(settings.handshake_timeout + 1100ms);
    EXPECT_TRUE(stream.has_ended());
    EXPECT_EQ(node.counters().tcp_bad_stream, 1U);
    EXPECT_EQ(node.host->open_sockets(), sockets);
    EXPECT_LT(node.context.pool().cached_bytes(), 32U << 10);
  }
};

TEST_P(TcpStranger, IsTurnedAwayAsAStream) { expect_turned_away(start(kLarger), kSmaller); }

TEST_P(TcpStranger, IsTurnedAwayAsAKnock) { expect_turned_away(start(kLarger), kThird); }

TEST_P(TcpStranger, IsTurnedAwayFromTheNodesOwnAddress) {
  expect_turned_away(start(kLarger), kLarger);
}

TEST_P(TcpStranger, DoesNotDisturbAPeerOnItsHost) {
  Process& node = start(kLarger);
  RawStream stream = call();
  run_for(1s);
  expect_turned_away(node, kSmaller);
  EXPECT_FALSE(stream.has_ended());
}

TEST_P(TcpStranger, EndsAStreamThatBeganWell) {
  Process& node = start(kLarger);
  RawStream stream = call(map_frame() + next_message() + junk());
  run_for(settings.handshake_timeout + 1ms);
  EXPECT_TRUE(stream.has_ended());
  EXPECT_EQ(node.read(), sent);
  EXPECT_EQ(node.counters().tcp_bad_stream, 1U);
}

INSTANTIATE_TEST_SUITE_P(Junk, TcpStranger, testing::Range(0, 3), [](const auto& info) {
  return Texts({"Http", "TooLong", "HalfHeader"}).at(info.param);
});

TEST_F(TcpKernelPeer, ASlowFrameIsNotAStall) {
  Process& node = start(kLarger);
  RawStream stream = call();
  for (const char byte : next_message()) {
    stream.write({&byte, 1});
    run_for(settings.handshake_timeout / 2);
  }
  EXPECT_EQ(node.read(), sent);
  run_for(60s);
  EXPECT_FALSE(stream.has_ended());
}

}  // namespace
}  // namespace librds::tcp
