#include "transport/tcp/uring.hpp"

#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

namespace librds::tcp {
namespace {

// A socket that does not listen gives the EINVAL that Linux 5.12 to 5.16 give for every accept.
TEST(BatchRing, LeavesAcceptsToPlainCallsOnceOneIsRefused) {
  const std::unique_ptr<BatchRing> ring = make_batch_ring();
  if (!ring->status().ok()) GTEST_SKIP() << ring->status().text();
  std::array<int, 2> ends{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  char byte = 'x';
  iovec piece{&byte, 1};

  // The second accept would give EBADF if it reached the kernel.
  for (const int listener : {ends[0], -1}) {
    std::array<Operation, 2> batch{
        {{Operation::Kind::kAccept, listener}, {Operation::Kind::kSend, ends[1], {&piece, 1}}}};
    ring->run(batch);
    EXPECT_EQ(batch[0].result, kNotRun);
    EXPECT_EQ(batch[1].result, 1);
  }
  EXPECT_TRUE(ring->status().ok());
  for (const int end : ends) ::close(end);
}

}  // namespace
}  // namespace librds::tcp
