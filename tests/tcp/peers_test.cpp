// Two librds nodes on the fake network.
#include <gtest/gtest.h>

#include "tests/tcp/cluster.hpp"
#include "tests/tcp/mock_caller.hpp"
#include "transport/tcp/patience.hpp"

namespace librds::tcp {
namespace {

using testing::IsSubstring;

// Both nodes, and what each has been sent.
struct Pair : Cluster {
  explicit Pair(std::uint64_t seed = 1) : Cluster(seed) {}

  void send_both_ways(std::size_t size) {
    for (auto [from, to, sent] : {std::tuple(small, large, &to_large), {large, small, &to_small}}) {
      sent->push_back(payload_of(sent->size(), size));
      from->send(to->address, sent->back());
    }
  }

  testing::AssertionResult settles(Duration limit = 60s) {
    const bool is_acknowledged = run_until(
        [&] { return small->socket->queued().messages + large->socket->queued().messages == 0; },
        limit);
    if (is_acknowledged && small->read() == to_small && large->read() == to_large) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << "acknowledged: " << is_acknowledged << "; the smaller has " << small->read().size()
           << " of " << to_small.size() << ", the larger " << large->read().size() << " of "
           << to_large.size();
  }

  Process* small = &start(kSmaller);
  Process* large = &start(kLarger);
  Texts to_small;
  Texts to_large;
};

class TcpPeers : public testing::Test, public Pair {
 protected:
  void restart(Process*& process) {
    const Address address = process->address;
    (process == small ? to_small : to_large).clear();
    kill(*process);
    process = &start(address);
  }
  void bring_up() {
    send_both_ways(10);
    ASSERT_TRUE(settles());
    run_for(1s);
  }
  // A caller that has proved that it holds a key gets the longest pause.
  Duration time_for_first_frame() const { return longest_pause(settings, settings.uses_tls()); }
};

TEST_F(TcpPeers, TheSmallerAddressConnects) {
  small->send(kLarger, to_large.emplace_back("hello"));
  ASSERT_TRUE(settles());
  const LinkInfo info = small->connection(kLarger).link().info();
  EXPECT_EQ(info.remote_port, 16385);
  EXPECT_EQ(info.local_port, large->connection(kSmaller).link().info().remote_port);
  EXPECT_EQ(info.bytes_acknowledged, info.bytes_written);
  EXPECT_EQ(info.header_bytes_due, wire::kHeaderSize);
  EXPECT_EQ(small->counters().tcp_knock_sent + large->counters().tcp_knock_sent, 0U);
}

TEST_F(TcpPeers, TheLargerAddressKnocks) {
  large->send(kSmaller, to_small.emplace_back("hello"));
  ASSERT_TRUE(settles(100ms));
  EXPECT_EQ(large->counters().tcp_knock_sent, 1U);
  EXPECT_EQ(small->counters().tcp_knock_received, 1U);
  EXPECT_EQ(large->connection(kSmaller).link().info().local_port, 16385);
  EXPECT_FALSE(large->connection(kSmaller).link().traits().opens_link);
  EXPECT_EQ(small->counters().tcp_bad_stream, 0U);
}

TEST_F(TcpPeers, ARoundTripCostsEachSideOneSendAndOneReceive) {
  bring_up();
  small->host->tally = large->host->tally = {};
  for (std::size_t trip = 0; trip < 100; ++trip) {
    small->send(kLarger, to_large.emplace_back(payload_of(trip, 64)));
    ASSERT_TRUE(run_until([&] { return large->read().size() == to_large.size(); }));
    large->send(kSmaller, to_small.emplace_back(payload_of(trip, 64)));
    ASSERT_TRUE(run_until([&] { return small->read().size() == to_small.size(); }));
  }
  for (const Process* process : {small, large}) {
    EXPECT_EQ(process->host->tally.sends, 100U);
    EXPECT_EQ(process->host->tally.receives, 100U);
  }
}

TEST_F(TcpPeers, WaitingMessagesShareOneSend) {
  bring_up();
  small->host->tally = {};
  for (int i = 0; i < 1000; ++i) small->send(kLarger, to_large.emplace_back(payload_of(i, 64)));
  small->step();
  EXPECT_EQ(small->host->tally.sends, 1U);
  EXPECT_TRUE(settles());
}

TEST_F(TcpPeers, ManyPeersShareBatches) {
  std::vector<Process*> others;
  others.reserve(40);
  for (int i = 0; i < 40; ++i) others.push_back(&start(*Address::parse(concat("10.0.1.", i))));
  for (const std::size_t round : {1, 2}) {
    small->host->tally = {};
    for (Process* other : others) {
      small->send(other->address, other->address.to_string());
      other->send(kSmaller, payload_of(round, 70'000));
    }
    run_for(1s);
    EXPECT_EQ(small->read().size(), round * others.size());
    EXPECT_TRUE(small->read().back() == payload_of(round, 70'000));
    for (Process* other : others) {
      EXPECT_EQ(other->read(), Texts(round, other->address.to_string()));
    }
    // TLS handshakes take turns, so their streams do not open together.
    if (round == 1 && settings.uses_tls()) continue;
    EXPECT_EQ(small->host->tally.largest_batch, kMaxBatch);
  }
}

TEST_F(TcpPeers, ShortSendsResumeAndMapsStayBetweenFrames) {
  network.conditions.buffer_size = 3001;
  network.conditions.short_percent = 50;
  bring_up();
  CongestionNotices::Audience told;
  for (int i = 0; i < 4; ++i) send_both_ways(i % 2 == 0 ? 1 << 20 : 1);
  for (int i = 0; i < 50; ++i) {
    if (i % 2 == 0) CongestionNotices::tell_clear(told);
    if (i % 2 == 1) small->connection(kLarger).notices().tell_congested(7, told);
    if (i % 5 == 0) small->connection(kLarger).test_link();
    run_for(1ms);
  }
  ASSERT_TRUE(settles());
  EXPECT_TRUE(large->connection(kSmaller).peer_map().test(7));
  EXPECT_GT(small->counters().tcp_sndbuf_full, 100U);
  EXPECT_EQ(small->connection(kLarger).reconnects(), 0U);
  CongestionNotices::tell_clear(told);
}

TEST_F(TcpPeers, ALongQueueGoesOutOverSeveralRounds) {
  network.conditions.buffer_size = 64 << 20;
  bring_up();
  for (int i = 0; i < 12; ++i) small->send(kLarger, to_large.emplace_back(payload_of(i, 1 << 20)));
  small->step();
  EXPECT_FALSE(small->connection(kLarger).unsent().empty());
  EXPECT_TRUE(settles());
}

TEST_F(TcpPeers, LosesNothingToACutAtAnyOffset) {
  for (const auto& [from, to] : {std::pair(kSmaller, kLarger), {kLarger, kSmaller}}) {
    for (std::size_t offset = 0; offset <= 3 * (wire::kHeaderSize + 20); ++offset) {
      for (int i = 0; i < 4; ++i) send_both_ways(20);
      network.cut_after(from, to, offset);
      ASSERT_TRUE(settles()) << "at offset " << offset;
      ASSERT_FALSE(network.has_pending_cut());
    }
  }
}

TEST_F(TcpPeers, LosesNothingWhenEitherOrBothDropTheLink) {
  for (int i = 0; i < 90; ++i) {
    for (int j = 0; j < 20; ++j) send_both_ways(100 * j);
    run_for(25us * (i % 13));
    if (i % 3 != 0) small->connection(kLarger).drop("test");
    if (i % 3 != 1) large->connection(kSmaller).drop("test");
    run_for(1ms);
  }
  ASSERT_TRUE(settles());
  EXPECT_GT(small->connection(kLarger).reconnects(), 50U);
}

TEST_F(TcpPeers, TellsARestartFromADrop) {
  for (Process** process : {&small, &large}) {
    for (int i = 0; i < 1000; ++i) send_both_ways(10);
    ASSERT_TRUE(settles());
    Process& survivor = *process == small ? *large : *small;
    const Address address = (*process)->address;
    network.reset(kSmaller, kLarger);
    send_both_ways(10);
    ASSERT_TRUE(settles());
    EXPECT_EQ(survivor.counters().peer_restarted, 0U);

    survivor.send(address, "for the earlier life");
    survivor.step();
    restart(*process);
    run_for(1s);
    send_both_ways(10);
    ASSERT_TRUE(settles());
    EXPECT_EQ(survivor.counters().peer_restarted, 1U);
  }
}

TEST_F(TcpPeers, ReplacesAStaleStreamWithoutWaitingForKeepalive) {
  bring_up();
  network.vanish(kSmaller);
  restart(small);
  small->send(kLarger, to_large.emplace_back("from the new life"));
  EXPECT_TRUE(settles(100ms));
  EXPECT_EQ(large->counters().tcp_listen_closed_stale, 1U);
}

TEST_F(TcpPeers, AKnockShowsUpAStaleStream) {
  bring_up();
  network.vanish(kLarger);
  restart(large);
  large->send(kSmaller, to_small.emplace_back("from the new life"));
  EXPECT_TRUE(settles(100ms));
}

TEST_F(TcpPeers, OutlastsPartitions) {
  for (const auto& [length, reconnects] : {std::pair(3s, 0U), {45s, 1U}}) {
    bring_up();
    network.partition(kSmaller, kLarger, true);
    send_both_ways(5000);
    run_for(length);
    network.partition(kSmaller, kLarger, false);
    EXPECT_TRUE(settles(3s));
    EXPECT_EQ(small->connection(kLarger).reconnects(), reconnects);
  }
}

TEST(TcpPartitions, TrafficResumesWithinTwoSecondsOfTheEnd) {
  for (Duration length = 300ms; length < 200s; length = length * 5 / 4) {
    for (const int sender : {0, 1, 2}) {
      Pair pair(length.count());
      pair.send_both_ways(10);
      ASSERT_TRUE(pair.settles());
      pair.run_for(1s);
      pair.network.partition(kSmaller, kLarger, true);
      if (sender != 0) pair.small->send(kLarger, pair.to_large.emplace_back("up"));
      if (sender != 1) pair.large->send(kSmaller, pair.to_small.emplace_back("down"));
      pair.run_for(length);
      pair.network.partition(kSmaller, kLarger, false);
      ASSERT_TRUE(pair.settles(2s)) << "after " << length / 1ms << " ms, sender " << sender;
    }
  }
}

TEST(TcpPartitions, AMessageHurriesAnAttemptThatBeganWithNothingToSend) {
  for (Duration rest = 100ms; rest < 5s; rest += 200ms) {
    Pair pair(rest.count());
    pair.send_both_ways(10);
    ASSERT_TRUE(pair.settles());
    pair.network.partition(kSmaller, kLarger, true);
    pair.run_for(100s);
    using enum Connection::State;
    for (const Connection::State state : {kDown, kConnecting}) {
      ASSERT_TRUE(pair.run_until([&] { return pair.small->connection(kLarger).state() == state; }));
    }
    pair.small->send(kLarger, pair.to_large.emplace_back("up"));
    pair.run_for(rest);
    pair.network.partition(kSmaller, kLarger, false);
    ASSERT_TRUE(pair.settles(2s)) << "after " << rest / 1ms << " ms";
  }
}

TEST_F(TcpPeers, ABlackHoledStreamIsLoggedAndNotShownAsUp) {
  bring_up();
  network.partition(kSmaller, kLarger, true);
  small->send(kLarger, to_large.emplace_back("hello"));
  run_for(2s);
  EXPECT_PRED_FORMAT2(IsSubstring, "is black-holed", small->log);
  EXPECT_EQ(small->connection(kLarger).shown_state(), Connection::State::kConnecting);
  network.partition(kSmaller, kLarger, false);
  ASSERT_TRUE(settles(2s));
  run_for(1s);
  EXPECT_PRED_FORMAT2(IsSubstring, "is reachable again", small->log);
  EXPECT_EQ(small->connection(kLarger).shown_state(), Connection::State::kUp);
}

TEST_F(TcpPeers, KeepsTheStreamOfAPeerThatStopsInTheMiddleOfAFrame) {
  bring_up();
  for (int i = 0; i < 3; ++i) send_both_ways(1 << 20);
  run_for(200us);
  large->is_stopped = true;
  run_for(100s);
  large->is_stopped = false;
  ASSERT_TRUE(settles());
  EXPECT_EQ(small->connection(kLarger).reconnects(), 0U);
  EXPECT_EQ(small->log, "");
}

TEST_F(TcpPeers, AHoleInTheStreamIsDetectedAndNeverAcknowledged) {
  bring_up();
  constexpr std::size_t kFrame = wire::kHeaderSize + 100;
  // Over TLS a hole spoils its record, and no frame's number shows it.
  const std::uint64_t& holes =
      settings.uses_tls() ? large->counters().tcp_bad_stream : large->counters().recv_hole;
  // Whole frames, a part of one payload, and from one payload into another.
  for (const auto& [offset, count] :
       {std::pair(kFrame, kFrame), {kFrame + 60, 7}, {60, 2 * kFrame}}) {
    const std::uint64_t holes_before = holes;
    for (int i = 0; i < 5; ++i)
      small->send(kLarger, to_large.emplace_back(payload_of(to_large.size(), 100)));
    small->step();
    network.make_hole(kSmaller, offset, count);
    ASSERT_TRUE(settles());
    EXPECT_EQ(holes, holes_before + 1);
    run_for(1s);
  }
}

TEST_F(TcpPeers, StrayBytesFromThePeersAddressChangeNothing) {
  bring_up();
  const Texts strays{std::string(48, '\0'), std::string(9000, '\0'), map_frame().substr(0, 8000),
                     data_frame(1, "not from a new peer")};
  for (const std::string& stray : strays) {
    large->send(kSmaller, to_small.emplace_back("unacknowledged meanwhile"));
    small->is_stopped = true;
    ScriptedMember stream(*this, kSmaller, kLarger);
    stream.write(stray);
    run_for(time_for_first_frame() + 1ms);
    EXPECT_TRUE(stream.has_ended());
    small->is_stopped = false;
    ASSERT_TRUE(settles());
  }
  EXPECT_EQ(large->counters().tcp_bad_stream, strays.size());
  EXPECT_EQ(large->counters().peer_restarted + large->connection(kSmaller).reconnects(), 0U);
}

TEST_F(TcpPeers, ALateGreetingFromAnEarlierLifeIsNoRestart) {
  ScriptedMember earlier_life(*this, kSmaller, kLarger);
  run_for(1ms);
  bring_up();
  wire::Header greeting{.length = wire::kCongestionMapSize, .flags = wire::kCongestionMap};
  greeting.extensions = wire::encode_extensions({.greeting = wire::Greeting{0, 4711}});
  std::string frame(wire::kHeaderSize + wire::kCongestionMapSize, '\0');
  wire::encode(greeting, std::as_writable_bytes(std::span(frame)).first<wire::kHeaderSize>());
  earlier_life.write(frame);
  run_for(1s);
  EXPECT_TRUE(earlier_life.has_ended());
  EXPECT_EQ(large->counters().peer_restarted + large->connection(kSmaller).reconnects(), 0U);
}

TEST_F(TcpPeers, PacketsThatComeOneWayDoNotEndABlackHole) {
  bring_up();
  network.partition(kSmaller, kLarger, true);
  small->send(kLarger, to_large.emplace_back("hello"));
  run_for(2s);
  ASSERT_PRED_FORMAT2(IsSubstring, "is black-holed", small->log);
  small->host->longest_silence = 100ms;
  run_for(5s);
  EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "is reachable again", small->log);
  network.partition(kSmaller, kLarger, false);
  EXPECT_TRUE(settles(2s));
}

TEST_F(TcpPeers, WarnsOnceOfAStallForLackOfMemory) {
  bring_up();
  large->context.pool().fail_next(100);
  small->send(kLarger, to_large.emplace_back("hello"));
  ASSERT_TRUE(settles());
  EXPECT_PRED_FORMAT2(IsSubstring, "out of memory", large->log);
  EXPECT_EQ(std::ranges::count(large->log, '\n'), 1);
}

TEST_F(TcpPeers, AHandshakeThatMovesOutlastsItsTimeout) {
  // Each first frame takes nine trips of a second.
  network.conditions = {1s, 1s, 1000};
  send_both_ways(10);
  ASSERT_TRUE(settles());
  EXPECT_EQ(small->counters().limit_handshake_time + large->counters().limit_handshake_time, 0U);
}

TEST_F(TcpPeers, AHandshakeThatTricklesDoesNot) {
  ScriptedMember stream(*this, kSmaller, kLarger);
  const std::string frame = map_frame();
  for (std::size_t piece = 0; piece < 5; ++piece) {
    stream.write(frame.substr(100 * piece, 100));
    run_for(time_for_first_frame() / 5 + 1ms);
  }
  EXPECT_TRUE(stream.has_ended());
}

TEST_F(TcpPeers, GivesUpAConnectThatGetsNoAnswer) {
  network.partition(kSmaller, kLarger, true);
  small->send(kLarger, "hello");
  run_for(settings.handshake_timeout + 1ms);
  EXPECT_PRED_FORMAT2(IsSubstring, "no answer from TCP 10.0.0.2:",
                      std::string(small->connection(kLarger).last_error()));
}

TEST_F(TcpPeers, WarnsThatNothingListens) {
  small->send(kThird, "hello");
  run_for(6s);
  EXPECT_PRED_FORMAT2(IsSubstring, "(tcp)", small->log);
  EXPECT_PRED_FORMAT2(IsSubstring, "nothing listens on TCP 10.0.0.3:16385", small->log);
  EXPECT_PRED_FORMAT2(IsSubstring, "another transport", small->log);
}

TEST_F(TcpPeers, WarnsOfAKnockThatIsNeverAnswered) {
  network.refuse(kLarger, true);
  large->send(kSmaller, to_small.emplace_back("hello"));
  run_for(6s);
  EXPECT_PRED_FORMAT2(IsSubstring, "did not connect back to 10.0.0.2:16385: NAT", large->log);
  EXPECT_GT(large->counters().tcp_knock_sent, 3U);
  network.refuse(kLarger, false);
  EXPECT_TRUE(settles(2s));
}

TEST_F(TcpPeers, RefusesAnAddressThatIsNotAllowed) {
  settings.allow = {*AddressRange::parse("10.0.0.2/31")};
  restart(large);
  small->send(kLarger, "hello");
  run_for(6s);
  EXPECT_GT(large->counters().limit_not_allowed, 0U);
  EXPECT_TRUE(large->context.find_node(kLarger)->connections().empty());
  EXPECT_EQ(large->host->open_sockets(), 1U);
  EXPECT_PRED_FORMAT2(IsSubstring, "RDS_ALLOW", small->log);
}

TEST_F(TcpPeers, WaitsCalmlyForDescriptors) {
  small->host->max_sockets = 1;
  large->host->max_sockets = 1;
  small->send(kLarger, to_large.emplace_back("hello"));
  run_for(6s);
  EXPECT_PRED_FORMAT2(IsSubstring, "ulimit -n", small->log);
  small->host->max_sockets = 2;
  run_for(3s);
  EXPECT_PRED_FORMAT2(IsSubstring, "cannot accept TCP peers", large->log);
  EXPECT_LE(large->host->tally.accepts, 31U);
  large->host->max_sockets = 2;
  EXPECT_TRUE(settles(1s));
}

TEST_F(TcpPeers, ADeadStreamOfAStalledPeerIsNotKept) {
  settings.max_peer_bytes = 64 << 10;
  restart(large);
  for (int i = 0; i < 200; ++i) small->send(kLarger, to_large.emplace_back(payload_of(i, 1000)));
  run_for(1s);
  network.reset(kSmaller, kLarger);
  run_for(1s);
  EXPECT_EQ(small->connection(kLarger).reconnects(), 1U);
  EXPECT_LT(large->socket->received().size(), 70U);
  ASSERT_TRUE(run_until([&] { return large->read().size() == to_large.size(); }));
  EXPECT_TRUE(settles());
}

TEST(TcpSeeds, OneStreamSurvivesConnectsThatCross) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    Pair pair(seed);
    pair.network.conditions.max_delay = 2ms;
    for (int life = 0; life < 2; ++life) {
      pair.send_both_ways(10);
      ASSERT_TRUE(pair.settles(1s)) << "seed " << seed;
      pair.run_for(2s);
      ASSERT_EQ(pair.small->host->open_sockets(), 2U) << "seed " << seed;
      ASSERT_EQ(pair.large->host->open_sockets(), 2U) << "seed " << seed;
      if (life == 0) {
        ASSERT_EQ(pair.small->connection(kLarger).reconnects(), 0U) << "seed " << seed;
      }

      Process*& victim = seed % 2 == 0 ? pair.small : pair.large;
      (seed % 2 == 0 ? pair.to_small : pair.to_large).clear();
      pair.kill(*victim);
      pair.run_for(5ms);
      victim = &pair.start(seed % 2 == 0 ? kSmaller : kLarger);
    }
  }
}

// Returns a trace, which the same seed has to repeat.
std::string run_with_faults(std::uint64_t seed) {
  Pair pair(seed);
  std::mt19937_64 random(seed);
  pair.network.conditions = {10us, 500us, 1000 + random() % 50'000, 30};
  for (int i = 0; i < 60; ++i) {
    pair.send_both_ways(random() % 8 == 0 ? random() % 80'000 : random() % 100);
    Process& process = random() % 2 == 0 ? *pair.small : *pair.large;
    const Address peer = &process == pair.small ? kLarger : kSmaller;
    switch (random() % 16) {
      case 0: pair.network.reset(kSmaller, kLarger); break;
      case 1: pair.network.cut_after(process.address, peer, random() % 10'000); break;
      case 2: pair.network.partition(kSmaller, kLarger, random() % 3 == 0); break;
      case 3: pair.network.refuse(peer, random() % 3 == 0); break;
      case 4: pair.network.vanish(peer); break;
      case 5: process.connection(peer).drop("test"); break;
      case 6: process.context.pool().fail_next(random() % 4); break;
      case 7: process.host->failing_watches = random() % 3; break;
      case 8: process.is_stopped = random() % 3 == 0; break;
      default: break;
    }
    pair.run_for(random() % 10 == 0 ? 1ms * (random() % 7000) : 1us * (random() % 3000));
    pair.small->context.pool().fail_next(0);
    pair.large->context.pool().fail_next(0);
  }
  pair.network.partition(kSmaller, kLarger, false);
  for (Process* process : {pair.small, pair.large}) {
    pair.network.refuse(process->address, false);
    process->is_stopped = false;
  }
  EXPECT_TRUE(pair.settles(15s)) << "seed " << seed;
  pair.run_for(10s);
  EXPECT_EQ(pair.small->host->open_sockets(), 2U) << "seed " << seed;
  EXPECT_EQ(pair.large->host->open_sockets(), 2U) << "seed " << seed;
  return concat(pair.now().time_since_epoch().count(), " ", pair.small->host->tally.sends, " ",
                pair.large->host->tally.receives);
}

TEST(TcpForgetting, SparesTheAttemptThatAnswersAKnock) {
  Cluster cluster;
  cluster.settings.forget = 1ms;
  cluster.network.conditions.min_delay = cluster.network.conditions.max_delay = 2ms;
  Process& small = cluster.start(kSmaller);
  cluster.start(kLarger).send(kSmaller, "hello");
  EXPECT_TRUE(cluster.run_until([&] { return small.read() == Texts{"hello"}; }, 1s));
}

TEST(TcpForgetting, OnePeerThatComesAndGoesDoesNotWipeTheHistoryOfAnother) {
  Cluster cluster;
  cluster.settings.forget = 1ms;
  cluster.settings.max_peers = 1;
  Process& node = cluster.start(kThird);
  for (const Address& visitor : {kSmaller, kLarger, kLarger, kLarger, kLarger, kLarger}) {
    Process& peer = cluster.start(visitor);
    peer.send(kThird, "hello");
    cluster.run_for(1s);
    node.read();
    cluster.kill(peer);
    cluster.run_for(1s);
  }
  ASSERT_EQ(node.counters().conn_forgotten, 6U);
  node.send(kSmaller, "hello");
  EXPECT_NE(node.connection(kSmaller).history().next_rx, 0U);
}

TEST(TcpPeerEvents, OneThatFindsTheSocketFullComesLater) {
  Cluster cluster;
  cluster.settings.max_socket_messages = 1;
  Process& watcher = cluster.start(kSmaller);
  Process& peer = cluster.start(kLarger);
  ASSERT_TRUE(watcher.socket->configure({.peer_timeout_ms = 60'000}).ok());
  watcher.send(kLarger, "hello");
  cluster.run_for(1s);
  cluster.kill(peer);
  cluster.start(kLarger);
  cluster.run_for(1s);

  for (const PeerEvent expected : {PeerEvent::kUp, PeerEvent::kRestarted}) {
    Incoming first;
    ASSERT_TRUE(cluster.run_until([&] { return watcher.socket->peek(first); }));
    EXPECT_EQ(first.peer_event, expected);
    watcher.socket->consume();
  }
}

TEST(TcpSeeds, RecoversFromFaultsInEveryState) {
  for (std::uint64_t seed = 0; seed < 100 && !HasFailure(); ++seed) run_with_faults(seed);
}

TEST(TcpSeeds, ASeedRepeatsItsRun) { EXPECT_EQ(run_with_faults(7), run_with_faults(7)); }

}  // namespace
}  // namespace librds::tcp
