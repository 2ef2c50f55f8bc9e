#include "apps/rds-ping/pinger.hpp"
#include "tests/tools/tool_testing.hpp"

namespace librds::tools::ping {
namespace {

using namespace std::chrono_literals;

Options parsed(Words words) {
  words.insert(words.end(), {"-I", "10.0.0.1", "10.0.0.2"});
  return parse_options(words).value_or(Options());
}

TEST(PingOptions, AreThoseOfRdsTools) {
  const Options options = parsed({"-c", "1k", "-i", "50msec", "-Q", "0x25", "-n", "32"});
  EXPECT_EQ(options.count, 1024U);
  EXPECT_EQ(options.interval, 50ms);
  EXPECT_EQ(options.tos, 37);
  EXPECT_EQ(options.sockets, 32U);
  EXPECT_EQ(options.source.host(), "10.0.0.1");
  EXPECT_EQ(parsed({}).sockets, 8U);
  EXPECT_EQ(parsed({"-c3"}).sockets, 3U);
}

TEST(PingOptions, RefuseValuesOutOfRange) {
  EXPECT_CONTAINS(failure_of([] { parsed({"-Q", "256"}); }), "-Q/--tos '256' is not valid");
  EXPECT_CONTAINS(failure_of([] { parsed({"-n", "33"}); }), "from 1 to 32");
  EXPECT_CONTAINS(failure_of([] { parsed({"-i", "soon"}); }), "-i/--interval 'soon'");
  EXPECT_CONTAINS(failure_of([] { parsed({"-4", "-6"}); }), "exclude each other");
}

TEST(PingReport, PrintsTheLinesOfRdsToolsAndASummary) {
  const Options options = parsed({});
  Report report(options);
  testing::internal::CaptureStdout();
  report.reply(1, 213'900ns, options.destination, false);
  report.reply(1, 300us, Endpoint::resolve("10.0.0.9"), true);
  report.lost(2, "nothing listens");
  report.lost(3, "nothing listens");
  report.send_failed(1000, "no room");
  report.summary(5, "");
  EXPECT_EQ(testing::internal::GetCapturedStdout(),
            "   1: 213 usec\n"
            "   1: 300 usec (10.0.0.9) DUP!\n"
            "   2: lost: nothing listens\n"
            "   3: lost\n"
            " 1000: ERROR: no room\n"
            "--- 10.0.0.2 from 10.0.0.1 ---\n"
            "5 sent, 1 answered, 3 lost (60%), 1 still waiting, 1 duplicates\n"
            "rtt us: min 213  median 213  mean 213  max 213\n");
}

class PingerOnLoop : public OnLoop {
 protected:
  static std::string output_of(const Words& words) {
    const Options options = parsed(words);
    Report report(options);
    Pinger pinger(options, report);
    testing::internal::CaptureStdout();
    pinger.run(StopSignal());
    return testing::internal::GetCapturedStdout();
  }
};

TEST_F(PingerOnLoop, ReusesItsSockets) {
  const RdsSocket peer(Endpoint::resolve("10.0.0.2"), 0);
  EXPECT_CONTAINS(output_of({"-c", "20", "-i", "0", "-n", "3", "-W", "60"}),
                  "20 sent, 20 answered, 0 lost (0%)\n");
}

TEST_F(PingerOnLoop, GoesOnWhenEverySocketHasLostAPing) {
  EXPECT_CONTAINS(output_of({"-c", "5", "-i", "0", "-n", "2", "-W", "10ms"}),
                  "5 sent, 0 answered, 5 lost (100%)\n");
}

}  // namespace
}  // namespace librds::tools::ping
