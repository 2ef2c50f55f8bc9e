// The repair of a descriptor's flags, after a process has died while it changed them.
#include "rds/mailbox/descriptor.hpp"

#include <gtest/gtest.h>
#include <poll.h>

namespace librds::testing {
namespace {

struct FixedPort {
  Readiness readiness() const { return state; }
  Readiness state;
};

bool polls_writable(int fd) {
  pollfd entry{fd, POLLOUT, 0};
  return ::poll(&entry, 1, 0) == 1;
}

TEST(DescriptorRepair, ASocketThatFilledUpAgainAsItsHostDiedBecomesWritable) {
  Result<Descriptor::Pair> pair = Descriptor::open(0);
  ASSERT_TRUE(pair.ok());
  Descriptor& descriptor = pair->descriptor;
  const int fd = pair->their_end.get();
  descriptor.update(fd, FixedPort{{.writable = false}});
  // The host had cleared the flag, and died before it took the filler.
  descriptor.state()->shows_full = 0;
  descriptor.update(fd, FixedPort{{.writable = false}});

  descriptor.reread_state();
  EXPECT_FALSE(polls_writable(fd));
  descriptor.raise({.writable = true});
  EXPECT_TRUE(polls_writable(fd));
}

}  // namespace
}  // namespace librds::testing
