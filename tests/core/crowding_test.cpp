#include "rds/lane/crowding.hpp"

#include <gtest/gtest.h>

namespace librds {
namespace {

using namespace std::chrono_literals;

TEST(Crowding, BeginsWithContentionAndEndsSoonAfterTheLast) {
  Crowding crowding;
  const Time start{};
  crowding.review(start, false);
  EXPECT_FALSE(crowding.is_crowded());
  crowding.review(start + 1s, true);
  crowding.review(start + 1s + 15ms, true);
  crowding.review(start + 1s + 30ms, false);
  EXPECT_TRUE(crowding.is_crowded());
  crowding.review(start + 1s + 35ms, false);
  EXPECT_FALSE(crowding.is_crowded());
}

}  // namespace
}  // namespace librds
