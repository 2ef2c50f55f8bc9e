// Tests the store with all of its replicas in one process, as docs/guide.md explains.
#include <gtest/gtest.h>
#include <rds/testing.h>

#include <thread>

#include "client.hpp"
#include "replica.hpp"

namespace store {
namespace {

// A replica on a thread of its own, for as long as this object lives.
class Running {
 public:
  Running(const rds::Address& local, const std::vector<rds::Address>& others)
      : replica_(local, others), thread_([this](const std::stop_token& token) {
          const std::stop_callback on_stop(token, [this] { replica_.stop(); });
          replica_.run();
        }) {}

 private:
  Replica replica_;
  std::jthread thread_;
};

// Copies take time, so a test has to wait for them.
bool comes_to_hold(const rds::Address& replica, const std::string& key, const std::string& value) {
  Client client({replica});
  for (int tries = 0; tries < 6000; ++tries) {
    if (client.get(key) == value) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

class Store : public testing::Test {
 protected:
  void SetUp() override {
    rds_test_reset();
    rds::set_setting("RDS_TRANSPORT", "loop");
    rds::set_setting("RDS_LINGER_MS", "0");
    first.emplace(a, std::vector{b});
    second.emplace(b, std::vector{a});
  }

  void TearDown() override {
    first.reset();
    second.reset();
    rds_test_reset();
    for (const char* name : {"RDS_TRANSPORT", "RDS_LINGER_MS"})
      rds::set_setting(name, std::nullopt);
  }

  const rds::Address a{"127.0.0.11:4000"};
  const rds::Address b{"127.0.0.12:4000"};
  std::optional<Running> first;
  std::optional<Running> second;
};

TEST_F(Store, AClientMovesOnAndARestartedReplicaCatchesUp) {
  Client client({a, b});
  client.put("colour", "deep blue");
  ASSERT_TRUE(comes_to_hold(b, "colour", "deep blue"));
  first.reset();
  EXPECT_EQ(client.get("colour"), "deep blue");
  first.emplace(a, std::vector{b});
  EXPECT_TRUE(comes_to_hold(a, "colour", "deep blue"));
}

TEST_F(Store, APartitionHoldsUpNoClient) {
  ASSERT_EQ(rds_test_hold("127.0.0.11", "127.0.0.12"), 0);
  Client client({a});
  const std::string large(100'000, 'x');
  for (int i = 100; i < 160; ++i) client.put(std::to_string(i), large);
  EXPECT_EQ(Client({b}).get("159"), "");
  ASSERT_EQ(rds_test_release("127.0.0.11", "127.0.0.12"), 0);
  EXPECT_TRUE(comes_to_hold(b, "159", large));
}

}  // namespace
}  // namespace store
