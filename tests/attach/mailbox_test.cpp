// What a host makes of the messages in a mailbox.
#include "tests/attach/processes.hpp"

namespace librds::testing {
namespace {

class Mailboxes : public Processes {};

TEST_F(Mailboxes, ADestinationWithoutAConnectionHoldsUpNoOther) {
  // One connection leads to the address itself, and the other is kept busy by an absent peer.
  HostProcess host(a_, [] { set_setting("RDS_MAX_PEERS", "2"); });
  const TestSocket socket({a_, 4000});
  const TestSocket neighbour({a_, 4001});
  const TestSocket remote({b_, 4000});
  const Endpoint absent{address(3), 4000};
  const auto cancel = [&](const Endpoint& to) {
    const SocketAddress name = to.to_sockaddr();
    return rds_setsockopt(socket.fd(), SOL_RDS, RDS_CANCEL_SENT_TO, &name, sizeof(sockaddr_in));
  };
  ASSERT_TRUE(reaches(socket, neighbour));
  ASSERT_EQ(socket.send(absent, "waits"), 0);

  // A stopped host cannot refuse them.
  host.stop();
  ASSERT_EQ(socket.send({b_, 4000}, "first"), 0);
  ASSERT_EQ(socket.send({b_, 4001}, "cancelled"), 0);
  ASSERT_EQ(socket.send({a_, 4001}, "overtakes"), 0);
  ASSERT_EQ(socket.send({b_, 4000}, "second"), 0);
  host.resume();
  EXPECT_EQ(neighbour.receive(), "overtakes");
  EXPECT_TRUE(eventually([] { return counter("limit_peers") > 0; }));
  EXPECT_EQ(remote.receive(MSG_DONTWAIT), failed(EAGAIN));

  const TestSocket other({b_, 4001});
  ASSERT_EQ(cancel({b_, 4001}), 0);
  ASSERT_EQ(cancel(absent), 0);
  EXPECT_EQ(remote.receive(), "first");
  EXPECT_EQ(remote.receive(), "second");
  EXPECT_TRUE(reaches(socket, other));
}

}  // namespace
}  // namespace librds::testing
