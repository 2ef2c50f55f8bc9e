// Processes that share an address, and how they settle which of them hosts it.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <list>

#include "rds/attach/control_socket.hpp"
#include "rds/attach/names.hpp"
#include "rds/io/clock.hpp"
#include "tests/attach/processes.hpp"

namespace librds::testing {
namespace {

using Sharing = Processes;

TEST_F(Sharing, OnePortSpaceServesAllProcesses) {
  const TestSocket hosted({a_, 4000});
  Process client([&](const Line& test) {
    EXPECT_EQ(TestSocket().bind({a_, 4000}), EADDRINUSE);
    TestSocket attached({a_, 4001});
    EXPECT_EQ(attached.send({a_, 4000}, "up"), 0);
    EXPECT_EQ(attached.receive(), "down");
    attached.close();
    test.tell();
    test.hear();
  });
  EXPECT_EQ(hosted.receive(), "up");
  EXPECT_EQ(TestSocket().bind({a_, 4001}), EADDRINUSE);
  EXPECT_EQ(hosted.send({a_, 4001}, "down"), 0);
  client.hear();
  EXPECT_EQ(TestSocket().bind({a_, 4001}), 0);
  client.tell();
  EXPECT_TRUE(client.succeeds());
}

TEST_F(Sharing, OneCongestionMapServesAllProcesses) {
  const HostProcess host_a(a_);
  const HostProcess host_b(b_);
  const std::string text(1000, 'c');
  Process other_sender([&](const Line& test) {
    const TestSocket socket({a_, 0});
    test.hear();
    EXPECT_EQ(socket.send({b_, 4000}, "blocked", MSG_DONTWAIT), ENOBUFS);
    test.tell();
    EXPECT_EQ(socket.send({b_, 4000}, "released"), 0);
  });
  const TestSocket receiver({b_, 4000});
  const TestSocket sender({a_, 0});
  const int sent = sender.congest({b_, 4000}, text);
  other_sender.tell();
  other_sender.hear();
  // Its number is the same modulo 64.
  EXPECT_TRUE(reaches(sender, TestSocket({b_, 4064})));
  for (int i = 0; i < sent; ++i) ASSERT_EQ(receiver.receive(), text);
  EXPECT_EQ(receiver.receive(), "released");
  EXPECT_TRUE(other_sender.succeeds());
}

TEST_F(Sharing, MessagesOfEverySizeCrossTheMailboxes) {
  const HostProcess host_a(a_);
  const HostProcess host_b(b_);
  const TestSocket sender({a_, 0});
  const TestSocket receiver({b_, 4000});
  ASSERT_EQ(sender.set(SO_SNDBUF, 16 << 20), 0);
  ASSERT_EQ(receiver.set(SO_RCVBUF, 16 << 20), 0);
  const std::vector<std::size_t> sizes{0, 1, 1 << 20, 7, (1 << 20) - 1, 65537, 1 << 20, 0, 300001};
  for (char round = 'a'; round < 'e'; ++round) {
    for (const std::size_t size : sizes) {
      ASSERT_EQ(sender.send({b_, 4000}, std::string(size, round)), 0);
    }
    for (const std::size_t size : sizes)
      ASSERT_TRUE(receiver.receive() == std::string(size, round));
  }
}

// From now on this thread dies of any system call but these. The locks need a futex at times.
bool forbid_system_calls() {
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const unsigned allowed : {SYS_exit_group, SYS_futex, SYS_clock_gettime}) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, allowed, 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

// A stopped host is like a busy one, which has yet to look at the mailbox.
TEST_F(Sharing, ABusyHostCostsNoSystemCallPerMessage) {
  // These fit the part of the mailbox that the first message has made the client map.
  static constexpr int kCount = 400;
  if (::prctl(PR_GET_SECCOMP) < 0) GTEST_SKIP() << "this kernel has no seccomp";
  const HostProcess host(a_);
  Process client([&](const Line& test) {
    const TestSocket socket({a_, 4000});
    // The outbox has to have grown as far as it will, so all of these wait in it.
    socket.send({a_, 4000}, "in");
    test.tell();
    test.hear();
    for (int i = 1; i < kCount + 20; ++i) socket.send({a_, 4000}, "in");
    test.tell();
    test.hear();
    ASSERT_TRUE(eventually([] { return counter("recv_queued") == kCount + 20; }));
    test.tell();
    test.hear();
    bool went_well = socket.receive() == "in" && socket.send({a_, 4001}, "out") == 0;
    went_well &= forbid_system_calls();
    for (int i = 0; i < kCount; ++i) {
      went_well &= socket.receive() == "in" && socket.send({a_, 4001}, "out") == 0;
    }
    ::syscall(SYS_exit_group, went_well ? 0 : 1);
  });
  const TestSocket receiver({a_, 4001});
  client.hear();
  host.stop();
  client.tell();
  client.hear();
  host.resume();
  client.tell();
  client.hear();
  host.stop();
  client.tell();
  EXPECT_EQ(client.wait_status(), 0);
  host.resume();
  for (int i = 0; i < kCount + 1; ++i) ASSERT_EQ(receiver.receive(), "out");
}

TEST_F(Sharing, RacersAgreeOnOneHost) {
  constexpr int kRacers = 8;
  constexpr int kRaces = 20;
  std::vector<Address> addresses;
  for (int race = 1; race <= kRaces; ++race) addresses.push_back(address(race));
  std::list<Process> racers;
  for (std::uint16_t own = 0; own < kRacers; ++own) {
    racers.emplace_back([&](const Line& test) {
      const auto port = [](int racer) {
        return static_cast<std::uint16_t>(4000 + racer % kRacers);
      };
      for (const Address& address : addresses) {
        const TestSocket socket;
        test.hear();
        ASSERT_EQ(socket.bind({address, port(own)}), 0) << rds_last_error();
        test.tell();
        test.hear();
        EXPECT_EQ(socket.send({address, port(own + 1)}, "next"), 0);
        EXPECT_EQ(socket.receive(), "next");
        test.tell();
      }
      test.hear();
    });
  }
  for (int step = 0; step < 2 * kRaces; ++step) {
    for (const Process& racer : racers) racer.tell();
    for (const Process& racer : racers) racer.hear();
  }
  EXPECT_EQ(nodes().size(), kRaces);
  for (const Process& racer : racers) racer.tell();
  for (Process& racer : racers) EXPECT_TRUE(racer.succeeds());
}

TEST_F(Sharing, HostNeverOnlyAttaches) {
  set_setting("RDS_HOST", "never");
  const TestSocket socket;
  EXPECT_EQ(socket.bind({a_, 4000}), ECONNREFUSED);
  EXPECT_TRUE(last_error_has("RDS_HOST=never"));
  const HostProcess host(a_);
  EXPECT_EQ(socket.bind({a_, 4000}), 0);
  EXPECT_EQ(nodes().at(0).pid, host.pid());
}

TEST_F(Sharing, HostOnlyNeverAttaches) {
  HostProcess host(a_);
  set_setting("RDS_HOST", "only");
  const TestSocket socket;
  EXPECT_EQ(socket.bind({a_, 4000}), EADDRINUSE);
  EXPECT_TRUE(last_error_has("RDS_HOST=only"));
  host.kill();
  EXPECT_EQ(socket.bind({a_, 4000}), 0);
  EXPECT_EQ(nodes().at(0).pid, ::getpid());
}

TEST_F(Sharing, NodesOnDifferentPortsNeverAttach) {
  const TestSocket ours({a_, 4000});
  Process other([&](const Line&) {
    set_setting("RDS_TCP_PORT", std::to_string(tcp_port_ - 8000));
    const TestSocket theirs({a_, 4000});
    EXPECT_TRUE(reaches(theirs, theirs));
  });
  EXPECT_TRUE(other.succeeds());
  EXPECT_EQ(ours.receive(MSG_DONTWAIT), failed(EAGAIN));
  EXPECT_EQ(counter("attach_accepted"), 0);
}

TEST_F(Sharing, AHostOfAnotherVersionIsAClearError) {
  Process newer_host([&](const Line& test) {
    const Result<UniqueFd> listener = attach::take_name(attach::node_name(tcp_port_, a_));
    ::listen(listener->get(), 1);
    test.tell();
    pollfd state{listener->get(), POLLIN, 0};
    ASSERT_EQ(::poll(&state, 1, kPatienceMs), 1);
    const std::array<std::uint32_t, 2> reply{attach::kVersion + 1, 0};
    attach::send_packet(::accept(listener->get(), nullptr, nullptr),
                        std::as_bytes(std::span(reply)));
  });
  newer_host.hear();
  EXPECT_EQ(TestSocket().bind({a_, 4000}), EPROTONOSUPPORT);
  EXPECT_TRUE(last_error_has(concat("the host speaks attach protocol ", attach::kVersion + 1)));
}

TEST_F(Sharing, AClientOfAnotherVersionIsRefused) {
  const HostProcess host(a_);
  const auto connection = attach::HostConnection::open(attach::node_name(tcp_port_, a_));
  ASSERT_TRUE(connection.ok());
  EXPECT_EQ(connection->ask({attach::kVersion + 1}).status().code(), EPROTONOSUPPORT);
  EXPECT_EQ(connection->ask({}).status().code(), ECONNRESET);
  EXPECT_EQ(TestSocket().bind({a_, 4000}), 0);
}

TEST_F(Sharing, AClientThatAlsoSpeaksNewerVersionsIsToldWhichTheyShare) {
  const HostProcess host(a_);
  const auto connection = attach::HostConnection::open(attach::node_name(tcp_port_, a_));
  const auto answer = connection->ask({.newest_version = attach::kVersion + 5});
  ASSERT_TRUE(answer.ok()) << answer.status().text();
  EXPECT_EQ(answer->reply.newest_version, attach::kVersion);
}

TEST_F(Sharing, AChildsPeekLeavesTheMessageToItsParent) {
  const TestSocket socket({a_, 4000});
  for (const char* text : {"one", "two"}) ASSERT_EQ(socket.send({a_, 4000}, text), 0);
  EXPECT_TRUE(Process([&](const Line&) { EXPECT_EQ(socket.receive(MSG_PEEK), "one"); }).succeeds());
  EXPECT_EQ(socket.receive(), "one");
}

TEST_F(Sharing, AChildWithAnotherPortSettingCanUseItsParentsSocket) {
  const TestSocket socket({a_, 4000});
  Process child([&](const Line&) {
    set_setting("RDS_TCP_PORT", std::to_string(tcp_port_ - 8000));
    EXPECT_TRUE(reaches(socket, socket));
  });
  EXPECT_TRUE(child.succeeds());
}

TEST_F(Sharing, SendAndExitDeliversFromAColdStart) {
  const HostProcess host(a_);
  const TestSocket receiver({b_, 4000});
  Process sender([&](const Line&) {
    const TestSocket socket({a_, 0});
    for (int i = 0; i < 100; ++i) socket.send({b_, 4000}, std::to_string(i));
    std::exit(0);
  });
  for (int i = 0; i < 100; ++i) ASSERT_EQ(receiver.receive(), std::to_string(i));
}

TEST_F(Sharing, AChildSharesAHostedSocketAndItsCloseLeavesItOpen) {
  TestSocket socket({a_, 4000});
  for (const char* text : {"one", "two", "three"}) ASSERT_EQ(socket.send({a_, 4000}, text), 0);
  EXPECT_EQ(socket.receive(), "one");
  Process child([&](const Line&) {
    EXPECT_EQ(socket.receive(), "two");
    EXPECT_EQ(socket.send({a_, 4000}, "four"), 0);
    socket.close();
  });
  EXPECT_TRUE(child.succeeds());
  EXPECT_EQ(socket.receive(), "three");
  EXPECT_EQ(socket.receive(), "four");
  socket.close();
  EXPECT_EQ(TestSocket().bind({a_, 4000}), 0);
}

TEST_F(Sharing, ReadersOfOneSocketGetEachMessageOnce) {
  constexpr int kCount = 3000;
  const HostProcess host(a_);
  for (const Address& address : {a_, b_}) {
    const TestSocket shared({address, 4000});
    std::list<Process> readers;
    for (int i = 0; i < 4; ++i) {
      readers.emplace_back([&](const Line& test) {
        std::int64_t sum = 0;
        for (std::string text; (text = shared.receive()) != "end";) sum += std::stoi(text);
        test.tell(sum);
      });
    }
    const TestSocket sender({address, 0});
    for (int i = 1; i <= kCount; ++i) ASSERT_EQ(sender.send({address, 4000}, std::to_string(i)), 0);
    for (std::size_t i = 0; i < readers.size(); ++i) sender.send({address, 4000}, "end");
    std::int64_t sum = 0;
    for (const Process& reader : readers) sum += reader.hear();
    EXPECT_EQ(sum, kCount * (kCount + 1) / 2);
  }
}

}  // namespace
}  // namespace librds::testing
