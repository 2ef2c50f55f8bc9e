// RDS_PORT_EVENTS and RDS_PORT_HOLD_MS.
#include "tests/api/loop.hpp"

namespace api_test {
namespace {

class PortEvents : public Loop {
 protected:
  void open_watcher() {
    watcher = open(kA);
    ASSERT_EQ(set_option(watcher, SOL_RDS, RDS_PORT_EVENTS, 1), 0);
  }
  std::string next_event() const {
    const auto event = receive_control<rds_port_event>(watcher, RDS_CMSG_PORT_EVENT);
    return (event.state == RDS_PORT_CLOSED ? "closed " : "bound ") +
           std::to_string(ntohs(event.peer.ipv4.sin_port)) + " " + std::to_string(event.dropped);
  }
  void send_acknowledged(std::initializer_list<const char*> texts) const {
    for (const char* text : texts) ASSERT_EQ(send_to(watcher, kB, text), 0);
    ASSERT_TRUE(eventually([&] {
      rds_peer_unacked query{kB.native()};
      socklen_t size = sizeof query;
      rds_getsockopt(watcher, SOL_RDS, RDS_PEER_UNACKED, &query, &size);
      return query.messages == 0;
    }));
  }

  int watcher = -1;
};

TEST_F(PortEvents, ACloseComesAfterTheLastReplyAndCountsOnlyThisSocketsUnreadMessages) {
  open_watcher();
  const int server = open(kB);
  const int other = open({kHostA, 4001});
  send_acknowledged({"read", "unread", "unread"});
  EXPECT_EQ(send_to(other, kB, "unread"), 0);
  EXPECT_EQ(receive(server), "read");
  EXPECT_EQ(send_to(server, kA, "last"), 0);
  rds_close(server);
  EXPECT_EQ(receive(watcher), "last");
  EXPECT_EQ(next_event(), "closed 5000 2");
  open(kB);
  EXPECT_EQ(next_event(), "bound 5000 0");
  EXPECT_EQ(receive(other, MSG_DONTWAIT), "EAGAIN");
}

TEST_F(PortEvents, EveryMessageForAnUnboundPortIsCountedOnceThroughReconnects) {
  set("RDS_STARTUP_HOLD_MS", "0");
  open_watcher();
  open({kHostB, 1234});
  for (int i = 0; i < 300; ++i) {
    ASSERT_EQ(send_to(watcher, kB, "lost"), 0);
    if (i % 50 == 49) rds_test_drop(kHostA, kHostB);
  }
  send_acknowledged({});
  open(kB);
  unsigned dropped = 0;
  for (rds_port_event event{}; event.state != RDS_PORT_BOUND && !HasFailure();) {
    event = receive_control<rds_port_event>(watcher, RDS_CMSG_PORT_EVENT);
    dropped += event.dropped;
  }
  EXPECT_EQ(dropped, 300U);
}

TEST_F(PortEvents, ACloseAndABindDuringAPartitionAreBothReported) {
  open_watcher();
  const int server = open(kB);
  send_acknowledged({"unread"});
  ASSERT_EQ(rds_test_hold(kHostA, kHostB), 0);
  rds_close(server);
  open(kB);
  ASSERT_EQ(rds_test_drop(kHostA, kHostB), 0);
  ASSERT_EQ(rds_test_release(kHostA, kHostB), 0);
  EXPECT_EQ(next_event(), "closed 5000 1");
  EXPECT_EQ(next_event(), "bound 5000 0");
}

TEST_F(PortEvents, ABindIsReportedThoughTheRepeatedWatchCrossesTheClose) {
  open_watcher();
  const int server = open(kB);
  send_acknowledged({"unread"});
  ASSERT_EQ(rds_test_hold_one_way(kHostB, kHostA), 0);
  rds_close(server);
  ASSERT_EQ(rds_test_drop(kHostA, kHostB), 0);
  ASSERT_EQ(rds_test_release(kHostA, kHostB), 0);
  EXPECT_EQ(next_event(), "closed 5000 1");
  open(kB);
  EXPECT_EQ(next_event(), "bound 5000 0");
}

TEST_F(PortEvents, ARestartOfTheNodeClosesItsPorts) {
  open_watcher();
  open(kB);
  send_acknowledged({"a"});
  ASSERT_EQ(rds_test_restart(kHostB), 0);
  open(kB);
  EXPECT_EQ(next_event(), "closed 5000 0");
  EXPECT_EQ(next_event(), "bound 5000 0");
}

TEST_F(PortEvents, WorkWithinOneAddressAndEndWithTheOption) {
  open_watcher();
  const rds::Address near(kHostA, 7000);
  const int server = open(near);
  EXPECT_EQ(send_to(watcher, near, "a"), 0);
  EXPECT_EQ(receive(server), "a");
  rds_close(server);
  EXPECT_EQ(next_event(), "closed 7000 0");
  ASSERT_EQ(set_option(watcher, SOL_RDS, RDS_PORT_EVENTS, 0), 0);
  EXPECT_EQ(send_to(open(near), kA, "no event"), 0);
  EXPECT_EQ(receive(watcher), "no event");
}

TEST_F(PortEvents, AHoldGivesTheNextSocketAllThatTheLastHadNotRead) {
  set("RDS_PORT_HOLD_MS", "60s");
  open_watcher();
  const int server = open(kB);
  send_acknowledged({"1", "2"});
  EXPECT_EQ(receive(server), "1");
  rds_close(server);
  EXPECT_EQ(next_event(), "closed 5000 0");
  send_acknowledged({"3"});
  const int next = open(kB);
  EXPECT_EQ(receive(next), "2");
  EXPECT_EQ(receive(next), "3");
  EXPECT_EQ(next_event(), "bound 5000 0");
}

TEST_F(PortEvents, AHeldPortCongestsInsteadOfGrowing) {
  set("RDS_PORT_HOLD_MS", "60s");
  open_watcher();
  rds_close(open(kB));
  const int sent = send_until(ENOBUFS, watcher, kB);
  EXPECT_EQ(discard_all(open(kB)), sent);
  EXPECT_EQ(send_to(watcher, kB, "again"), 0);
}

TEST_F(PortEvents, AHoldThatEndsReportsWhatItDrops) {
  set("RDS_PORT_HOLD_MS", "20");
  open_watcher();
  const int server = open(kB);
  send_acknowledged({"1", "2"});
  rds_close(server);
  EXPECT_EQ(next_event(), "closed 5000 0");
  EXPECT_EQ(next_event(), "closed 5000 2");
}

}  // namespace
}  // namespace api_test
