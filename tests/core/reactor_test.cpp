#include "rds/io/reactor.hpp"

#include <gtest/gtest.h>
#include <sys/eventfd.h>

namespace librds {
namespace {

using namespace std::chrono_literals;

class ReactorTest : public testing::Test, PollSource {
 protected:
  void SetUp() override {
    ASSERT_TRUE(reactor_.open().ok());
    ASSERT_TRUE(watch_.start(bell_.get(), EPOLLIN).ok());
    reactor_.add(*this);
  }
  void ring() { ::eventfd_write(bell_.get(), 1); }
  void silence() {
    eventfd_t rings = 0;
    ::eventfd_read(bell_.get(), &rings);
  }
  bool poll() override { return std::exchange(has_work_in_memory_, false); }
  bool prepare_to_sleep() override { return true; }

  Reactor reactor_;
  UniqueFd bell_{::eventfd(0, EFD_NONBLOCK)};
  int events_ = 0;
  bool has_work_in_memory_ = false;
  Watch watch_{reactor_, [this](std::uint32_t) {
                 ++events_;
                 silence();
               }};
};

TEST_F(ReactorTest, OneRoundUsesWhatASleepHasFetchedWithoutAskingAgain) {
  ring();
  Reactor::Sleep sleep(reactor_);
  sleep.run(10s);
  silence();
  reactor_.adopt(sleep);
  EXPECT_TRUE(reactor_.poll());
  EXPECT_FALSE(reactor_.poll());
  EXPECT_EQ(events_, 1);
}

TEST_F(ReactorTest, ASleepIsOutdatedByAnotherRound) {
  ring();
  Reactor::Sleep sleep(reactor_);
  sleep.run(10s);
  EXPECT_TRUE(reactor_.poll());
  reactor_.adopt(sleep);
  EXPECT_FALSE(reactor_.poll());
  EXPECT_EQ(events_, 1);
}

TEST_F(ReactorTest, ASleepReportsNothingToAWatchThatHasStopped) {
  for (const bool stops_first : {true, false}) {
    ASSERT_TRUE(watch_.start(bell_.get(), EPOLLIN).ok());
    ring();
    Reactor::Sleep sleep(reactor_);
    sleep.run(10s);
    if (stops_first) watch_.stop();
    reactor_.adopt(sleep);
    watch_.stop();
    reactor_.poll();
    EXPECT_EQ(events_, 0);
  }
}

TEST_F(ReactorTest, WorkCountsAsInMemoryUntilADescriptorHasAnEvent) {
  has_work_in_memory_ = true;
  EXPECT_TRUE(reactor_.poll());
  EXPECT_TRUE(reactor_.finds_work_in_memory());
  ring();
  EXPECT_FALSE(reactor_.poll_sources());
  EXPECT_TRUE(reactor_.poll());
  EXPECT_FALSE(reactor_.finds_work_in_memory());
}

}  // namespace
}  // namespace librds
