// The limits on what a program can make a node hold, whether it hosts the node or is attached.
#include <list>

#include "tests/limits/fixture.hpp"

namespace librds::tcp {
namespace {

bool error_names(const char* setting) { return std::strstr(rds_last_error(), setting) != nullptr; }

// Returns 0 or an errno, and leaves the socket open.
int bind_another(const rds::Address& local) {
  const rds_peer_address name = local.native();
  const int fd = rds_socket(AF_RDS, SOCK_SEQPACKET, 0);
  return rds_bind(fd, &name.any, local.native_size()) == 0 ? 0 : errno;
}

TEST_P(Limits, MessagesOfASocket) {
  constexpr int kLimit = 1000;
  set("RDS_MAX_SOCKET_MESSAGES", std::to_string(kLimit));
  set("RDS_STARTUP_HOLD_MS", "60000");
  run_node(16, [&] {
    const RdsSocket socket(host(kNode));
    int accepted = 0;
    for (int i = 0; i < kOverload * kLimit; ++i) {
      const int error = socket.try_send(larger(0), "");
      ASSERT_TRUE(error == 0 || error == EAGAIN);
      accepted += error == 0 ? 1 : 0;
    }
    EXPECT_EQ(accepted, kLimit);
    expect_good_peer_is_served();
    RdsSocket late(larger(0));
    for (int i = 0; i < accepted; ++i) ASSERT_EQ(late.receive(), "");
    socket.send(larger(0), "the end");
    EXPECT_EQ(late.receive(), "the end");
  });
}

TEST_P(Limits, BufferSizes) {
  constexpr int kLimit = 400 << 10;
  set("RDS_MAX_BUFFER", std::to_string(kLimit));
  run_node(8, [&] {
    const RdsSocket socket(host(kNode));  // It asks for over ten times as much.
    const std::string text(1024, 'x');
    int accepted = 0;
    while (accepted < kOverload * kLimit && socket.try_send(larger(0), text) == 0) accepted += 1024;
    EXPECT_EQ(accepted, kLimit);
  });
}

TEST_P(Limits, Regions) {
  constexpr int kLimit = 100;
  set("RDS_MAX_REGIONS", std::to_string(kLimit));
  set("RDS_TRANSPORT", "loop");
  run_alone([&] {
    rds::Socket greedy(host(kNode), rds::Transport::kRdma);
    rds::Socket other(host(kGoodPeer), rds::Transport::kRdma);
    std::array<std::byte, 64> memory{};
    std::list<rds::Region> regions;
    for (int i = 0; i < kOverload * kLimit; ++i) {
      try {
        regions.push_back(greedy.register_memory(memory));
      } catch (const std::system_error& error) {
        EXPECT_EQ(error.code().value(), ENOMEM);
        EXPECT_TRUE(error_names("RDS_MAX_REGIONS"));
      }
    }
    EXPECT_EQ(regions.size(), kLimit);
    EXPECT_EQ(rds::counters().at("limit_regions"), (kOverload - 1) * kLimit);
    EXPECT_NO_THROW(regions.push_back(other.register_memory(memory)));
    regions.pop_front();
    EXPECT_NO_THROW(regions.push_back(greedy.register_memory(memory)));
  });
}

TEST_P(Limits, SocketsOfAnAttachedProcess) {
  constexpr int kLimit = 4;
  set("RDS_MAX_CLIENT_SOCKETS", std::to_string(kLimit));
  SharedCount step;
  const Child greedy([&] {
    ASSERT_TRUE(step.reaches(1));
    for (int i = 0; i < kOverload * kLimit; ++i) {
      EXPECT_EQ(bind_another(host(kNode, 0)), i < kLimit ? 0 : EMFILE);
    }
    EXPECT_TRUE(error_names("RDS_MAX_CLIENT_SOCKETS"));
    if (!HasFailure()) step.add();
    ::pause();
  });
  const Child modest([&] {
    ASSERT_TRUE(step.reaches(2));
    RdsSocket(host(kNode, 0)).send(host(kNode), "another client");
  });
  run_node(8, [&] {
    RdsSocket socket(host(kNode));
    step.add();
    EXPECT_EQ(socket.receive(), "another client");
    EXPECT_GE(counter("limit_client"), (kOverload - 1) * kLimit);
  });
}

TEST_P(Limits, BytesOfAnAttachedProcess) {
  constexpr int kLimit = 6 << 20;
  set("RDS_MAX_CLIENT_BYTES", std::to_string(kLimit));
  set("RDS_STARTUP_HOLD_MS", "60000");
  // The host spends more on an empty message than on its payload.
  for (const int size : {60'000, 0}) {
    const int count = kOverload * kLimit / std::max(size, 128);
    SharedCount step;
    SharedCount accepted;
    const Child greedy([&] {
      ASSERT_TRUE(step.reaches(1));
      const RdsSocket socket(host(kNode, 0));
      const int buffer = kOverload * kLimit;
      ASSERT_EQ(rds_setsockopt(socket.fd(), SOL_SOCKET, SO_SNDBUF, &buffer, sizeof buffer), 0);
      // Refusals can also mean that the host is merely behind.
      for (int refusals = 0; accepted.get() < count && refusals < 500;) {
        const int error = socket.try_send(larger(0), payload_of(accepted.get(), size));
        ASSERT_TRUE(error == 0 || error == EAGAIN) << rds_last_error();
        refusals = error == 0 ? 0 : refusals + 1;
        if (error == 0) accepted.add();
        if (error != 0) ::usleep(1000);
      }
      EXPECT_EQ(bind_another(host(kNode, 0)), ENOMEM);
      EXPECT_TRUE(error_names("RDS_MAX_CLIENT_BYTES"));
      if (!HasFailure()) step.add();
      ::pause();
    });
    Child late([&] {
      ASSERT_TRUE(step.reaches(3));
      RdsSocket socket(larger(0));
      for (int i = 0; i < accepted.get(); ++i) ASSERT_TRUE(socket.receive() == payload_of(i, size));
      step.add();
    });
    run_node(20, [&] {
      step.add();
      ASSERT_TRUE(step.reaches(2));
      EXPECT_LT(accepted.get(), count / 3);
      EXPECT_GT(counter("limit_client"), 0U);
      expect_good_peer_is_served();
      step.add();
      EXPECT_TRUE(step.reaches(4)) << "all that was accepted arrives";
    });
  }
}

}  // namespace
}  // namespace librds::tcp
