#include "apps/common/command_line.hpp"
#include "apps/common/histogram.hpp"
#include "apps/common/info.hpp"
#include "tests/tools/tool_testing.hpp"

namespace librds::tools {
namespace {

using namespace std::chrono_literals;

TEST(ParseNumber, TakesPrefixesAndSuffixes) {
  EXPECT_EQ(parse_number("0"), 0U);
  EXPECT_EQ(parse_number("4000"), 4000U);
  EXPECT_EQ(parse_number("0x25"), 37U);
  EXPECT_EQ(parse_number("010"), 8U);
  EXPECT_EQ(parse_number("8k"), 8192U);
  EXPECT_EQ(parse_number("1M"), 1U << 20);
  EXPECT_EQ(parse_number("0x2g"), 1U << 31);
}

TEST(ParseNumber, RefusesAnythingElse) {
  for (const char* text : {"", "k", "-1", "+1", "1.5", "8kb", "8x", " 8", "0x", "09",
                           "18446744073709551616", "17179869184g"}) {
    EXPECT_EQ(parse_number(text), std::nullopt) << text;
  }
}

TEST(ParseDuration, TakesSecondsOrAUnit) {
  EXPECT_EQ(parse_duration("2"), 2s);
  EXPECT_EQ(parse_duration(".25"), 250ms);
  EXPECT_EQ(parse_duration("10ms"), 10ms);
  EXPECT_EQ(parse_duration("1.5msec"), 1500us);
  EXPECT_EQ(parse_duration("7usec"), 7us);
  for (const char* text : {"", "ms", "-1", "nan", "inf", "1h", "1e3", "99999999999"}) {
    EXPECT_EQ(parse_duration(text), std::nullopt) << text;
  }
}

TEST(CommandLine, NamesWhatIsWrong) {
  const auto complaint = [](const Words& words) {
    int count = 0;
    std::string host;
    CommandLine line("tool", "", "");
    line.number({"-c,--count", "N", ""}, count, {1, 9});
    bool json = false;
    line.flag("--json", "", json);
    line.text({"host", "HOST", ""}, host);
    line.unsupported("--reset", "it cannot be done");
    return failure_of([&] { line.parse(words); });
  };
  EXPECT_EQ(complaint({"-c", "10", "h"}),
            "-c/--count '10' is not valid: expected a whole number from 1 to 9");
  EXPECT_CONTAINS(complaint({"-c", "-1", "h"}), "-c/--count '-1' is not valid");
  EXPECT_EQ(complaint({"--cuont", "3", "h"}), "unknown option '--cuont'");
  EXPECT_EQ(complaint({"-x"}), "unknown option '-x'");
  EXPECT_EQ(complaint({"h", "g"}), "unexpected argument 'g'");
  EXPECT_EQ(complaint({"h", "--reset"}), "--reset is not supported: it cannot be done");
  EXPECT_EQ(complaint({"--count=3", "--json=1", "h"}), "--json takes no value");
  EXPECT_CONTAINS(complaint({}), "host is required");
  EXPECT_CONTAINS(complaint({"h", "-c"}), "--count");
}

TEST(Endpoint, PrintsBothFamiliesAndUnmaps) {
  EXPECT_EQ(Endpoint::resolve("192.0.2.1").with_port(4000).to_string(), "192.0.2.1:4000");
  EXPECT_EQ(Endpoint::resolve("2001:db8::1").with_port(7).to_string(), "[2001:db8::1]:7");
  EXPECT_EQ(Endpoint::resolve("::ffff:192.0.2.1").family(), AF_INET);
  EXPECT_EQ(Endpoint::resolve("fe80::1%1").with_port(7).scope(), 1U);
}

TEST(Histogram, PercentilesAreWithinTwoPercent) {
  Histogram odd;
  Histogram even;
  for (int time = 1; time <= 10'000; ++time) (time % 2 != 0 ? odd : even).add(time * 1us);
  odd += even;
  EXPECT_EQ(odd.count(), 10'000U);
  EXPECT_EQ(odd.least(), 1us);
  EXPECT_EQ(odd.most(), 10ms);
  EXPECT_EQ(odd.mean(), 5'000'500ns);
  for (const double percent : {1.0, 50.0, 90.0, 99.0, 99.9}) {
    EXPECT_NEAR(in_microseconds(odd.percentile(percent)), 100 * percent, 2 * percent);
  }
  EXPECT_EQ(odd.count_below(1024us), 1023U);
}

TEST(Histogram, TakesExtremes) {
  Histogram times;
  EXPECT_EQ(times.percentile(50), 0s);
  EXPECT_EQ(times.least(), 0s);
  times.add(0s);
  times.add(1000h);
  EXPECT_LT(times.percentile(50), 10ns);
  EXPECT_EQ(times.most(), 1000h);
}

TEST(SplitRecords, StepsByTheSizeThatWasReturned) {
  struct Two {
    char first;
    char second;
  };
  std::vector<std::byte> bytes;
  for (const char letter : std::string("abcdef")) bytes.push_back(static_cast<std::byte>(letter));
  const auto longer = split_records<Two>({bytes, 3});
  ASSERT_EQ(longer.size(), 2U);
  EXPECT_EQ(longer[1].first, 'd');
  EXPECT_EQ(longer[1].second, 'e');
  const auto shorter = split_records<Two>({bytes, 1});
  ASSERT_EQ(shorter.size(), 6U);
  EXPECT_EQ(shorter[5].first, 'f');
  EXPECT_EQ(shorter[0].second, 0);
  EXPECT_TRUE(split_records<Two>({bytes, 0}).empty());
}

TEST(Printable, NeedsNoTerminatorAndDisarmsEscapes) {
  const char field[] = {'a', '\033', '\n', 'b'};
  EXPECT_EQ(printable(field), "a??b");
}

}  // namespace
}  // namespace librds::tools
