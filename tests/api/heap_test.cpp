#include "tests/api/heap.hpp"

#include "tests/api/loop.hpp"

namespace api_test {
namespace {

using Heap = Loop;

TEST_F(Heap, ASteadyFlowOfMessagesNeverTouchesIt) {
  const std::uint64_t at_start = heap_allocations();
  const int sender = open(kA);
  const int receiver = open(kB);
  std::string text(60'000, 'x');
  const auto round = [&] {
    for (const std::size_t size : {0, 100, 5000, 60'000}) {
      ASSERT_EQ(send_to(sender, kB, std::string_view(text).substr(0, size)), 0);
    }
    pollfd entry{receiver, POLLIN, 0};
    ASSERT_EQ(rds_poll(&entry, 1, kPatienceMs), 1);
    ASSERT_EQ(discard_all(receiver), 4);
  };
  round();
  const std::uint64_t warmed_up = heap_allocations();
  ASSERT_GT(warmed_up, at_start + 10) << "the library's allocations are not seen";
  for (int i = 0; i < 1000; ++i) round();
  EXPECT_EQ(heap_allocations(), warmed_up);
}

// Runs out of memory at each allocation of a short session in turn.
TEST_F(Heap, RunningOutAnywhereIsAnErrorThatCanBeRetried) {
  set("RDS_LOG", "off");
  const rds::Address unbound("10.0.0.3", 5000);
  int failure_point = 0;
  do {
    SCOPED_TRACE(failure_point);
    rds_test_reset();
    const auto retried = [](auto call) {
      const int error = call();
      if (error == 0) return;
      fail_allocations_after(-1);
      EXPECT_EQ(error, ENOMEM) << rds_last_error();
      EXPECT_EQ(call(), 0) << rds_last_error();
    };
    std::array fds{-1, -1};
    fail_allocations_after(failure_point++);
    for (const int side : {0, 1}) {
      retried([&] { return error_of(fds[side] = rds_socket(AF_RDS, SOCK_SEQPACKET, 0)); });
      retried([&] { return bind_to(fds[side], side == 0 ? kA : kB); });
    }
    retried([&] { return set_option(fds[1], SOL_SOCKET, SO_RCVBUF, 1); });
    static const std::string kCongesting(2000, 'x');
    retried([&] { return send_to(fds[0], kB, "first"); });
    retried([&] { return send_to(fds[0], unbound, "waits"); });
    retried([&] { return send_to(fds[0], kB, kCongesting); });
    fail_allocations_after(-1);

    set_option(fds[1], SOL_SOCKET, SO_RCVTIMEO, timeval{20, 0});
    ASSERT_EQ(receive(fds[1]), "first");
    ASSERT_TRUE(receive(fds[1]) == kCongesting);
    ASSERT_EQ(send_to(fds[0], kB, "last"), 0);
    ASSERT_EQ(receive(fds[1]), "last");
    ASSERT_EQ(receive(open(unbound)), "waits");
  } while (has_allocation_failed());
  EXPECT_GT(failure_point, 20);
}

}  // namespace
}  // namespace api_test
