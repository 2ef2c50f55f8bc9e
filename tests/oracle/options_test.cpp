// The options of Oracle's kernels, on a socket whose address is hosted here and on an attached one.
#include <array>
#include <cstring>
#include <optional>
#include <tuple>

#include "tests/attach/processes.hpp"

namespace librds::testing {
namespace {

template <typename Value>
int set_at_rds(const TestSocket& socket, int name, const Value& value) {
  return rds_setsockopt(socket.fd(), SOL_RDS, name, &value, sizeof value) == 0 ? 0 : errno;
}

int get_at_rds(const TestSocket& socket, int name) {
  int value = -2;
  socklen_t length = sizeof value;
  EXPECT_EQ(rds_getsockopt(socket.fd(), SOL_RDS, name, &value, &length), 0);
  return value;
}

int send_async(const TestSocket& socket, const Endpoint& to, std::string text,
               const rds_asend_args& arguments) {
  SocketAddress name = to.to_sockaddr();
  iovec piece{text.data(), text.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof arguments)> control{};
  const cmsghdr header{CMSG_LEN(sizeof arguments), SOL_RDS, RDS_CMSG_ASYNC_SEND};
  std::memcpy(control.data(), &header, sizeof header);
  std::memcpy(&control[CMSG_LEN(0)], &arguments, sizeof arguments);
  const msghdr message{&name.any, name.length, &piece, 1, control.data(), control.size()};
  return rds_sendmsg(socket.fd(), &message, 0) >= 0 ? 0 : errno;
}

// Makes one receive, and returns its control message if that has this type.
template <typename Value>
std::optional<Value> receive_control(const TestSocket& socket, int type, int flags = 0) {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Value))> control{};
  msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
  if (rds_recvmsg(socket.fd(), &message, flags) < 0 || message.msg_controllen == 0 ||
      reinterpret_cast<cmsghdr*>(control.data())->cmsg_type != type) {
    return std::nullopt;
  }
  Value value;
  std::memcpy(&value, &control[CMSG_LEN(0)], sizeof value);
  return value;
}

std::string next_notice(const TestSocket& socket) {
  const auto notice = receive_control<rds_rdma_notify>(socket, RDS_CMSG_RDMA_STATUS);
  return notice ? std::to_string(notice->user_token) + ":" + std::to_string(notice->status) : "";
}

std::uint64_t reconnects(const Address& local, const Address& remote) {
  for (const rds_info_link& link : tcp_links()) {
    if (Address::from(link.local) == local && Address::from(link.remote) == remote) {
      return link.reconnects;
    }
  }
  return 0;
}

// The parameter says whether another process hosts `a_`.
class OraclesOptions : public Processes, public ::testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    if (GetParam()) host_.emplace(a_);
  }

  std::optional<HostProcess> host_;
  const Endpoint near_{a_, 4000};
  const Endpoint far_{b_, 5000};
};

INSTANTIATE_TEST_SUITE_P(, OraclesOptions, ::testing::Bool(),
                         [](const auto& each) { return each.param ? "Attached" : "Hosted"; });

TEST_P(OraclesOptions, BothNumbersChooseTheTransport) {
  const TestSocket near;
  EXPECT_EQ(set_at_rds(near, RDS_CONN_RESET, rds_reset{}), ENOTCONN);
  EXPECT_EQ(set_at_rds(near, 9, RDS_TRANS_TCP), 0);
  EXPECT_EQ(set_at_rds(near, 8, RDS_TRANS_TCP), EOPNOTSUPP);
  EXPECT_EQ(near.bind(near_), 0);
  EXPECT_EQ(get_at_rds(near, 8), RDS_TRANS_TCP);
  EXPECT_EQ(get_at_rds(near, 9), RDS_TRANS_TCP);
}

TEST_P(OraclesOptions, AResetBreaksOnlyWhatItNamesAndLosesNothing) {
  const Address other = address(3);
  const TestSocket near(near_);
  const TestSocket far(far_);
  const TestSocket bystander({other, 5000});
  ASSERT_TRUE(reaches(near, far) && reaches(near, bystander));

  EXPECT_EQ(set_at_rds(near, RDS_CONN_RESET, rds_reset{0, b_.ipv4(), a_.ipv4()}), EADDRNOTAVAIL);
  EXPECT_EQ(set_at_rds(near, RDS6_CONN_RESET, rds_reset{}), EINVAL);
  EXPECT_EQ(near.send(far_, "before"), 0);
  EXPECT_EQ(set_at_rds(near, RDS_CONN_RESET, rds_reset{0, a_.ipv4(), b_.ipv4()}), 0);
  EXPECT_EQ(near.send(far_, "after"), 0);
  EXPECT_EQ(far.receive(), "before");
  EXPECT_EQ(far.receive(), "after");
  EXPECT_TRUE(eventually([&] { return reconnects(a_, b_) > 0; }));
  const std::uint64_t before = reconnects(a_, b_);
  EXPECT_EQ(reconnects(a_, other), 0U);

  EXPECT_EQ(set_at_rds(near, RDS6_CONN_RESET, rds6_reset{0, a_.ipv6(), in6addr_any}), 0);
  EXPECT_TRUE(eventually([&] { return reconnects(a_, b_) > before && reconnects(a_, other) > 0; }));
}

TEST_P(OraclesOptions, EachDatagramSaysHowManyBytesAreLeft) {
  const TestSocket near(near_);
  const TestSocket far(far_);
  const auto left = [&](int flags = 0) { return receive_control<int>(near, RDS_CMSG_INQ, flags); };
  const auto send_until_unread = [&](std::initializer_list<std::size_t> sizes, int unread) {
    for (const std::size_t size : sizes) ASSERT_EQ(far.send(near_, std::string(size, 'x')), 0);
    ASSERT_TRUE(eventually([&] { return left(MSG_PEEK) == unread; }));
  };
  EXPECT_EQ(get_at_rds(near, SO_RDS_INQ), 0);
  ASSERT_EQ(set_at_rds(near, SO_RDS_INQ, 7), 0);
  EXPECT_EQ(get_at_rds(near, SO_RDS_INQ), 1);
  send_until_unread({1, 0, 20, 300}, 321);
  EXPECT_EQ(left(), 320);
  EXPECT_EQ(left(), 320);
  send_until_unread({4000, 5, 60}, 4385);

  // Two that are read without the option, as another process might.
  ASSERT_EQ(set_at_rds(near, SO_RDS_INQ, 0), 0);
  for (int each = 0; each < 2; ++each) EXPECT_EQ(left(), std::nullopt);
  ASSERT_EQ(set_at_rds(near, SO_RDS_INQ, 1), 0);
  for (const int unread : {65, 60, 0}) EXPECT_EQ(left(), unread);
  send_until_unread({9}, 9);
}

TEST_P(OraclesOptions, AnAsyncSendIsReportedWhenItIsAcknowledgedOrCancelled) {
  set_setting("RDS_STARTUP_HOLD_MS", "60000");
  const TestSocket near(near_);
  const Endpoint absent{address(3), 5000};
  EXPECT_EQ(near.send(far_, "1"), 0);
  EXPECT_EQ(send_async(near, far_, "2", {UINT64_MAX, RDS_SEND_NOTIFY_ME}), 0);
  EXPECT_EQ(send_async(near, far_, "3", {3, 0}), 0);
  EXPECT_EQ(send_async(near, absent, "", {4, RDS_SEND_NOTIFY_ME}), 0);
  const SocketAddress name = absent.to_sockaddr();
  EXPECT_EQ(set_at_rds(near, RDS_CANCEL_SENT_TO, name.ipv4), 0);
  EXPECT_EQ(next_notice(near), "4:2");
  EXPECT_EQ(near.receive(MSG_DONTWAIT), failed(EAGAIN));

  const TestSocket far(far_);
  for (const char* text : {"1", "2", "3"}) EXPECT_EQ(far.receive(), text);
  EXPECT_EQ(next_notice(near), "18446744073709551615:0");
  EXPECT_EQ(near.receive(MSG_DONTWAIT), failed(EAGAIN));
}

TEST_P(OraclesOptions, AnAsyncSendOutlivesItsLink) {
  Process peer([&](const Line& line) {
    const TestSocket far(far_);
    line.tell();
    EXPECT_EQ(far.receive(), "hello");
    line.tell();
    EXPECT_EQ(far.receive(), "once");
    EXPECT_EQ(far.receive(), "last");
  });
  peer.hear();
  const TestSocket near(near_);
  ASSERT_EQ(near.send(far_, "hello"), 0);
  peer.hear();
  peer.stop();
  EXPECT_EQ(send_async(near, far_, "once", {1, RDS_SEND_NOTIFY_ME}), 0);
  EXPECT_EQ(set_at_rds(near, RDS_CONN_RESET, rds_reset{0, a_.ipv4()}), 0);
  peer.resume();
  EXPECT_EQ(next_notice(near), "1:0");
  EXPECT_EQ(near.send(far_, "last"), 0);
  EXPECT_TRUE(peer.succeeds());
}

TEST_P(OraclesOptions, ASettingAllowsOnePageMore) {
  constexpr int kLargest = (1 << 20) + 4096;
  set_setting("RDS_MAX_SEND_BYTES", std::to_string(kLargest));
  const TestSocket near(near_);
  const TestSocket far(far_);
  ::unsetenv("RDS_MAX_SEND_BYTES");
  std::string text(kLargest, 'x');
  text.back() = 'y';
  for (const auto& [from, to, name] :
       {std::tuple(&near, &far, far_), std::tuple(&far, &near, near_)}) {
    ASSERT_EQ(from->set(SO_SNDBUF, 2 * kLargest), 0);
    EXPECT_EQ(from->send(name, text + "z"), EMSGSIZE);
    ASSERT_EQ(from->send(name, text, MSG_NOSIGNAL), 0);
    std::string received(kLargest, '\0');
    EXPECT_EQ(rds_recv(to->fd(), received.data(), received.size(), MSG_TRUNC), kLargest);
    EXPECT_TRUE(received == text);
  }
}

}  // namespace
}  // namespace librds::testing
