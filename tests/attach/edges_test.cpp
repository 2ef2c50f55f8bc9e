// EPOLLET gives an edge for what happens between a refusal and the end of the call.
#include <sys/epoll.h>

#include "rds/api/calls.hpp"
#include "tests/attach/processes.hpp"

namespace librds::testing {
namespace {

// The parameter says whether another process hosts the address.
class Edges : public Processes, public ::testing::WithParamInterface<bool> {
 protected:
  Edges() {
    if (GetParam()) host_.emplace(a_);
  }

  const Endpoint local_{a_, 4001};
  std::optional<HostProcess> host_;
};

TEST_P(Edges, AMessageThatComesJustAfterEagainGivesANewEdge) {
  const TestSocket socket(local_);
  const UniqueFd set(::epoll_create1(EPOLL_CLOEXEC));
  epoll_event event{EPOLLIN | EPOLLET, {}};
  ASSERT_EQ(::epoll_ctl(set.get(), EPOLL_CTL_ADD, socket.fd(), &event), 0);
  ASSERT_EQ(socket.send(local_, ""), 0);
  ASSERT_EQ(::epoll_wait(set.get(), &event, 1, kPatienceMs), 1);
  {
    // One call, so that the descriptor is not brought up to date in between.
    Call call(socket.fd());
    msghdr nothing{};
    ASSERT_TRUE(receive_message(call, nothing, MSG_DONTWAIT).ok());
    ASSERT_EQ(receive_message(call, nothing, MSG_DONTWAIT).status().code(), EAGAIN);
    SocketAddress own = local_.to_sockaddr();
    ASSERT_TRUE(send_message(call, {&own.any, own.length}, 0).ok());
    ASSERT_TRUE(eventually([&] {
      call.lane().step();
      return call.socket().port()->readiness().readable;
    }));
  }
  EXPECT_EQ(::epoll_wait(set.get(), &event, 1, kPatienceMs), 1);
}

TEST_P(Edges, RoomThatComesJustAfterEagainGivesANewEdge) {
  const TestSocket socket(local_);
  const Endpoint nobody{b_, 4000};
  const UniqueFd set(::epoll_create1(EPOLL_CLOEXEC));
  epoll_event event{EPOLLOUT | EPOLLET, {}};
  ASSERT_EQ(::epoll_ctl(set.get(), EPOLL_CTL_ADD, socket.fd(), &event), 0);
  ASSERT_EQ(::epoll_wait(set.get(), &event, 1, kPatienceMs), 1);
  {
    Call call(socket.fd());
    std::string text(50'000, 'x');
    iovec piece{text.data(), text.size()};
    SocketAddress to = nobody.to_sockaddr();
    const msghdr message{&to.any, to.length, &piece, 1};
    for (int i = 0; i < 3; ++i) ASSERT_TRUE(send_message(call, message, MSG_DONTWAIT).ok());
    ASSERT_EQ(send_message(call, message, MSG_DONTWAIT).status().code(), EAGAIN);
    ASSERT_TRUE(call.socket().port()->cancel(nobody).ok());
    ASSERT_TRUE(eventually([&] {
      call.lane().step();
      return call.socket().port()->readiness().writable;
    }));
  }
  EXPECT_EQ(::epoll_wait(set.get(), &event, 1, kPatienceMs), 1);
}

INSTANTIATE_TEST_SUITE_P(Hosted, Edges, ::testing::Values(false));
INSTANTIATE_TEST_SUITE_P(Attached, Edges, ::testing::Values(true));

}  // namespace
}  // namespace librds::testing
