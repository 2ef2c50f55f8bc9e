// Both sides' tasks on the loop transport. Each test waits for an amount of work, never for a time.
#include "apps/rds-stress/team.hpp"
#include "tests/tools/tool_testing.hpp"

namespace librds::tools::stress {
namespace {

class TeamTest : public OnLoop {
 protected:
  void start(Words words) {
    words.insert(words.end(), {"--both-sides", "-r", "10.0.0.1", "-s", "10.0.0.2", "-v"});
    options_ = parse_options(words).value_or(Options());
    team_.emplace(options_);
    team_->start();
  }
  // Until `enough` or a failure.
  bool work_until(auto enough) {
    for (int round = 0; round < 6000 && team_->failure().empty(); ++round) {
      tally_ += team_->take_tally();
      if (enough()) return true;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return false;
  }
  void expect_more_acks(std::uint64_t count) {
    const std::uint64_t goal = tally_.round_trips.count() + count;
    EXPECT_TRUE(work_until([&] { return tally_.round_trips.count() >= goal; })) << team_->failure();
  }
  void finish() {
    team_->finish(Phase::kDraining);
    tally_ += team_->take_tally();
    EXPECT_EQ(team_->failure(), "");
  }

  Options options_;
  std::optional<Team> team_;
  Tally tally_;
};

TEST_F(TeamTest, SurvivesDroppedConnections) {
  start({"-t", "3", "-d", "4", "-q", "5k", "-a", "200"});
  for (int drop = 0; drop < 3; ++drop) {
    expect_more_acks(200);
    EXPECT_EQ(rds_test_drop("10.0.0.1", "10.0.0.2"), 0);
  }
  expect_more_acks(200);
  finish();
  EXPECT_GT(tally_.requests_received, 0U);
}

TEST_F(TeamTest, OneWayLeavesThePassiveSideOnlyAcks) {
  start({"-o", "-q", "1m"});
  expect_more_acks(10);
  finish();
  EXPECT_EQ(tally_.requests_received, 0U);
  EXPECT_EQ(tally_.message_bytes,
            tally_.requests_sent * (1 << 20) + tally_.round_trips.count() * 63);
}

TEST_F(TeamTest, TakesTurnsTogether) {
  start({"-t", "2", "-d", "8", "--sync-always-bursty"});
  expect_more_acks(100);
  finish();
}

TEST_F(TeamTest, FailsOnAStrayMessage) {
  start({});
  const RdsSocket stranger(Endpoint::resolve("10.0.0.3").with_port(4001), 0);
  const Endpoint task = options_.parameters.passive.with_port(4001);
  ASSERT_EQ(rds_sendto(stranger.fd(), "x", 1, 0, task.data(), task.size()), 1);
  EXPECT_FALSE(work_until([] { return false; }));
  EXPECT_CONTAINS(team_->failure(), "from 10.0.0.3:4001, which is not in this run");
}

class CongestedTeamTest : public TeamTest, public testing::WithParamInterface<const char*> {};

TEST_P(CongestedTeamTest, KeepsGoing) {
  setenv("RDS_MAX_BUFFER", "8k", 1);
  start({"-t", "2", "-d", "16", "-q", "4k", "--use-cong-monitor", GetParam()});
  EXPECT_TRUE(work_until([&] { return tally_.congested_sends > 0; })) << team_->failure();
  expect_more_acks(200);
  finish();
  unsetenv("RDS_MAX_BUFFER");
}

INSTANTIATE_TEST_SUITE_P(Monitor, CongestedTeamTest, testing::Values("0", "1"));

class RdmaTeamTest : public TeamTest, public testing::WithParamInterface<Words> {};

TEST_P(RdmaTeamTest, MovesVerifiedDataBothWays) {
  Words words = GetParam();
  words.insert(words.end(), {"-t", "2", "-d", "3", "-D", "5001"});
  start(words);
  EXPECT_TRUE(work_until([&] {
    return std::min(tally_.rdma_bytes_in, tally_.rdma_bytes_out) >= 100 * 5001;
  })) << team_->failure();
  finish();
}

INSTANTIATE_TEST_SUITE_P(Modes, RdmaTeamTest,
                         testing::Values(Words{}, Words{"-M", "1", "--rdma-use-fence", "0"},
                                         Words{"-M", "2", "-I", "3", "--rdma-alignment", "5"},
                                         Words{"--rdma-use-once", "1"},
                                         Words{"--rdma-use-get-mr", "1"},
                                         Words{"--rdma-use-get-mr", "1", "--rdma-cache-mrs", "1"}));

}  // namespace
}  // namespace librds::tools::stress
