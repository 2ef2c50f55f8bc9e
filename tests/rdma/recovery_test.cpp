// Two real nodes through drops, races, restarts and the loss of a device.
#include "tests/rdma/cluster.hpp"

namespace librds::rdma {
namespace {

void send_both_ways(Cluster& cluster, int count, std::size_t size) {
  for (int i = 0; i < count; ++i) {
    cluster.a.send_next(cluster.b.address(), size + i);
    cluster.b.send_next(cluster.a.address(), size + i);
  }
}

// Once all has settled, each side has a listener and one id, queue pair and receive queue.
void expect_one_connection(Cluster& cluster) {
  cluster.run_for(100s);
  for (const Process* process : {&cluster.a, &cluster.b}) {
    EXPECT_EQ(process->host.resources.ids, 2);
    EXPECT_EQ(process->host.resources.queue_pairs, 1);
    EXPECT_LE(process->host.resources.shared_queues, 2);
  }
  EXPECT_TRUE(cluster.a.is_up(cluster.b.address()) && cluster.b.is_up(cluster.a.address()));
}

TEST(Recovery, FromABreakAtEveryFragment) {
  for (std::uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    Cluster cluster(seed);
    cluster.a.settings.ib_pack = seed % 2 == 0;
    cluster.start();
    cluster.a.host.faults.break_after = seed / 8;
    send_both_ways(cluster, 5, 10'000);
    ASSERT_TRUE(cluster.deliver_all());
    EXPECT_FALSE(cluster.a.host.faults.break_after.has_value());
  }
}

TEST(Recovery, FromTheFailureOfEveryCallOnEitherSide) {
  for (int call = static_cast<int>(fake::Call::kCreateId); call < fake::kCalls; ++call) {
    for (unsigned variant = 0; variant < 8; ++variant) {
      SCOPED_TRACE(concat(name_of(static_cast<fake::Call>(call)), " ", variant));
      Cluster cluster(variant);
      Process& failing = (variant & 1) != 0 ? cluster.a : cluster.b;
      cluster.a.options.tos = cluster.b.options.tos = 37;
      // So that each connection makes queues and buffers of its own.
      failing.settings.ib_max_recv_wr = 2;
      if ((variant & 2) != 0) failing.host.limits.shared_queue_depth = 0;
      cluster.connect();
      failing.host.fail_next(static_cast<fake::Call>(call), EIO, 2, variant / 4);
      for (Process* dropper : {&cluster.a, &cluster.b}) {
        send_both_ways(cluster, 3, 5000);
        dropper->connection((dropper == &cluster.a ? cluster.b : cluster.a).address())
            ->drop("a test");
        ASSERT_TRUE(cluster.deliver_all());
      }
      expect_one_connection(cluster);
    }
  }
}

void lose_power_and_restart(Process& process) {
  process.host.faults.cm_loss_chance = 1;
  process.kill();
  process.host.faults.cm_loss_chance = 0;
  ASSERT_TRUE(process.start().ok());
}

TEST(Recovery, FromAPeerThatDiesSilentlyOwingAnAck) {
  Cluster cluster;
  cluster.connect();
  cluster.b.is_frozen = true;
  cluster.a.send_next(cluster.b.address());
  cluster.run_for(100ms);
  lose_power_and_restart(cluster.b);
  cluster.b.is_frozen = false;
  EXPECT_TRUE(cluster.run_until([&] { return cluster.a.socket->queued().messages == 0; }));
}

TEST(Recovery, FromAPeerThatDiesSilentlyWithACongestedPort) {
  Cluster cluster;
  cluster.b.options.receive_limit = 128;
  cluster.connect();
  cluster.a.send_next(cluster.b.address(), 1000);
  cluster.run_for(5s);
  const Connection& connection = *cluster.a.connection(cluster.b.address());
  ASSERT_TRUE(connection.peer_map().test(kPort));
  lose_power_and_restart(cluster.b);
  EXPECT_TRUE(cluster.run_until([&] { return !connection.peer_map().any(); }));
}

TEST(Recovery, SimultaneousConnectsSettleOnOneConnectionThatStays) {
  std::uint64_t races = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Cluster cluster(seed);
    cluster.a.host.faults.event_delay = cluster.b.host.faults.event_delay = seed % 20 * 3us;
    cluster.start();
    send_both_ways(cluster, 3, 100);
    ASSERT_TRUE(cluster.deliver_all(1s));
    expect_one_connection(cluster);
    EXPECT_EQ(cluster.a.counters().conn_established + cluster.b.counters().conn_established, 2);
    EXPECT_EQ(cluster.a.connection(cluster.b.address())->link().info().version, 0x0401);
    races += cluster.a.counters().ib_connect_raced;
  }
  EXPECT_GT(races, 50);
}

TEST(Recovery, ARestartedPeerGetsNoReplayWhetherOrNotItsDeathWasSeen) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Cluster cluster(seed);
    Process& restarted = seed % 2 == 0 ? cluster.a : cluster.b;
    Process& survivor = seed % 2 == 0 ? cluster.b : cluster.a;
    cluster.a.host.faults.event_delay = cluster.b.host.faults.event_delay = seed * 1us;
    cluster.start();
    send_both_ways(cluster, seed < 2 ? 1000 : 10, 1);
    ASSERT_TRUE(cluster.deliver_all());

    if (seed % 4 < 2) cluster.network.partition(cluster.a.host, cluster.b.host);
    survivor.send_next(restarted.address());
    survivor.context->flush();
    restarted.kill();
    cluster.network.heal();
    ASSERT_TRUE(restarted.start().ok());
    survivor.expected.clear();
    restarted.send_next(survivor.address());
    ASSERT_TRUE(cluster.run_until([&] { return survivor.counters().peer_restarted == 1; }, 1s));

    survivor.sent.clear();
    send_both_ways(cluster, 10, 100);
    ASSERT_TRUE(cluster.deliver_all(1s));
    EXPECT_EQ(survivor.counters().send_drop_restarted, 1);
    expect_one_connection(cluster);
  }
}

TEST(Recovery, TrafficResumesWithinTwoSecondsOfAPartitionOfAnyLength) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Cluster cluster(seed);
    cluster.connect();
    cluster.network.partition(cluster.a.host, cluster.b.host);
    cluster.a.send_next(cluster.b.address());
    cluster.run_for(seed * 310ms);
    cluster.network.heal();
    EXPECT_TRUE(cluster.deliver_all(2s));
  }
}

TEST(Recovery, AShortAckTimeoutFindsASilentLinkSoonInEitherRole) {
  Cluster cluster;
  cluster.a.settings.ib_ack_timeout = cluster.b.settings.ib_ack_timeout = 10ms;
  cluster.connect();
  cluster.network.partition(cluster.a.host, cluster.b.host);
  send_both_ways(cluster, 1, 100);
  cluster.run_for(200ms);
  EXPECT_FALSE(cluster.a.is_up(cluster.b.address()));
  EXPECT_FALSE(cluster.b.is_up(cluster.a.address()));
}

TEST(Recovery, APeerThatTakesOverASecondToAnswerIsReached) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    Cluster cluster(seed);
    cluster.start();
    // So that only our requests can make the connection.
    cluster.b.host.faults.never_resolves = true;
    cluster.network.latency = 450ms + seed * 25ms;
    cluster.a.send_next(cluster.b.address());
    EXPECT_TRUE(cluster.deliver_all(20s));
  }
}

TEST(Recovery, APeerAt31IsReachedAfterADowngrade) {
  Cluster cluster;
  cluster.b.settings.protocol_version = 0x0301;
  cluster.connect();
  EXPECT_EQ(cluster.a.counters().ib_version_downgrade, 1);
  EXPECT_EQ(cluster.a.connection(cluster.b.address())->link().info().version, 0x0301);
}

TEST(Recovery, ARequestDuringTeardownIsAccepted) {
  Cluster cluster;
  cluster.connect();
  cluster.a.host.faults = {
      .never_resolves = true, .ignores_disconnects = true, .never_flushes = true};
  cluster.b.host.faults.ignores_disconnects = true;
  send_both_ways(cluster, 5, 10'000);
  cluster.a.context->flush();
  cluster.a.connection(cluster.b.address())->drop("a test");
  cluster.b.connection(cluster.a.address())->drop("a test");
  ASSERT_TRUE(cluster.deliver_all(100ms));
  EXPECT_EQ(cluster.a.host.resources.queue_pairs, 2);
  expect_one_connection(cluster);
}

TEST(Recovery, AThousandDropsDrainEachQueuePairAndReturnEveryBuffer) {
  Cluster cluster;
  cluster.a.host.faults.send_completion_delay = cluster.b.host.faults.send_completion_delay = 300us;
  cluster.connect();
  for (int round = 0; round < 1000; ++round) {
    cluster.a.host.faults.break_after = cluster.network.below(8);
    send_both_ways(cluster, 4, round % 2 == 0 ? 9000 : 7000);
    ASSERT_TRUE(cluster.deliver_all()) << round;
  }
  expect_one_connection(cluster);
  EXPECT_GE(cluster.a.counters().conn_reset, 1000);
  EXPECT_GT(cluster.b.host.statistics.buffers_swallowed, 2 * cluster.b.settings.ib_max_recv_wr);
  for (Process* process : {&cluster.a, &cluster.b}) {
    const Node& node = *process->context->find_node(process->address());
    const auto& listener = static_cast<RdmaListener&>(*node.listener(TransportKind::kRdma));
    EXPECT_EQ(process->host.statistics.destroyed_undrained, 0);
    EXPECT_LE(listener.adapter()->send_pool().in_use(), kFewestBuffers + 1);
    EXPECT_LE(process->host.resources.regions, 4);
    EXPECT_LE(process->context->pool().live_messages(), 1);  // The congestion map
  }
}

TEST(Recovery, ADeviceIsReleasedAndUsedAgainWithoutReopeningSockets) {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Cluster cluster(seed);
    cluster.a.host.faults.event_delay = 50us;
    cluster.start();
    send_both_ways(cluster, 20, 30'000);
    cluster.run_for(seed * 20us);
    cluster.a.host.remove_device();
    cluster.run_for(1s);
    EXPECT_EQ(cluster.a.host.resources, fake::Resources{});
    EXPECT_EQ(cluster.a.counters().ib_device_removed, 1);

    send_both_ways(cluster, 5, 100);
    cluster.run_for(10s);
    EXPECT_EQ(cluster.a.connection(cluster.b.address())->last_error(),
              "the RDMA device fake0 was removed");
    cluster.a.host.fail_next(fake::Call::kListen, EIO);
    cluster.a.host.restore_device();
    ASSERT_TRUE(cluster.deliver_all(3s));
    EXPECT_NE(cluster.a.host.listening_id(), nullptr);
  }
}

TEST(Recovery, AListenerSurvivesABondFailover) {
  Cluster cluster;
  cluster.connect();
  send_both_ways(cluster, 20, 30'000);
  cluster.a.host.inject(*cluster.a.host.listening_id(), Event::Kind::kAddressChange);
  ASSERT_TRUE(cluster.deliver_all());
  EXPECT_TRUE(cluster.a.has_logged("the address has moved"));
  expect_one_connection(cluster);
}

TEST(Recovery, AnAddressThatMovesIsFollowedSoonerThanTheDeviceWouldGiveUp) {
  for (const auto& [port, leaves_interface] : {std::pair{2, false}, {2, true}, {1, true}}) {
    Cluster cluster;
    cluster.connect();
    send_both_ways(cluster, 20, 30'000);
    cluster.run_for(20us);
    cluster.a.host.move_address(port, leaves_interface);
    ASSERT_TRUE(cluster.deliver_all(1s));
    expect_one_connection(cluster);
    EXPECT_NE(cluster.a.host.listening_id(), nullptr);
  }
}

TEST(Recovery, AChangeThatLeavesTheAddressInPlaceBreaksNothingEvenIfTheCheckFails) {
  Cluster cluster;
  cluster.connect();
  cluster.a.host.fail_next(fake::Call::kFindPort, EMFILE, 2);
  cluster.a.host.move_address(1, false);
  cluster.run_for(2s);
  EXPECT_EQ(cluster.a.counters().conn_reset, 0);
}

TEST(Polling, IdlePeersAreNotPolledAndAreStillHeard) {
  Cluster cluster;
  // Each connection then has a completion queue of its own.
  cluster.a.host.limits.shared_queue_depth = 0;
  std::vector<Process*> idle;
  for (int host = 3; host < 43; ++host)
    idle.push_back(&cluster.add_process(concat("10.0.0.", host)));
  cluster.connect();
  const auto polls_for_a_stream = [&] {
    cluster.run_for(5s);
    const std::uint64_t before = cluster.a.host.statistics.polls;
    for (int count = 0; count < 20; ++count) {
      cluster.a.send_next(cluster.b.address());
      cluster.run_for(100us);
    }
    return cluster.a.host.statistics.polls - before;
  };
  const std::uint64_t alone = polls_for_a_stream();
  for (int round = 0; round < 2; ++round) {
    for (Process* process : idle) process->send_next(cluster.a.address());
    ASSERT_TRUE(cluster.deliver_all(100ms));
    EXPECT_LT(polls_for_a_stream(), alone + idle.size());
  }
}

TEST(Recovery, NamesAPortThatIsTaken) {
  Cluster cluster;
  cluster.a.host.port_is_taken = true;
  const Status status = cluster.a.start();
  EXPECT_EQ(status.code(), EADDRINUSE);
  EXPECT_NE(std::string(status.text()).find("modprobe -r rds_rdma"), std::string::npos);
  EXPECT_EQ(cluster.a.host.resources, fake::Resources{});
}

TEST(Recovery, AllFaultsTogetherLoseAndRepeatNothing) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Cluster cluster(seed);
    fake::Network& network = cluster.network;
    cluster.a.options.tos = cluster.b.options.tos = seed % 3;
    for (Process* process : {&cluster.a, &cluster.b}) {
      process->settings.ib_max_send_wr = 4 << network.below(4);
      process->settings.ib_max_recv_wr = 2 << network.below(5);
      process->settings.ib_pack = network.chance(0.7);
      if (network.chance(0.3)) process->host.limits.shared_queue_depth = 0;
      ASSERT_TRUE(process->start().ok());
      process->host.faults = {1ms, 100us, 1ms, 0.01, 0.1, 0.05, 0.02};
    }
    for (int round = 0; round < 20; ++round) {
      send_both_ways(cluster, 2, network.below(12'000));
      Process& victim = network.chance(0.5) ? cluster.a : cluster.b;
      switch (network.below(10)) {
        case 0: network.partition(cluster.a.host, cluster.b.host); break;
        case 1: victim.host.remove_device(); break;
        case 2: victim.host.break_queue_pairs(); break;
        case 3: cluster.run_for(5s); break;
        default: network.heal(); victim.host.restore_device();
      }
      cluster.run_for(network.below(100) * 100us);
    }
    network.heal();
    for (Process* process : {&cluster.a, &cluster.b}) {
      process->host.faults = {};
      process->host.restore_device();
    }
    ASSERT_TRUE(cluster.deliver_all());
    expect_one_connection(cluster);
  }
}

}  // namespace
}  // namespace librds::rdma
