// What the tools' unit tests share.
#pragma once

#include <gtest/gtest.h>
#include <rds/testing.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "apps/common/failure.hpp"

namespace librds::tools {

using Words = std::vector<const char*>;

// The words of the Failure that `action` throws.
std::string failure_of(auto action) {
  try {
    action();
  } catch (const Failure& failure) {
    return failure.what();
  }
  return "(it did not fail)";
}

#define EXPECT_CONTAINS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

class OnLoop : public testing::Test {
 protected:
  void SetUp() override {
    setenv("RDS_TRANSPORT", "loop", 1);
    ASSERT_EQ(rds_test_reset(), 0);
  }
};

}  // namespace librds::tools
