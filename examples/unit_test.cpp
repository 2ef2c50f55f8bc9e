// How a program tests its own failure handling: on the loop transport, where any address can be
// bound, nothing leaves the process, and <rds/testing.h> makes the faults.
#include <gtest/gtest.h>
#include <rds/testing.h>

#include <cstdlib>
#include <rds/rds.hpp>

namespace {

// The code under test: whether the peer's node took a message in time. If not, it is withdrawn.
bool deliver(rds::Socket& socket, const rds::Address& to, rds::Bytes data, int patience_ms) {
  socket.send(to, data);
  for (int waited = 0; waited < patience_ms; ++waited) {
    if (socket.unacknowledged(to).messages == 0) return true;
    rds_poll(nullptr, 0, 1);
  }
  socket.cancel(to);
  return false;
}

class Delivery : public testing::Test {
 protected:
  void SetUp() override {
    setenv("RDS_TRANSPORT", "loop", 1);
    rds_test_reset();
    client = rds::Socket({"10.0.0.1", 4000});
    server = rds::Socket({"10.0.0.2", 4000});
  }

  rds::Socket client;
  rds::Socket server;
};

TEST_F(Delivery, SurvivesABrokenConnection) {
  ASSERT_TRUE(deliver(client, server.address(), "first", 10'000));
  ASSERT_EQ(rds_test_drop("10.0.0.1", "10.0.0.2"), 0);
  ASSERT_TRUE(deliver(client, server.address(), "second", 10'000));
  EXPECT_EQ(server.receive().text(), "first");
  EXPECT_EQ(server.receive().text(), "second");
}

TEST_F(Delivery, GivesUpDuringAPartition) {
  ASSERT_EQ(rds_test_hold("10.0.0.1", "10.0.0.2"), 0);
  EXPECT_FALSE(deliver(client, server.address(), "stale", 20));
  ASSERT_EQ(rds_test_release("10.0.0.1", "10.0.0.2"), 0);
  ASSERT_TRUE(deliver(client, server.address(), "fresh", 10'000));
  EXPECT_EQ(server.receive().text(), "fresh");
}

TEST_F(Delivery, GivesUpOnACrashedServer) {
  ASSERT_EQ(rds_test_crash("10.0.0.2"), 0);
  EXPECT_FALSE(deliver(client, {"10.0.0.2", 4000}, "anyone there?", 20));
}

}  // namespace
