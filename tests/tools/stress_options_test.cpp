#include "apps/rds-stress/options.hpp"
#include "tests/tools/tool_testing.hpp"

namespace librds::tools::stress {
namespace {

Options active_with(Words words) {
  words.insert(words.begin(), {"-r", "192.0.2.1", "-s", "192.0.2.2"});
  return parse_options(words).value_or(Options());
}

std::string refusal_of(const Words& words) {
  return failure_of([&] { active_with(words); });
}

TEST(StressOptions, DefaultToThoseOfRdsTools) {
  const Options options = active_with({});
  const Parameters& run = options.parameters;
  EXPECT_EQ(options.role, Role::kActive);
  EXPECT_EQ(run.base_port, 4000);
  EXPECT_EQ(run.tasks, 1);
  EXPECT_EQ(run.depth, 1U);
  EXPECT_EQ(run.request_size, 1024U);
  EXPECT_EQ(run.ack_size, 63U);
  EXPECT_TRUE(run.congestion_monitor);
  EXPECT_TRUE(run.rdma.use_fence);
  EXPECT_EQ(active_with({"-r", "2001:db8::1", "-s", "2001:db8::2"}).parameters.ack_size, 96U);
}

TEST(StressOptions, TakeShortAndLongForms) {
  const Parameters run =
      active_with({"-t4", "--depth", "8", "--req-bytes=8k", "-ovz", "-D", "64k", "-I", "2", "-M",
                   "2", "--rdma-use-fence", "0", "--rdma-use-notify", "1", "--disable-inq"})
          .parameters;
  EXPECT_EQ(run.tasks, 4);
  EXPECT_EQ(run.depth, 8U);
  EXPECT_EQ(run.request_size, 8192U);
  EXPECT_TRUE(run.one_way && run.verify && run.summary_only);
  EXPECT_EQ(run.rdma.buffer_size(), 128U << 10);
  EXPECT_EQ(run.rdma.mode, RdmaMode::kWrite);
  EXPECT_FALSE(run.rdma.use_fence);
}

TEST(StressOptions, ChooseTheRole) {
  EXPECT_EQ(parse_options(Words{}).value_or(active_with({})).role, Role::kPassive);
  const Options both = parse_options(Words{"--both-sides"}).value_or(Options());
  EXPECT_EQ(both.role, Role::kBoth);
  EXPECT_EQ(both.parameters.active.host(), "127.0.0.1");
  EXPECT_EQ(both.parameters.passive.host(), "127.0.0.2");
}

TEST(StressOptions, ClaimTheVersionOfOraclesToolAsShipped) {
  EXPECT_EQ(active_with({}).peer_version, "2.0.7");
  EXPECT_EQ(active_with({"--peer-version", "2.3.0"}).peer_version, "2.3.0");
}

TEST(StressOptions, RefuseByName) {
  EXPECT_CONTAINS(refusal_of({"-t", "0"}), "-t/--tasks '0'");
  EXPECT_CONTAINS(refusal_of({"-q", "62"}), "-q/--req-bytes '62'");
  EXPECT_CONTAINS(refusal_of({"-q", "2m"}), "from 63 to 1048576");
  EXPECT_CONTAINS(refusal_of({"-r", "2001:db8::1", "-s", "2001:db8::2", "-a", "95"}),
                  "-a/--ack-bytes is 95, but has to be from 96");
  EXPECT_CONTAINS(refusal_of({"-p", "65530", "-t", "6"}), "the last task's port");
  EXPECT_CONTAINS(refusal_of({"-t", "4096", "-d", "2"}), "outstanding requests");
  EXPECT_CONTAINS(refusal_of({"-D", "1m", "-I", "2"}), "-D/--rdma-bytes times -I");
  EXPECT_CONTAINS(refusal_of({"-D", "4k", "--rdma-cache-mrs", "1"}), "needs --rdma-use-get-mr 1");
  EXPECT_CONTAINS(refusal_of({"--rdma-use-once", "2"}), "from 0 to 1");
  EXPECT_CONTAINS(failure_of([] { parse_options(Words{"--reset"}); }), "--reset needs the peer");
  EXPECT_CONTAINS(refusal_of({"--peer-version", "new"}), "--peer-version 'new'");
  EXPECT_CONTAINS(refusal_of({"-s", "192.0.2.1"}), "another address with -r");
  EXPECT_CONTAINS(failure_of([] {
                    parse_options(Words{"--both-sides", "-r", "10.0.0.1"});
                  }),
                  "needs both -r and -s");
}

}  // namespace
}  // namespace librds::tools::stress
