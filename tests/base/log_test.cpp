#include "rds/base/log.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <vector>

namespace librds {
namespace {

class LogTest : public testing::Test {
 protected:
  Log make_log(LogLevel level) {
    return {level, [this](LogLevel, std::string_view line) { lines.emplace_back(line); }, now};
  }

  Time now{std::chrono::hours(1)};
  std::vector<std::string> lines;
};

TEST_F(LogTest, ShowsItsLevelAndAbove) {
  Log log = make_log(LogLevel::kWarning);
  log.error("error ", 1);
  log.warning("warning ", std::uint8_t{2});
  log.info("info");
  log.debug("debug");
  make_log(LogLevel::kOff).error("off");
  EXPECT_EQ(lines, (std::vector<std::string>{"error 1", "warning 2"}));
}

TEST_F(LogTest, SaysOnceThatItSuppressesAFloodAndResumesLater) {
  Log log = make_log(LogLevel::kWarning);
  for (int i = 0; i < 1000; ++i) log.warning(i);
  ASSERT_EQ(lines.size(), 11U);
  EXPECT_EQ(lines[9], "9");
  EXPECT_NE(lines[10].find("suppressed"), std::string::npos);

  now += std::chrono::milliseconds(4999);
  log.warning("early");
  now += std::chrono::milliseconds(1);
  log.warning("again");
  EXPECT_EQ(lines.size(), 12U);
  EXPECT_EQ(lines.back(), "again");
}

TEST_F(LogTest, SuppressesNothingAtInfo) {
  Log log = make_log(LogLevel::kInfo);
  for (int i = 0; i < 100; ++i) log.warning(i);
  EXPECT_EQ(lines.size(), 100U);
}

TEST(StderrLog, NamesTheLibraryAndTheLevel) {
  testing::internal::CaptureStderr();
  log_to_stderr(LogLevel::kWarning, "text");
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "librds: warning: text\n");
}

// Writes a megabyte to a pipe that nobody reads.
void log_into_pipe(bool reader_has_gone) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0 || dup2(ends[1], STDERR_FILENO) < 0) _exit(1);
  if (reader_has_gone) close(ends[0]);
  alarm(60);
  for (int i = 0; i < 1000; ++i) log_to_stderr(LogLevel::kError, std::string(1000, 'x'));
  _exit(0);
}

TEST(StderrLog, NeitherBlocksNorRaisesSigpipe) {
  EXPECT_EXIT(log_into_pipe(false), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(log_into_pipe(true), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace librds
