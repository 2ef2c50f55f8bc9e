// A socket outlives every other process.
#include <sys/epoll.h>
#include <sys/prctl.h>

#include <filesystem>
#include <list>
#include <thread>

#include "rds/api/library.hpp"
#include "rds/client/daemon.hpp"
#include "tests/attach/processes.hpp"

namespace librds::testing {
namespace {

using namespace std::chrono_literals;

class TakeOver : public Processes {
 protected:
  static std::vector<pid_t> hosts_of(const Address& address) {
    std::vector<pid_t> pids;
    for (const rds_info_node& node : nodes()) {
      if (std::memcmp(&node.address, address.bytes.data(), address.bytes.size()) == 0) {
        pids.push_back(static_cast<pid_t>(node.pid));
      }
    }
    return pids;
  }
};

// It acts as rdsd does, with these addresses or on demand, and tells how that went.
Process start_daemon(const std::optional<Address>& address) {
  return Process([&](const Line& test) {
    set_setting("RDS_HOST", "auto");
    Status started;
    {
      const std::lock_guard lock(Library::mutex());
      Library& library = **Library::get();
      started = address ? attach::host_address(library, *address)
                        : attach::offer_hosting(library, attach::Daemon::kService);
    }
    test.tell(started.code());
    test.hear();
  });
}

TEST_F(TakeOver, ASocketKeepsItsQueuesOptionsAndEpollRegistration) {
  HostProcess host(a_);
  const TestSocket socket({a_, 4000});
  ASSERT_EQ(socket.set(SO_RCVBUF, 4000), 0);
  const UniqueFd epoll(::epoll_create1(0));
  epoll_event event{EPOLLIN};
  ASSERT_EQ(::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, socket.fd(), &event), 0);
  ASSERT_EQ(socket.send({a_, 4000}, "unread"), 0);
  ASSERT_EQ(socket.send({b_, 4000}, "unacknowledged"), 0);
  ASSERT_EQ(::epoll_wait(epoll.get(), &event, 1, kPatienceMs), 1);
  host.kill();

  EXPECT_EQ(socket.receive(), "unread");
  Process remote([&](const Line&) {
    set_setting("RDS_STARTUP_HOLD_MS", "60000");
    const TestSocket own({b_, 4000});
    EXPECT_EQ(own.receive(), "unacknowledged");
    EXPECT_LT(own.congest({a_, 4000}, std::string(1000, 'c')), 1000);
    EXPECT_EQ(own.receive(MSG_DONTWAIT), failed(EAGAIN));
  });
  ASSERT_EQ(::epoll_wait(epoll.get(), &event, 1, kPatienceMs), 1);
  EXPECT_EQ(event.events, EPOLLIN);
  EXPECT_TRUE(remote.succeeds());
  EXPECT_EQ(socket.receive(), std::string(1000, 'c'));
  EXPECT_EQ(counter("attach_took_over"), 1);
}

TEST_F(TakeOver, ThePeerSeesOnlyAReconnect) {
  const TestSocket remote({b_, 4000});
  HostProcess host(a_);
  Process client([&](const Line& test) {
    const TestSocket socket({a_, 4000});
    test.tell();
    for (std::string text; (text = socket.receive()) != "end";) socket.send({b_, 4000}, text);
  });
  client.hear();
  for (const char* text : {"before", "after"}) {
    ASSERT_EQ(remote.send({a_, 4000}, text), 0);
    EXPECT_EQ(remote.receive(), text);
    host.kill();
  }
  EXPECT_EQ(counter("peer_restarted"), 0);
  remote.send({a_, 4000}, "end");
  EXPECT_TRUE(client.succeeds());
}

TEST_F(TakeOver, ABlockedSenderGoesOnAndItsMessagesComeOnce) {
  static constexpr int kCount = 2000;
  HostProcess host(a_);
  const TestSocket receiver({b_, 4000});
  Process sender([&](const Line& test) {
    const TestSocket socket({a_, 4000});
    for (int i = 0; i < kCount; ++i) {
      ASSERT_EQ(socket.send({b_, 4000}, concat(i, std::string(400, ' '))), 0);
    }
    test.hear();
  });
  ASSERT_TRUE(eventually([] { return counter("cong_send_blocked") > 0; }));
  host.kill();
  for (int i = 0; i < kCount; ++i) ASSERT_EQ(std::stoi(receiver.receive()), i);
  sender.tell();
  EXPECT_TRUE(sender.succeeds());
}

TEST_F(TakeOver, ACancelledMessageStaysCancelled) {
  set_setting("RDS_HOST", "never");
  HostProcess host(a_);
  const TestSocket socket({a_, 4000});
  ASSERT_EQ(socket.send({b_, 4000}, "cancelled"), 0);
  host.kill();
  const SocketAddress to = Endpoint{b_, 4000}.to_sockaddr();
  ASSERT_EQ(rds_setsockopt(socket.fd(), SOL_RDS, RDS_CANCEL_SENT_TO, &to.any, to.length), 0);
  ASSERT_EQ(socket.send({b_, 4000}, "kept"), 0);
  const HostProcess remote_host(b_);
  const TestSocket receiver({b_, 4000});
  const HostProcess next_host(a_);
  EXPECT_EQ(receiver.receive(), "kept");
}

TEST_F(TakeOver, NobodyElseGetsThePortOfASocketThatIsOnItsWayBack) {
  HostProcess host(a_);
  Process client([&](const Line& test) {
    const TestSocket socket({a_, 4000});
    test.tell();
    EXPECT_EQ(socket.receive(), "still yours");
  });
  client.hear();
  host.kill();
  EXPECT_EQ(TestSocket().bind({a_, 4000}), EADDRINUSE);
  EXPECT_EQ(TestSocket({a_, 0}).send({a_, 4000}, "still yours"), 0);
  EXPECT_TRUE(client.succeeds());
}

TEST_F(TakeOver, AStoppedProcessHoldsUpTheOthersOnlyForAWhile) {
  set_setting("RDS_LOG", "error");
  HostProcess host(a_);
  const HostProcess remote_host(b_);
  const auto start = [&](std::uint16_t port, bool has_something_at_stake) {
    return Process([=, this](const Line& test) {
      const TestSocket socket({a_, port});
      ASSERT_EQ(socket.send({b_, 4000}, "acknowledged"), 0);
      test.tell();
      test.hear();
      if (has_something_at_stake) socket.send({b_, 4000}, "in doubt");
      test.tell();
      EXPECT_EQ(socket.receive(), has_something_at_stake ? failed(EHOSTDOWN) : "welcome back");
    });
  };
  Process idle = start(4001, false);
  Process sending = start(4002, true);
  idle.hear();
  sending.hear();
  const auto acked = [] { return counter("send_drop_acked") == 2; };
  ASSERT_TRUE(eventually(acked));
  remote_host.stop();
  for (const Process* client : {&idle, &sending}) {
    client->tell();
    client->hear();
  }
  const TestSocket own({a_, 4000});
  // The host has numbered all that came before once this has gone round.
  ASSERT_TRUE(eventually([&] { return reaches(own, own) && counter("send_queued") >= 4; }));
  idle.stop();
  sending.stop();
  host.kill();
  EXPECT_TRUE(reaches(own, own));
  EXPECT_EQ(TestSocket().bind({a_, 4001}), EADDRINUSE);
  EXPECT_EQ(own.send({a_, 4001}, "welcome back"), 0);

  idle.resume();
  sending.resume();
  EXPECT_TRUE(sending.succeeds());
  EXPECT_TRUE(idle.succeeds());
  EXPECT_TRUE(eventually([&] { return TestSocket().bind({a_, 4002}) == 0; }));
}

TEST_F(TakeOver, ASuccessorThatIsHeldUpItselfStillWaitsForTheOthers) {
  HostProcess host(a_);
  const auto start = [&](const char* mode) {
    return Process([=, this](const Line& test) {
      set_setting("RDS_HOST", mode);
      const TestSocket socket({a_, 0});
      test.tell();
      test.hear();
    });
  };
  const Process successor = start("auto");
  const Process slow = start("never");
  successor.hear();
  slow.hear();
  slow.stop();
  host.kill();
  ASSERT_TRUE(eventually([&] { return hosts_of(a_) == std::vector{successor.pid()}; }));
  successor.stop();
  std::this_thread::sleep_for(2100ms);
  successor.resume();
  EXPECT_EQ(counter("attach_took_over"), 0);
  slow.resume();
  EXPECT_TRUE(eventually([] { return counter("attach_took_over") == 1; }));
}

TEST_F(TakeOver, AProcessWithoutTheHostsAllowListDoesNotTakeOver) {
  set_setting("RDS_HOST_WAIT_MS", "300");
  set_setting("RDS_LOG", "error");
  HostProcess host(a_, [] { set_setting("RDS_ALLOW", "127.0.0.0/8"); });
  const TestSocket socket({a_, 4000});
  host.kill();
  EXPECT_EQ(socket.receive(), failed(EHOSTDOWN));
}

enum class Child : std::uint8_t {
  kUsesItFirst,
  kBlocksInACall,
  kSleepsInPoll,
  kForksAgain,
  kMovesIt
};

class Daemonizing : public TakeOver, public ::testing::WithParamInterface<Child> {};

TEST_P(Daemonizing, KeepsTheSocket) {
#ifdef __SANITIZE_THREAD__
  if (GetParam() >= Child::kSleepsInPoll) GTEST_SKIP() << "a child has no thread under TSan";
#endif
  Process parent([&](const Line& test) {
    const TestSocket socket({a_, 4000});
    ASSERT_EQ(socket.send({a_, 4000}, "from before"), 0);
    const Process child([&](const Line& its_parent) {
      ::prctl(PR_SET_PDEATHSIG, 0);
      if (GetParam() == Child::kUsesItFirst) {
        EXPECT_EQ(socket.receive(MSG_PEEK), "from before");
      }
      const int moved = GetParam() == Child::kMovesIt ? ::dup(socket.fd()) : -1;
      if (moved >= 0) ::dup2(its_parent.descriptor(), socket.fd());
      its_parent.tell();
      if (GetParam() == Child::kForksAgain && ::fork() != 0) std::_Exit(0);
      // Until then it makes no call, and the message can only be acknowledged in the background.
      if (GetParam() >= Child::kSleepsInPoll) test.hear();
      if (moved >= 0) ::dup2(moved, socket.fd());
      EXPECT_EQ(socket.receive(), "from before");
      EXPECT_EQ(socket.receive(), "from afar");
      test.tell(HasFailure() ? 1 : 0);
    });
    child.hear();
    std::_Exit(0);
  });
  EXPECT_TRUE(parent.succeeds());
  const TestSocket remote({b_, 4000});
  ASSERT_EQ(remote.send({a_, 4000}, "from afar"), 0);
  if (GetParam() >= Child::kSleepsInPoll) {
    EXPECT_TRUE(eventually([] { return counter("attach_took_over") == 1; }));
    parent.tell();
  }
  EXPECT_EQ(parent.hear(), 0);
}

INSTANTIATE_TEST_SUITE_P(, Daemonizing,
                         ::testing::Values(Child::kUsesItFirst, Child::kBlocksInACall,
                                           Child::kSleepsInPoll, Child::kForksAgain,
                                           Child::kMovesIt));

TEST_F(TakeOver, AChildCanBeLeftWithOneThread) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "TSan has a thread of its own";
#endif
  set_setting("RDS_WATCH_PARENT", "off");
  const TestSocket socket({a_, 4000});
  Process child([&](const Line&) {
    const std::filesystem::directory_iterator threads("/proc/self/task");
    EXPECT_EQ(std::distance(begin(threads), end(threads)), 1);
    EXPECT_TRUE(reaches(socket, socket));
  });
  EXPECT_TRUE(child.succeeds());
}

TEST_F(TakeOver, AChildThatHasClosedTheSocketHostsNothing) {
  Process parent([&](const Line& test) {
    const TestSocket socket({a_, 4000});
    const Process child([&](const Line& its_parent) {
      ::prctl(PR_SET_PDEATHSIG, 0);
      ::close(socket.fd());
      its_parent.tell();
      test.hear();
    });
    child.hear();
    std::_Exit(0);
  });
  EXPECT_TRUE(parent.succeeds());
  const TestSocket socket({a_, 4000});
  EXPECT_EQ(hosts_of(a_), std::vector{::getpid()});
  parent.tell();
}

TEST_F(TakeOver, ADaemonTakesAnAddressFromAProgram) {
  const TestSocket remote({b_, 4000});
  Process program([&](const Line& test) {
    const TestSocket socket({a_, 4000});
    test.tell();
    for (std::string text; (text = socket.receive()) != "end";) socket.send({b_, 4000}, text);
  });
  program.hear();
  std::thread sender([&] {
    for (int i = 0; i < 20'000; ++i) remote.send({a_, 4000}, std::to_string(i));
  });
  for (int life = 0, i = 0; life < 4; ++life) {
    for (; i < life * 5000 + 100; ++i) ASSERT_EQ(remote.receive(), std::to_string(i));
    const Process daemon = start_daemon(a_);
    EXPECT_EQ(daemon.hear(), 0);
    EXPECT_EQ(hosts_of(a_), std::vector{daemon.pid()});
    for (; i < (life + 1) * 5000; ++i) ASSERT_EQ(remote.receive(), std::to_string(i));
  }
  sender.join();
  remote.send({a_, 4000}, "end");
  EXPECT_TRUE(program.succeeds());
}

TEST_F(TakeOver, AHostThatWantsNoOtherKeepsItsAddress) {
  const HostProcess host(a_);
  EXPECT_EQ(start_daemon(a_).hear(), EADDRINUSE);
}

TEST_F(TakeOver, ADaemonOnDemandTakesBackOnlyWhatItHosted) {
  const TestSocket own({b_, 4000});
  Process daemon = start_daemon({});
  ASSERT_EQ(daemon.hear(), 0);
  const TestSocket socket({a_, 4000});
  EXPECT_EQ(hosts_of(a_), std::vector{daemon.pid()});
  daemon.kill();
  EXPECT_TRUE(reaches(own, socket));
  const Process restarted = start_daemon({});
  ASSERT_EQ(restarted.hear(), 0);
  EXPECT_TRUE(reaches(socket, own));
  EXPECT_EQ(hosts_of(a_), std::vector{restarted.pid()});
  EXPECT_EQ(hosts_of(b_), std::vector{::getpid()});
}

TEST_F(TakeOver, SocketsThatMayNotHostWaitForTheDaemon) {
  set_setting("RDS_HOST", "never");
  Process daemon = start_daemon({});
  ASSERT_EQ(daemon.hear(), 0);
  const TestSocket here({a_, 4000});
  const TestSocket there({b_, 4000});
  daemon.kill();
  EXPECT_EQ(here.send({b_, 4000}, "meanwhile", MSG_DONTWAIT), 0);
  const Process restarted = start_daemon({});
  EXPECT_EQ(there.receive(), "meanwhile");
}

TEST_F(TakeOver, ThousandsOfSocketsComeBack) {
  static constexpr int kSockets = 2000;
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  if (files.rlim_max < 8 * kSockets) GTEST_SKIP() << "`ulimit -Hn` is too low";
  set_setting("RDS_MAX_CLIENT_SOCKETS", std::to_string(kSockets));
  set_setting("RDS_HOST", "never");
  HostProcess host(a_);
  std::list<TestSocket> sockets;
  for (int i = 0; i < kSockets; ++i) sockets.emplace_back(Endpoint{a_, 0});
  host.kill();
  const HostProcess next_host(a_);
  for (const TestSocket& socket : sockets) ASSERT_TRUE(reaches(sockets.front(), socket));
}

using StoppedHost = Processes;

TEST_F(StoppedHost, StopsNoCaller) {
  const HostProcess host(a_);
  const TestSocket socket({a_, 4000});
  host.stop();
  EXPECT_EQ(socket.send({a_, 4000}, "waits", MSG_DONTWAIT), 0);
  EXPECT_EQ(socket.receive(MSG_DONTWAIT), failed(EAGAIN));
  EXPECT_EQ(socket.set(SO_SNDBUF, 10'000), 0);
  const timeval timeout{0, 20'000};
  ASSERT_EQ(rds_setsockopt(socket.fd(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout), 0);
  int sent = 0;
  for (; sent < 100 && socket.send({a_, 4000}, std::string(1000, 's')) == 0; ++sent) {
  }
  EXPECT_EQ(errno, ETIMEDOUT);
  EXPECT_EQ(sent, 10);
  host.resume();
  EXPECT_EQ(socket.receive(), "waits");
}

}  // namespace
}  // namespace librds::testing
