// The data path while the connection stays up, and what a kernel would see of it.
#include <algorithm>

#include "tests/rdma/raw_peer.hpp"

namespace librds::rdma {
namespace {

void send_mixed(Process& from, const Process& to, int count) {
  constexpr std::size_t kSizes[] = {0, 1, 64, 188, 189, 4048, 4049, 4095, 4096, 4097, 8192, 70'000};
  for (int i = 0; i < count; ++i) from.send_next(to.address(), kSizes[i % std::size(kSizes)]);
}

void exchange_mixed(Cluster& cluster, int count) {
  send_mixed(cluster.a, cluster.b, count);
  send_mixed(cluster.b, cluster.a, count);
  EXPECT_TRUE(cluster.deliver_all(60s));
}

std::uint64_t resets(const Cluster& cluster) {
  return cluster.a.counters().conn_reset + cluster.b.counters().conn_reset;
}

// A node whose peer is up and has sent no greeting.
struct PlainBench {
  PlainBench() {
    EXPECT_TRUE(a.start().ok());
    peer.request(a.address(), make_connect_data(b, a.address(), kVersion31, 0));
    peer.establish();
    peer.send_map();
    EXPECT_TRUE(a.is_up(b));
  }

  Cluster cluster;
  Process& a = cluster.a;
  const Address b = cluster.b.address();
  RawPeer peer{cluster, cluster.b};
};

TEST(Conduit, CarriesMixedSizesWithEveryFramingQueueAndFamily) {
  for (int variant = 0; variant < 8; ++variant) {
    SCOPED_TRACE(variant);
    Cluster cluster(variant, (variant & 1) != 0);
    cluster.b.settings.ib_pack = (variant & 2) != 0;
    if ((variant & 4) != 0) cluster.a.host.limits.shared_queue_depth = 0;
    cluster.connect();
    cluster.a.send_next(cluster.b.address(), 1 << 20);
    exchange_mixed(cluster, 100);
    EXPECT_EQ(resets(cluster), 0);
    EXPECT_EQ(cluster.a.counters().ib_tx_packed > 0, cluster.b.settings.ib_pack);
    EXPECT_EQ(cluster.a.host.resources.shared_queues, (variant & 4) != 0 ? 0 : 1);
  }
}

TEST(Conduit, WaitingMessagesShareSends) {
  Cluster cluster;
  cluster.connect();
  const std::uint64_t before = cluster.a.host.statistics.work_requests;
  cluster.a.host.tap = [](const WorkRequest&, Bytes send) { EXPECT_LE(send.size(), 4096); };
  for (int i = 0; i < 1000; ++i) cluster.a.send_next(cluster.b.address(), 64);
  ASSERT_TRUE(cluster.deliver_all());
  EXPECT_LE(cluster.a.host.statistics.work_requests - before, 1000 * (48 + 64) / 4048 + 2);
}

TEST(Conduit, ChainsInlinesAndRarelySignalsUnpackedSends) {
  Cluster cluster;
  cluster.a.settings.ib_pack = false;
  cluster.connect();
  fake::Statistics& statistics = cluster.a.host.statistics = {};
  for (int i = 0; i < 1600; ++i) cluster.a.send_next(cluster.b.address(), 64);
  ASSERT_TRUE(cluster.deliver_all());
  EXPECT_GE(statistics.inlined, 1600);
  EXPECT_LE(statistics.signaled, 101);
  EXPECT_LE(statistics.post_calls, 200);
}

TEST(Conduit, AStalledQueueGetsNoMoreRequestsUntilItMoves) {
  Cluster cluster;
  cluster.b.settings.ib_max_recv_wr = 2;
  cluster.connect();
  cluster.b.is_frozen = true;
  cluster.a.send_next(cluster.b.address(), 100'000);
  cluster.run_for(300ms);
  const std::uint64_t before = cluster.a.host.statistics.work_requests;
  for (int i = 0; i < 10; ++i) {
    cluster.a.send_next(cluster.b.address());
    cluster.run_for(200ms);
  }
  EXPECT_EQ(cluster.a.host.statistics.work_requests, before);
  cluster.b.is_frozen = false;
  EXPECT_TRUE(cluster.deliver_all());
  EXPECT_EQ(resets(cluster), 0);
}

TEST(Conduit, AKernelSeesPlainChecksummedFramesWithTheLastFragmentSolicited) {
  PlainBench bench;
  std::vector<std::string> seen;
  bench.a.host.tap = [&](const WorkRequest& request, Bytes send) {
    EXPECT_NE(wire::load<std::uint16_t>(&send[30]), 0);
    EXPECT_TRUE(wire::checksum_is_valid(send.first<48>()));
    seen.push_back(concat(send.size(), request.solicited ? "!" : ""));
  };
  for (const std::size_t size : {1, 2, 0, 8193}) bench.a.send_next(bench.b, size);
  bench.cluster.run_for(1ms);
  bench.peer.send({5, 0, 0, 4000, kPort, wire::kAckRequired});
  EXPECT_EQ(seen, (std::vector<std::string>{"49!", "50!", "48!", "4144", "4144", "49!", "48!"}));
  EXPECT_EQ(wire::decode(Bytes(bench.peer.received.back()).first<48>()), wire::Header{.ack = 5});
}

TEST(Conduit, AKernelIsWokenByEverySixteenthFragmentOfALongMessage) {
  PlainBench bench;
  std::string seen;
  bench.a.host.tap = [&](const WorkRequest& request, Bytes) {
    seen += request.solicited ? '!' : '.';
  };
  bench.a.send_next(bench.b, 35 * kFragmentSize);
  bench.cluster.run_for(5ms);
  EXPECT_EQ(seen, "...............!...............!..!");
}

TEST(Conduit, ABadFrameDropsTheLinkAndDeliversNothing) {
  const std::map<std::string, std::function<void(RawPeer&)>> faults{
      {"less than a header", [](RawPeer& peer) { peer.send(pattern(0, 47)); }},
      {"less than a head", [](RawPeer& peer) { peer.send(Bytes()); }},
      {"bad checksum", [](RawPeer& peer) { peer.send(pattern(0, 100)); }},
      {"longer than RDS allows",
       [](RawPeer& peer) {
         peer.send({1, 0, UINT32_MAX, 9, kPort});
       }},
      {"too short",
       [](RawPeer& peer) {
         peer.send({1, 0, 10, 9, kPort}, pattern(0, 9));
       }},
      {"length error",
       [](RawPeer& peer) {
         peer.send({1, 0, 4097, 9, kPort}, pattern(0, 4097));
       }},
      {"another message", [](RawPeer& peer) {
         peer.send({1, 0, 8192, 9, kPort}, pattern(0, 4096));
         peer.send({2, 0, 8192, 9, kPort}, pattern(0, 4096));
       }}};
  for (const auto& [words, commit] : faults) {
    PlainBench bench;
    commit(bench.peer);
    bench.cluster.run_for(10ms);
    EXPECT_TRUE(bench.peer.has_seen(Event::Kind::kDisconnected)) << words;
    EXPECT_TRUE(bench.a.has_logged(words)) << words;
    EXPECT_EQ(bench.a.receive(), 0);
  }
}

TEST(Conduit, AMapBetweenMessagesWithAnAckInsideItBlocksOnlyItsPorts) {
  PlainBench bench;
  std::vector<std::byte> bits(wire::kCongestionMapSize);
  for (const std::uint16_t port : {4000, 32767, 32768}) wire::mark_congested(bits, port);
  const wire::Header header{.length = wire::kCongestionMapSize, .flags = wire::kCongestionMap};
  bench.peer.send({1, 0, 3, 9, kPort}, pattern(0, 3));
  bench.peer.send(header, Bytes(bits).first(4096));
  bench.peer.send(wire::Header{});
  bench.peer.send(header, Bytes(bits).last(4096));
  bench.peer.send({2, 0, 4095, 9, kPort}, pattern(1, 4095));
  EXPECT_EQ(bench.a.receive(), 2);
  for (const std::uint16_t port : {3999, 4000, 4001, 32766, 32767, 32768, 32769}) {
    const bool is_congested = port == 4000 || port == 32767 || port == 32768;
    EXPECT_EQ(bench.a.send({bench.b, port}, {}).code(), is_congested ? ENOBUFS : 0) << port;
  }
}

TEST(Conduit, AMapSplitAtOddOffsetsOfPackedSendsBlocksOnlyItsPort) {
  for (std::size_t lead = 1; lead < 4096; lead += 273) {
    Cluster cluster;
    cluster.b.options.receive_limit = 100;
    cluster.connect();
    Socket& unread = cluster.b.bind(5000);
    // The map goes out behind a message that has filled the send queue.
    cluster.a.is_frozen = true;
    ASSERT_TRUE(cluster.a.send({cluster.b.address(), 5000}, pattern(0, 101)).ok());
    cluster.a.context->flush();
    for (int i = 0; i < 2; ++i) cluster.b.send_next(cluster.a.address(), (1 << 20) - lead);
    cluster.run_for(1ms);
    cluster.a.is_frozen = false;
    ASSERT_TRUE(cluster.deliver_all());
    EXPECT_EQ(cluster.a.send({cluster.b.address(), 5000}, {}).code(), ENOBUFS);
    EXPECT_TRUE(cluster.a.send({cluster.b.address(), 5001}, {}).ok());
    unread.close();
    cluster.run_for(1ms);
    EXPECT_TRUE(cluster.a.send({cluster.b.address(), 5000}, {}).ok());
  }
}

TEST(Conduit, AFloodedPortKeepsAllItAcceptedWhileOthersFlowAndClearsAcrossAReconnect) {
  Cluster cluster;
  cluster.b.options.receive_limit = 10'000;
  cluster.connect();
  Socket& unread = cluster.b.bind(5000);
  const Endpoint flooded{cluster.b.address(), 5000};
  std::size_t accepted = 0;
  for (; cluster.a.send(flooded, pattern(0, 1000)).ok(); ++accepted) {
    ASSERT_LT(accepted, 100);
    if (accepted % 20 == 19) cluster.run_for(1ms);
  }
  EXPECT_EQ(cluster.a.send(flooded, {}).code(), ENOBUFS);
  cluster.a.send_next(cluster.b.address());
  EXPECT_TRUE(cluster.deliver_all());
  EXPECT_EQ(unread.received().size(), accepted);
  EXPECT_FALSE(cluster.a.socket->readiness().congestion_lifted);

  cluster.network.partition(cluster.a.host, cluster.b.host);
  for (Incoming first; unread.peek(first);) unread.consume();
  cluster.run_for(10s);
  EXPECT_EQ(cluster.a.send(flooded, {}).code(), ENOBUFS);
  cluster.network.heal();
  EXPECT_TRUE(
      cluster.run_until([&] { return cluster.a.socket->readiness().congestion_lifted; }, 30s));
  EXPECT_TRUE(cluster.a.send(flooded, {}).ok());
}

TEST(Conduit, OnlyCompletionsFreeSlotsOfATinySendQueue) {
  for (const bool packs : {false, true}) {
    Cluster cluster;
    for (Process* process : {&cluster.a, &cluster.b}) {
      process->host.limits.queue_depth = 5;
      process->host.faults.send_completion_delay = 2ms;
      process->settings.ib_pack = packs;
    }
    cluster.connect();
    exchange_mixed(cluster, 100);
    EXPECT_GT(cluster.a.counters().ib_tx_ring_full, 0);
    EXPECT_EQ(cluster.a.host.statistics.full_queue_refusals, 0);
    EXPECT_EQ(cluster.a.counters().send_retransmitted + cluster.b.counters().recv_drop_old_seq, 0);
    EXPECT_EQ(resets(cluster), 0);
  }
}

TEST(Conduit, ARefusedPostIsBackPressure) {
  for (unsigned skip = 0; skip < 40; skip += 3) {
    Cluster cluster;
    cluster.connect();
    cluster.a.host.fail_next(fake::Call::kPostSend, ENOMEM, 3, skip);
    cluster.b.host.fail_next(fake::Call::kPostReceive, ENOMEM, 3);
    exchange_mixed(cluster, 24);
    EXPECT_EQ(resets(cluster), 0);
  }
}

TEST(Conduit, BothSidesFloodTwoReceiveBuffersAndStayUp) {
  Cluster cluster;
  cluster.a.settings.ib_max_recv_wr = cluster.b.settings.ib_max_recv_wr = 2;
  cluster.connect();
  const Time start = cluster.network.now();
  exchange_mixed(cluster, 100);
  EXPECT_GT(cluster.a.host.statistics.receiver_not_ready, 0);
  EXPECT_LT(cluster.network.now() - start, 1s);
  EXPECT_EQ(resets(cluster), 0);
}

TEST(Conduit, AFrozenPeerLosesNothingAndStallsNoOtherEvenWithoutSpareBuffers) {
  Cluster cluster;
  Process& c = cluster.add_process("10.0.0.3");
  cluster.connect();
  cluster.a.send_next(c.address());
  ASSERT_TRUE(cluster.deliver_all());
  cluster.a.host.locked_memory_limit = cluster.a.host.resources.locked_bytes;

  c.is_frozen = true;
  for (int i = 0; i < 3; ++i) cluster.a.send_next(c.address(), 1 << 20);
  cluster.run_for(10ms);
  send_mixed(cluster.a, cluster.b, 50);
  EXPECT_TRUE(cluster.run_until([&] { return cluster.b.receive() == 51; }, 1s));
  c.is_frozen = false;
  EXPECT_TRUE(cluster.deliver_all());
  EXPECT_EQ(cluster.a.counters().conn_reset, 0);
}

TEST(Conduit, ManyPeersShareOneReceiveQueueAndFewCompletionQueues) {
  Cluster cluster;
  cluster.a.settings.ib_max_recv_wr = 128;
  std::array<Process*, 30> peers{};
  for (int i = 0; i < 30; ++i) peers.at(i) = &cluster.add_process(concat("10.0.1.", i + 1));
  cluster.start();
  for (Process* peer : peers) peer->send_next(cluster.a.address(), 20'000);
  EXPECT_TRUE(cluster.deliver_all());
  EXPECT_EQ(cluster.a.host.resources.queue_pairs, 30);
  EXPECT_EQ(cluster.a.host.resources.shared_queues, 1);
  EXPECT_EQ(cluster.a.host.resources.completion_queues, 4);
}

TEST(Conduit, ADeviceThatRefusesASharedQueueIsUsedWithoutOne) {
  Cluster cluster;
  cluster.a.host.fail_next(fake::Call::kCreateSharedQueue, EOPNOTSUPP, 100);
  cluster.connect();
  exchange_mixed(cluster, 24);
  EXPECT_EQ(cluster.a.host.resources.shared_queues, 0);
  EXPECT_EQ(resets(cluster), 0);
}

TEST(Conduit, ABurstsBuffersAreGivenBackUnderLightTraffic) {
  Cluster cluster;
  std::vector<Process*> peers{&cluster.b};
  for (int host = 3; host < 8; ++host)
    peers.push_back(&cluster.add_process(concat("10.0.0.", host)));
  cluster.start();
  const auto send_to_all = [&](std::size_t size) {
    for (const Process* peer : peers) cluster.a.send_next(peer->address(), size);
    ASSERT_TRUE(cluster.deliver_all());
  };
  send_to_all(1);
  const std::size_t& locked = cluster.a.host.resources.locked_bytes;
  const std::size_t before = locked;
  send_to_all(1'000'001);
  EXPECT_GT(locked, before + (4 << 20));
  for (int tick = 0; tick < 30; ++tick) {
    cluster.a.send_next(cluster.b.address(), 10'000);
    cluster.run_for(100ms);
  }
  EXPECT_EQ(locked, before);
}

TEST(Conduit, ABurstLeavesRoomForTheLargestRegion) {
  Cluster cluster;
  cluster.a.host.locked_memory_limit = 2600 << 10;
  cluster.connect();
  cluster.b.is_frozen = true;
  for (int count = 0; count < 3; ++count) cluster.a.send_next(cluster.b.address(), 1 << 20);
  cluster.run_for(10ms);
  std::vector<std::byte> memory(3 << 19);
  EXPECT_TRUE(cluster.a.socket->register_region({memory}).ok());
  cluster.b.is_frozen = false;
  EXPECT_TRUE(cluster.deliver_all());
}

TEST(Conduit, RejectedAttemptsUseUpNothing) {
  Cluster cluster;
  Process& refusing = cluster.add_process("10.0.0.3");
  refusing.settings.allow = {*AddressRange::parse("192.168.0.0/16")};
  cluster.a.settings.reconnect_max_delay = 1ms;
  cluster.connect();
  const std::size_t before = cluster.a.host.resources.locked_bytes;
  cluster.a.send_next(refusing.address());
  EXPECT_TRUE(cluster.run_until([&] { return cluster.a.counters().ib_rejected >= 200; }, 300s));
  EXPECT_EQ(cluster.a.host.resources.locked_bytes, before);
  EXPECT_EQ(cluster.a.host.resources.shared_queues, 1);
}

TEST(Conduit, AnEmptyGroupGoesOnceAnEarlierOneHasRoomAgain) {
  Cluster cluster;
  cluster.a.settings.ib_max_recv_wr = 16;
  cluster.a.settings.reconnect_max_delay = 100s;
  std::array<Process*, 9> peers{};
  for (int i = 0; i < 9; ++i) peers.at(i) = &cluster.add_process(concat("10.0.1.", i + 1));
  peers[7]->settings.allow = peers[8]->settings.allow = {*AddressRange::parse("192.168.0.0/16")};
  cluster.start();
  for (int i = 0; i < 7; ++i) cluster.a.send_next(peers.at(i)->address());
  ASSERT_TRUE(cluster.deliver_all());
  const auto shared_queues = [&] { return cluster.a.host.resources.shared_queues; };
  const auto forget_once_rejected = [&](const Process& peer) {
    Connection& connection = *cluster.a.connection(peer.address());
    ASSERT_TRUE(cluster.run_until([&] { return connection.state() == Connection::State::kDown; }));
    ASSERT_TRUE(cluster.a.socket->cancel({peer.address(), kPort}).ok());
    connection.node().forget(connection);
  };

  // One attempt holds the first group's last place, while another begins and ends in a second.
  peers[7]->is_frozen = true;
  cluster.a.send_next(peers[7]->address());
  cluster.run_for(10ms);
  cluster.a.send_next(peers[8]->address());
  ASSERT_TRUE(cluster.run_until([&] { return shared_queues() == 2; }));
  forget_once_rejected(*peers[8]);
  cluster.run_for(50ms);
  cluster.a.send_next(peers[0]->address());
  cluster.run_for(1ms);
  ASSERT_EQ(shared_queues(), 2);

  peers[7]->is_frozen = false;
  forget_once_rejected(*peers[7]);
  cluster.run_for(1s);
  EXPECT_EQ(shared_queues(), 1);
}

TEST(Conduit, PoolsShrinkToTheLockedMemoryLimitOrNameIt) {
  Cluster cluster;
  cluster.a.host.locked_memory_limit = 12 << 10;
  const Status refused = cluster.a.start();
  EXPECT_EQ(refused.code(), ENOMEM);
  EXPECT_NE(std::string(refused.text()).find("locked-memory limit"), std::string::npos);

  cluster.a.host.locked_memory_limit = 64 << 10;
  ASSERT_TRUE(cluster.a.start().ok());
  EXPECT_TRUE(cluster.a.has_logged("raise the locked-memory limit"));
  cluster.connect();
  for (int round = 0; round < 10; ++round) {
    cluster.a.connection(cluster.b.address())->drop("a test");
    exchange_mixed(cluster, 12);
  }
}

TEST(Conduit, AnswersAndAcknowledgesOraclesHeartbeats) {
  PlainBench bench;
  const auto answers_to = [&](std::uint64_t sequence, std::uint8_t flags) {
    bench.peer.received.clear();
    bench.peer.send({sequence, 0, 0, 0, 0, flags, wire::encode_extensions({.capabilities = 1})});
    bench.cluster.run_for(1ms);
    std::vector<wire::Header> headers;
    headers.reserve(bench.peer.received.size());
    for (const auto& send : bench.peer.received) {
      headers.push_back(wire::decode(Bytes(send).first<wire::kHeaderSize>()));
    }
    return headers;
  };
  bench.cluster.run_for(1ms);
  const std::uint64_t next = bench.a.connection(bench.b)->next_tx();
  const wire::Header pong{next, 7, 0, 0, 0, 0x12, {std::byte{7}, {}, {}, {}, std::byte{1}}};
  EXPECT_EQ(answers_to(7, 0x0a), std::vector{pong});
  EXPECT_EQ(answers_to(7, 0x0e), std::vector{wire::Header{.ack = 7}}) << "a repeated ping";
  EXPECT_EQ(answers_to(8, 0x12), std::vector{wire::Header{.ack = 8}}) << "a pong";
  EXPECT_EQ(bench.a.receive(), 0);

  // The answer is not sent again on the next link.
  EXPECT_EQ(bench.a.connection(bench.b)->unacked().size(), 1);
  bench.a.connection(bench.b)->drop("a test");
  bench.cluster.run_for(1ms);
  EXPECT_TRUE(bench.a.connection(bench.b)->unsent().empty());
}

TEST(Conduit, ReceivesTheLargestMessageOfAKernelWithLargePages) {
  PlainBench bench;
  const std::vector<std::byte> payload = pattern(0, (1 << 20) + (64 << 10));
  const wire::Header header{1, 0, static_cast<std::uint32_t>(payload.size()), 9, kPort};
  for (std::size_t at = 0; at < payload.size(); at += kFragmentSize) {
    bench.peer.send(header, Bytes(payload).subspan(at, kFragmentSize));
  }
  EXPECT_TRUE(bench.a.take_payloads() == std::vector<std::vector<std::byte>>{payload});
}

TEST(Conduit, ACallerThatNeedsTlsIsRefused) {
  Cluster cluster;
  cluster.b.settings.tls_psk_file = "key";
  cluster.start();
  cluster.a.send_next(cluster.b.address());
  cluster.run_for(3s);
  EXPECT_EQ(cluster.b.connection(cluster.a.address()), nullptr);
  EXPECT_TRUE(cluster.b.has_logged("RDMA has no TLS"));
  EXPECT_GT(cluster.a.counters().ib_rejected, 0);
}

}  // namespace
}  // namespace librds::rdma
