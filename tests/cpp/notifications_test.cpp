#include "tests/cpp/fixture.hpp"

namespace rds::test {
namespace {

using CppNotifications = TwoSockets;

PeerEvent next_peer_event(Socket& socket) {
  for (;;) {
    if (const auto event = socket.receive().peer_event) return *event;
  }
}

TEST_F(CppNotifications, TimestampAndLatencyComeOnRequest) {
  using Clock = std::chrono::system_clock;
  alice.send(kBob, "plain");
  const Message plain = bob.receive();
  EXPECT_FALSE(plain.timestamp || plain.latency || plain.cookie || plain.peer_event);

  bob.enable_timestamps();
  bob.trace_latency();
  alice.send(kBob, "stamped");
  ASSERT_TRUE(bob.wait_readable(60s));
  rds_poll(nullptr, 0, 5);
  const Message stamped = bob.receive();
  EXPECT_LT(std::chrono::abs(Clock::now() - stamped.timestamp.value()), 60s);
  EXPECT_GE(stamped.latency.value().queued, 4ms);
}

TEST_F(CppNotifications, TheMonitorReportsAFreedPort) {
  alice.monitor_congestion();
  int sent = congest(alice, bob);
  while (sent-- > 0) bob.receive();
  const Message notice = alice.receive();
  EXPECT_FALSE(notice.is_datagram());
  EXPECT_EQ(notice.uncongested_ports, std::uint64_t{1} << kBob.port() % 64);
}

TEST_F(CppNotifications, ZeroCopyReleasesItsId) {
  Socket sender = open(kAlice.with_port(0), Transport::kTcp);
  const std::string payload(10'000, 'z');
  EXPECT_EQ(thrown([&] { sender.send(kBob, payload, {.operation = ZeroCopy{7}}); }), EINVAL);
  sender.enable_zero_copy();
  sender.send(kBob, payload, {.operation = ZeroCopy{7}});
  EXPECT_EQ(bob.receive().text(), payload);
  ASSERT_TRUE(sender.wait_readable(60s));
  EXPECT_EQ(sender.receive({.wait = false}).released, std::vector<std::uint32_t>{7});
}

TEST_F(CppNotifications, APeerGoesUpDownAndRestarts) {
  alice.watch_peers(1s);
  alice.send(kBob, "hello");
  const PeerEvent up = next_peer_event(alice);
  EXPECT_EQ(up.peer, kBob.with_port(0));
  EXPECT_EQ(up.state, PeerEvent::kUp);

  ASSERT_EQ(rds_test_crash("10.0.0.2"), 0);
  EXPECT_EQ(next_peer_event(alice).state, PeerEvent::kDown);
  EXPECT_EQ(thrown([&] { bob.send(kAlice, "x"); }), EHOSTDOWN);

  ASSERT_EQ(rds_test_restart("10.0.0.2"), 0);
  bob = open(kBob);
  EXPECT_EQ(next_peer_event(alice).state, PeerEvent::kRestarted);
}

TEST_F(CppNotifications, AnOwnPathIsChosenBeforeTheFirstSend) {
  alice.use_own_path();
  alice.send(kBob, "hello");
  EXPECT_THROW(alice.use_own_path(false), std::system_error);
}

TEST_F(CppNotifications, APortClosesAndIsBoundAgain) {
  alice.watch_ports();
  alice.send(kBob, "never read");
  ASSERT_TRUE(bob.wait_readable(60s));
  bob.close();
  const Message closed = alice.receive();
  EXPECT_FALSE(closed.is_datagram());
  ASSERT_TRUE(closed.port_event);
  EXPECT_EQ(closed.port_event->peer, kBob);
  EXPECT_EQ(closed.port_event->state, PortEvent::kClosed);
  EXPECT_EQ(closed.port_event->dropped, 1);
  bob = open(kBob);
  EXPECT_EQ(alice.receive().port_event.value().state, PortEvent::kBound);
}

}  // namespace
}  // namespace rds::test
