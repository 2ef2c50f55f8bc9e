// Sockets take turns on a link that has fallen behind. The link is given room a few frames at a
// time, and the source ports of the frames show the order.
#include "tests/core/fixture.hpp"
#include "transport/tcp/allowance.hpp"

namespace librds::test {
namespace {

class Turns : public CoreTest {
 protected:
  using Ports = std::vector<int>;
  static constexpr PortOptions kRoomy{.send_limit = 64 << 20, .linger_ms = 1000};
  static constexpr std::size_t kLarge = 64 << 10;

  void SetUp() override {
    bulk_ = &start_with_librds(kRoomy);
    other_ = &bind(4001, kRoomy);
    link().room = 0;
  }

  void queue(Socket& socket, int count, std::size_t size, std::uint16_t port = kPeerPort) {
    for (int i = 0; i < count; ++i) ASSERT_EQ(send(socket, size, port), 0);
  }

  wire::Header let_one_out() {
    link().room = 1;
    connection().request_transmit();
    flush();
    return link().last_frame.header;
  }

  Ports let_out(int count) {
    Ports ports;
    for (int i = 0; i < count; ++i) ports.push_back(let_one_out().source_port);
    return ports;
  }

  Socket* bulk_ = nullptr;
  Socket* other_ = nullptr;
};

TEST_F(Turns, ARequestOvertakesAnotherSocketsBacklog) {
  queue(*bulk_, 10, kLarge);
  EXPECT_EQ(let_out(1), Ports{4000});
  queue(*other_, 2, 64);
  EXPECT_EQ(let_out(4), (Ports{4001, 4001, 4000, 4000}));
}

TEST_F(Turns, APongOvertakesABacklog) {
  queue(*bulk_, 10, kLarge);
  let_out(1);
  receive({.sequence = 1, .source_port = kPeerPort});
  EXPECT_EQ(let_out(2), (Ports{0, 4000}));
}

TEST_F(Turns, SocketsShareTheBytesAndNotTheMessages) {
  queue(*bulk_, 20, kLarge);
  queue(*other_, 1000, 1024 - wire::kHeaderSize);
  EXPECT_EQ(std::ranges::count(let_out(10 * (1 + 64)), 4000), 10);
}

TEST_F(Turns, MessagesThatAreSentAgainGoFirst) {
  queue(*bulk_, 4, kLarge);
  let_out(2);
  break_link();
  queue(*other_, 1, 64);
  link().room = 1;
  open_to_librds();
  EXPECT_EQ(let_out(5), (Ports{4000, 4000, 4001, 4000, 4000}));
}

TEST_F(Turns, ACancelLeavesEachSocketsOrder) {
  queue(*bulk_, 1, 1);
  queue(*other_, 1, 2, kPeerPort + 1);
  queue(*bulk_, 1, 3, kPeerPort + 1);
  ASSERT_TRUE(bulk_->cancel({kPeer, kPeerPort + 1}).ok());
  ASSERT_TRUE(other_->cancel({kPeer, kPeerPort + 1}).ok());
  queue(*other_, 1, 4);
  queue(*bulk_, 1, 5);
  for (const unsigned length : {1, 5, 4}) EXPECT_EQ(let_one_out().length, length);
  EXPECT_TRUE(connection().unsent().empty());
}

TEST_F(Turns, APortsEventsAndItsNextSocketFollowItsLastMessages) {
  receive(wire::encode_control(
      wire::WatchRequest{{kPeerPort, kLocalPort}}.encode(wire::Control::Type::kWatchBoundPort)));
  queue(*bulk_, 3, kLarge);
  close(*bulk_);
  queue(bind(kLocalPort, kRoomy), 1, 7);
  const std::size_t event = wire::PortEvent::kSize;
  for (const std::size_t length : {kLarge, kLarge, kLarge, event, event, std::size_t{7}}) {
    EXPECT_EQ(let_one_out().length, length);
  }
}

TEST(Allowance, FollowsTheRateOfTcp) {
  tcp::Allowance allowance;
  EXPECT_FALSE(allowance.review(0, 0, true)) << "an unknown rate sets no limit";
  EXPECT_FALSE(allowance.review(0, UINT64_MAX, true));
  EXPECT_TRUE(allowance.review(0, 12'500'000, false));
  EXPECT_EQ(allowance.bytes(), 250'000U);
  EXPECT_FALSE(allowance.is_due(249'999));
  EXPECT_TRUE(allowance.is_due(250'000));
  EXPECT_TRUE(allowance.review(0, 12'500'000, true));
  EXPECT_EQ(allowance.bytes(), 25'000U);
  EXPECT_FALSE(allowance.review(0, 13'000'000, true)) << "a small change is not worth a call";
  EXPECT_TRUE(allowance.review(0, 1000, true));
  EXPECT_EQ(allowance.bytes(), 16U << 10);
}

}  // namespace
}  // namespace librds::test
