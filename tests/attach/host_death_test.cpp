// When the host goes and no other comes, no socket hangs, and none loses a message without a word.
#include <fstream>

#include "tests/attach/processes.hpp"

namespace librds::testing {
namespace {

enum class End : std::uint8_t { kKilled, kExits };

class HostDeath : public Processes, public ::testing::WithParamInterface<End> {
 protected:
  HostDeath() {
    set_setting("RDS_LINGER_MS", "10");
    set_setting("RDS_HOST", "never");
    set_setting("RDS_HOST_WAIT_MS", "50");
  }

  static void end(HostProcess& host) {
    if (GetParam() == End::kKilled) return host.kill();
    EXPECT_TRUE(host.ends_well());
  }
};

bool shows_error(int fd, decltype(::poll)* poll) {
  pollfd state{fd, 0, 0};
  return poll(&state, 1, kPatienceMs) == 1 && (state.revents & POLLERR) != 0;
}

bool sleeps(const Process& process) {
  std::string state;
  std::getline(std::ifstream(concat("/proc/", process.pid(), "/stat")), state);
  return state.find(") S ") != std::string::npos;
}

TEST_P(HostDeath, WhatWasReceivedStaysReadableAndThenCallsFail) {
  HostProcess host(a_);
  const TestSocket socket({a_, 4000});
  for (const char* text : {"one", "two"}) ASSERT_EQ(socket.send({a_, 4000}, text), 0);
  ASSERT_TRUE(eventually([] { return counter("recv_queued") == 2; }));
  end(host);
  EXPECT_TRUE(shows_error(socket.fd(), ::poll));
  EXPECT_TRUE(shows_error(socket.fd(), rds_poll));
  EXPECT_EQ(socket.send({a_, 4000}, "late"), EHOSTDOWN);
  EXPECT_EQ(socket.receive(), "one");
  EXPECT_EQ(socket.receive(), "two");
  EXPECT_EQ(socket.receive(), failed(EHOSTDOWN));
  EXPECT_TRUE(last_error_has("open a new socket"));
  EXPECT_EQ(socket.receive(MSG_DONTWAIT), failed(EHOSTDOWN));
  EXPECT_TRUE(shows_error(socket.fd(), ::poll));
  int error = 0;
  socklen_t size = sizeof error;
  EXPECT_EQ(rds_getsockopt(socket.fd(), SOL_SOCKET, SO_ERROR, &error, &size), 0);
  EXPECT_EQ(error, EHOSTDOWN);
}

TEST_P(HostDeath, EveryKindOfWaitEnds) {
  const std::string text(1000, 'w');
  const std::vector<std::function<void(const TestSocket&)>> waits{
      [](const TestSocket& socket) { EXPECT_EQ(socket.receive(), failed(EHOSTDOWN)); },
      [](const TestSocket& socket) { EXPECT_TRUE(shows_error(socket.fd(), rds_poll)); },
      [](const TestSocket& socket) { EXPECT_TRUE(shows_error(socket.fd(), ::poll)); },
      // For room in the send buffer, and for a congested port.
      [&](const TestSocket& socket) {
        while (socket.send({b_, 4000}, text) == 0) {
        }
        EXPECT_EQ(errno, EHOSTDOWN);
      },
      [&](const TestSocket& socket) {
        while (socket.send({a_, 4000}, text) == 0) {
        }
        EXPECT_EQ(errno, EHOSTDOWN);
      }};
  for (const auto& wait : waits) {
    HostProcess host(a_);
    Process client([&](const Line& test) {
      const TestSocket socket({a_, 4000});
      test.tell();
      wait(socket);
    });
    client.hear();
    ASSERT_TRUE(eventually([&] { return sleeps(client); }));
    end(host);
    EXPECT_TRUE(client.succeeds());
  }
}

TEST_P(HostDeath, ANewSocketWorksOnceThereIsAHostAgain) {
  const HostProcess remote_host(b_);
  const TestSocket remote({b_, 4000});
  HostProcess host(a_);
  const TestSocket old({a_, 4000});
  EXPECT_TRUE(reaches(old, remote));
  end(host);
  EXPECT_EQ(old.receive(), failed(EHOSTDOWN));
  const HostProcess next_host(a_);
  const TestSocket fresh({a_, 4000});
  EXPECT_TRUE(reaches(fresh, remote));
  EXPECT_TRUE(reaches(remote, fresh));
  EXPECT_EQ(old.receive(), failed(EHOSTDOWN));
}

TEST_P(HostDeath, UnacknowledgedMessagesAreReportedEvenToAProgramThatOnlyCloses) {
  HostProcess host(a_, [] { set_setting("RDS_LOG", "error"); });
  TestSocket socket({a_, 4000});
  for (int i = 0; i < 3; ++i) ASSERT_EQ(socket.send({b_, 4000}, "to nobody"), 0);
  ::testing::internal::CaptureStderr();
  end(host);
  socket.close();
  const std::string log = ::testing::internal::GetCapturedStderr();
  EXPECT_NE(log.find(concat(a_, ":4000 has ")), std::string::npos) << log;
  EXPECT_NE(log.find("unacknowledged messages may be lost"), std::string::npos) << log;
}

INSTANTIATE_TEST_SUITE_P(, HostDeath, ::testing::Values(End::kKilled, End::kExits),
                         [](const auto& end) {
                           return end.param == End::kKilled ? "Killed" : "Exits";
                         });

using NewHost = Processes;

TEST_F(NewHost, HoldsMessagesUntilTheRestartedProgramsHaveBound) {
  const TestSocket sender({b_, 4000});
  ASSERT_EQ(sender.send({a_, 4000}, "early"), 0);
  const HostProcess host(a_, [] { set_setting("RDS_STARTUP_HOLD_MS", "60000"); });
  ASSERT_TRUE(eventually([] { return counter("recv_held_for_bind") == 1; }));
  EXPECT_EQ(TestSocket({a_, 4000}).receive(), "early");
}

TEST_F(NewHost, DropsHeldMessagesAfterAShortTime) {
  const TestSocket sender({b_, 4000});
  ASSERT_EQ(sender.send({a_, 4000}, "early"), 0);
  const HostProcess host(a_, [] { ::unsetenv("RDS_STARTUP_HOLD_MS"); });
  ASSERT_TRUE(eventually([] { return counter("recv_drop_no_sock") == 1; }));
  EXPECT_EQ(TestSocket({a_, 4000}).receive(MSG_DONTWAIT), failed(EAGAIN));
}

}  // namespace
}  // namespace librds::testing
