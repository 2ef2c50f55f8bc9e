// A client that is killed, stopped or broken harms only its own sockets.
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <list>
#include <random>
#include <thread>

#include "rds/api/library.hpp"
#include "rds/attach/control_socket.hpp"
#include "rds/attach/names.hpp"
#include "rds/io/clock.hpp"
#include "rds/mailbox/outbox.hpp"
#include "tests/attach/processes.hpp"

namespace librds::testing {
namespace {

using attach::Operation;

template <typename Value>
Value take(Result<Value> result) {
  if (!result.ok()) throw std::runtime_error(result.status().text());
  return std::move(*result);
}

void fill_with_noise(MutableBytes bytes, std::mt19937& random) {
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
}

// A client whose memory and requests are the test's to spoil.
struct BrokenClient {
  BrokenClient(std::uint16_t tcp_port, const Endpoint& local)
      : ends(take(Descriptor::open(0))),
        inode(take(socket_inode(ends.their_end.get()))),
        connection(take(attach::HostConnection::open(attach::node_name(tcp_port, local.address)))),
        bound(
            take(connection.ask({.operation = Operation::kBind, .inode = inode, .endpoint = local},
                                std::array{ends.descriptor.our_end()}))),
        mailbox(take(Mailbox::open(bound.descriptors[0]))) {}

  Place write(const Endpoint& to) const { return take(OutboxWriter(*mailbox).write({.to = to})); }
  // Publishes a sound record, after `spoil` has had it.
  void send(const Endpoint& to, const std::function<void(SendRecord&)>& spoil) const {
    const Place place = write(to);
    spoil(*mailbox->outbox().find<SendRecord>(place));
    static_cast<void>(OutboxWriter(*mailbox).append(place));
  }
  // Returns once the host has looked at the mailbox.
  int flush() const {
    return connection.ask({.operation = Operation::kFlush, .inode = inode}).status().code();
  }

  Descriptor::Pair ends;
  std::uint64_t inode;
  attach::HostConnection connection;
  attach::Answer bound;
  std::shared_ptr<Mailbox> mailbox;
};

class Isolation : public Processes {
 protected:
  Isolation() { set_setting("RDS_LINGER_MS", "0"); }

  void expect_others_unharmed() const {
    const TestSocket attached({a_, 0});
    const TestSocket remote({b_, 0});
    EXPECT_TRUE(reaches(attached, remote));
    EXPECT_TRUE(reaches(remote, attached));
  }
};

// Garbage can name any destination, so these tests have a network with nothing but loopback.
class Garbage : public Isolation {
 protected:
  void SetUp() override {
    if (::unshare(CLONE_NEWNET) != 0 && ::unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) {
      GTEST_SKIP() << "cannot make a network namespace: " << errno_text(errno);
    }
    ifreq loopback{{"lo"}};
    loopback.ifr_flags = IFF_UP;
    ASSERT_EQ(::ioctl(UniqueFd(::socket(AF_INET, SOCK_DGRAM, 0)).get(), SIOCSIFFLAGS, &loopback),
              0);
  }
};

TEST_F(Isolation, AKilledClientsPortIsFreeAtOnce) {
  const HostProcess host(a_);
  for (int life = 0; life < 20; ++life) {
    Process client([&](const Line& test) {
      const TestSocket socket({a_, 4000});
      socket.send({a_, 4000}, "unread");
      test.tell();
      test.hear();
    });
    client.hear();
    client.kill();
  }
  EXPECT_EQ(TestSocket({a_, 4000}).receive(MSG_DONTWAIT), failed(EAGAIN));
}

TEST_F(Isolation, AKilledClientsCongestionEndsWithIt) {
  const HostProcess host(a_);
  Process client([&](const Line& test) {
    const TestSocket socket({a_, 4000});
    test.tell();
    test.hear();
  });
  client.hear();
  const TestSocket sender({b_, 0});
  sender.congest({a_, 4000}, std::string(1000, 'k'));
  client.kill();
  EXPECT_EQ(sender.send({a_, 4000}, "to nobody"), 0);
}

TEST_F(Isolation, AStoppedClientCongestsOnlyItsOwnPort) {
  const HostProcess host(a_);
  const std::string text(10'000, 's');
  Process client([&](const Line& test) {
    const TestSocket socket({a_, 4000});
    socket.set(SO_RCVBUF, 4 << 20);
    test.tell();
    EXPECT_EQ(socket.receive(), text);
    for (std::int64_t left = test.hear() - 1; left > 0; --left) ASSERT_EQ(socket.receive(), text);
  });
  client.hear();
  client.stop();
  const int sent = TestSocket({b_, 0}).congest({a_, 4000}, text);
  EXPECT_GT(sent * text.size(), 4U << 20);
  expect_others_unharmed();
  client.resume();
  client.tell(sent);
  EXPECT_TRUE(client.succeeds());
}

// The second half of the message cannot be read, so the sender dies in the middle of the copy.
void die_halfway_through_a_send(const TestSocket& socket, const Endpoint& to) {
  constexpr std::size_t kHalf = 32 << 10;
  const rlimit no_core{};
  ::setrlimit(RLIMIT_CORE, &no_core);
  std::signal(SIGSEGV, SIG_DFL);
  void* memory = ::mmap(nullptr, 2 * kHalf, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ::mprotect(memory, kHalf, PROT_READ);
  socket.send(to, "whole");
  socket.send(to, {static_cast<char*>(memory), 2 * kHalf});
}

TEST_F(Isolation, ASenderThatDiesHalfwayLeavesNoPartOfItsMessage) {
  set_setting("RDS_LINGER_MS", std::to_string(kPatienceMs));
  const HostProcess host(a_);
  const TestSocket receiver({b_, 4000});
  for (int life = 0; life < 3; ++life) {
    Process sender([&](const Line&) {
      die_halfway_through_a_send(TestSocket({a_, 4000}), {b_, 4000});
    });
    EXPECT_EQ(WTERMSIG(sender.wait_status()), SIGSEGV);
    EXPECT_EQ(receiver.receive(), "whole");
  }
  EXPECT_TRUE(reaches(TestSocket({a_, 4000}), receiver));
}

TEST_F(Isolation, ASharedSocketOutlivesAProcessThatDiesInACall) {
  const HostProcess host(a_);
  const TestSocket shared({a_, 4000});
  Process sender([&](const Line&) { die_halfway_through_a_send(shared, {a_, 4000}); });
  EXPECT_EQ(WTERMSIG(sender.wait_status()), SIGSEGV);
  EXPECT_EQ(shared.receive(), "whole");
  EXPECT_TRUE(reaches(shared, shared));
}

TEST_F(Isolation, ASharedSocketStaysInOrderWhileItsReadersAreKilled) {
  const HostProcess host(a_);
  const TestSocket shared({a_, 4000});
  const Process sender([&](const Line&) {
    const TestSocket socket({a_, 0});
    for (int i = 0; i < 100'000'000; ++i)
      socket.send({a_, 4000}, concat(i, std::string(i % 50, ' ')));
  });
  int last = -1;
  for (int life = 0; life < 50; ++life) {
    Process reader([&](const Line& test) {
      shared.receive();
      test.tell();
      while (!shared.receive().starts_with("failed")) {
      }
    });
    reader.hear();
    reader.kill();
    const std::string text = shared.receive();
    const int number = std::stoi(text);
    ASSERT_GT(number, std::exchange(last, number));
    ASSERT_EQ(text, concat(number, std::string(number % 50, ' ')));
  }
}

// Most kills land in a system call, such as the one that makes the descriptor unreadable.
TEST_F(Isolation, ASharedSocketStaysPollableWhileItsUsersAreKilled) {
  const HostProcess host(a_);
  const TestSocket shared({a_, 4000});
  const TestSocket sender({a_, 0});
  for (int life = 0; life < 60; ++life) {
    Process user([&](const Line& test) {
      for (int round = 0; round < 1'000'000; ++round) {
        pollfd state{shared.fd(), POLLIN, 0};
        shared.send({a_, 4000}, "own");
        if (life % 2 == 0) ::poll(&state, 1, kPatienceMs);
        shared.receive();
        if (round == 3) test.tell();
      }
    });
    user.hear();
    std::this_thread::sleep_for(std::chrono::microseconds(3 * life));
    user.kill();
    ASSERT_EQ(sender.send({a_, 4000}, "last"), 0);
    for (std::string text; text != "last"; text = shared.receive(MSG_DONTWAIT)) {
      pollfd state{shared.fd(), POLLIN, 0};
      ASSERT_EQ(::poll(&state, 1, kPatienceMs), 1) << "life " << life;
    }
    pollfd state{shared.fd(), POLLIN, 0};
    ASSERT_TRUE(eventually([&] {
      shared.receive(MSG_DONTWAIT);
      return ::poll(&state, 1, 0) == 0;
    }));
  }
}

TEST_F(Isolation, ABindThatItsClientGaveUpOnHoldsNoPort) {
  const HostProcess host(a_);
  const TestSocket socket;
  const Descriptor::Pair ends = take(Descriptor::open(0));
  host.stop();
  const Status asked = take(attach::HostConnection::open(attach::node_name(tcp_port_, a_)))
                           .ask({.operation = Operation::kBind, .inode = 1, .endpoint = {a_, 4000}},
                                std::array{ends.descriptor.our_end()}, clock_now())
                           .status();
  EXPECT_EQ(asked.code(), ETIMEDOUT);
  host.resume();
  ASSERT_TRUE(eventually([] { return counter("attach_accepted") == 1; }));
  EXPECT_EQ(socket.bind({a_, 4000}), 0);
}

TEST_F(Garbage, AnImpossiblePositionClosesThatSocket) {
  HostProcess host(a_, [] { set_setting("RDS_LOG", "error"); });
  const Endpoint to{a_, 4001};
  const std::vector<std::function<void(const BrokenClient&)>> faults{
      [](auto& client) { client.mailbox->page().holders.sent = 1; },
      [](auto& client) { client.mailbox->page().holders.consumed = 1; },
      [](auto& client) {
        client.mailbox->page().holders.first = UINT32_MAX;
        client.mailbox->page().holders.sent = ~std::uint64_t{0};
      },
      [&](auto& client) { client.send(to, [](auto& record) { record.length = UINT32_MAX; }); },
      [&](auto& client) { client.send(to, [](auto& record) { record.length = 1 << 20; }); },
      [&](auto& client) { client.send(to, [](auto& record) { record.serial = 0; }); },
      [&](auto& client) { client.send(to, [](auto& record) { record.to = {}; }); }};
  for (const auto& fault : faults) {
    const BrokenClient client(tcp_port_, {a_, 4000});
    fault(client);
    const int code = client.flush();
    EXPECT_TRUE(code == EHOSTDOWN || code == ECONNRESET) << code;
    EXPECT_EQ(TestSocket().bind({a_, 4000}), 0);
  }
  EXPECT_EQ(counter("attach_bad_client"), faults.size());
  expect_others_unharmed();
  EXPECT_TRUE(host.ends_well());
}

TEST_F(Garbage, NoiseInSharedMemoryHarmsNoOtherSocket) {
  HostProcess host(a_, [] { set_setting("RDS_LOG", "error"); });
  const TestSocket bystander({a_, 4001});
  const TestSocket remote({b_, 4001});
  for (unsigned seed = 0; seed < 80; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const BrokenClient client(tcp_port_, {a_, 4000});
    Mailbox& mailbox = *client.mailbox;
    const MutableBytes page = std::as_writable_bytes(std::span(&mailbox.page(), 1));
    const auto spoil = [&](auto& record) {
      const MutableBytes bytes = std::as_writable_bytes(std::span(&record, 1));
      fill_with_noise(bytes.subspan(random() % (bytes.size() - 4), 4), random);
    };
    for (int round = 0; round < 3; ++round) client.send({a_, 4000}, spoil);
    for (int round = 0; round < 5; ++round) {
      remote.send({a_, 4000}, "for the inbox", MSG_DONTWAIT);
      fill_with_noise(page.subspan(random() % (page.size() - 16), 16), random);
      if (auto* first = mailbox.inbox().find<ReceiveRecord>(mailbox.page().host.first)) {
        spoil(*first);
      }
      client.flush();
    }
    // Noise can also be a long linger time, which the host would rightly wait out as it exits.
    mailbox.show_settings({}, {});
    client.flush();
    ASSERT_TRUE(reaches(remote, bystander));
  }
  EXPECT_GT(counter("attach_bad_client"), 0);
  expect_others_unharmed();
  EXPECT_TRUE(host.ends_well());
}

TEST_F(Garbage, NoiseInRequestsHarmsNoOtherSocket) {
  HostProcess host(a_, [] { set_setting("RDS_LOG", "error"); });
  const TestSocket bystander({a_, 4001});
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const BrokenClient client(tcp_port_, {a_, 4000});
    const auto fresh = take(attach::HostConnection::open(attach::node_name(tcp_port_, a_)));
    const Place staged = client.write({a_, 4002});
    for (int round = 0; round < 40; ++round) {
      attach::Request request;
      fill_with_noise(std::as_writable_bytes(std::span(&request, 1)), random);
      request.version = attach::kVersion;
      request.operation = static_cast<Operation>(random() % 24);
      if (request.operation == Operation::kWake) continue;
      if (random() % 4 != 0) request.inode = client.inode;
      if (random() % 2 == 0) request.place = staged;
      if (random() % 2 == 0) {
        request.endpoint = {a_, 4003};
        request.number %= 3;
        request.offset %= 5000;
        request.size %= 5000;
      }
      const std::array files{client.mailbox->file().get(), client.ends.descriptor.our_end()};
      const auto passed = std::span(files).first(random() % 3);
      const Time deadline = clock_now() + std::chrono::milliseconds(kPatienceMs);
      ASSERT_NE(client.connection.ask(request, passed, deadline).status().code(), ETIMEDOUT);
      ASSERT_NE(fresh.ask(request, passed, deadline).status().code(), ETIMEDOUT);
    }
    std::vector<std::byte> packet(random() % 1000);
    fill_with_noise(packet, random);
    attach::send_packet(client.connection.descriptor(), packet);
    ASSERT_TRUE(reaches(bystander, bystander));
  }
  expect_others_unharmed();
  EXPECT_TRUE(host.ends_well());
}

TEST_F(Isolation, AClientThatReadsNoRepliesIsDropped) {
  const HostProcess host(a_);
  const BrokenClient client(tcp_port_, {a_, 4000});
  const attach::Request request{.operation = Operation::kFlush, .inode = client.inode};
  pollfd state{client.connection.descriptor(), POLLOUT, 0};
  for (int sent = 0; sent < 100'000 && (state.revents & POLLHUP) == 0; ++sent) {
    attach::send_packet(state.fd, std::as_bytes(std::span(&request, 1)));
    ASSERT_EQ(::poll(&state, 1, kPatienceMs), 1);
  }
  EXPECT_NE(state.revents & POLLHUP, 0);
  expect_others_unharmed();
}

TEST_F(Isolation, SharedMemoryCannotBeTakenFromUnderTheHost) {
  const HostProcess host(a_);
  const BrokenClient client(tcp_port_, {a_, 4000});
  EXPECT_EQ(::ftruncate(client.mailbox->file().get(), 0), -1);
  EXPECT_EQ(errno, EPERM);
  EXPECT_EQ(client.flush(), 0);
}

TEST_F(Isolation, ASocketIsNoKeyToAnotherAddressOfItsHost) {
  const HostProcess host(a_, [&] { TestSocket({b_, 0}).close(); });
  const BrokenClient client(tcp_port_, {a_, 4000});
  const Status rejoined =
      take(attach::HostConnection::open(attach::node_name(tcp_port_, b_)))
          .ask({.operation = Operation::kRejoin, .inode = client.inode, .endpoint = {b_, 4000}},
               std::array{client.mailbox->file().get(), client.ends.descriptor.our_end()})
          .status();
  EXPECT_EQ(rejoined.code(), EPROTO);
  EXPECT_EQ(client.flush(), 0);
}

TEST_F(Isolation, NoClientCanWriteTheLedger) {
  const HostProcess host(a_);
  const TestSocket socket({a_, 4000});
  const std::lock_guard lock(Library::mutex());
  const int ledger = Library::current()->links().find({tcp_port_, a_})->deeds()->files()[0].get();
  EXPECT_EQ(::pwrite(ledger, "x", 1, 0), -1);
  EXPECT_FALSE(Mapping::of(ledger, 0, 4096).ok());
  EXPECT_EQ(::ftruncate(ledger, 0), -1);
}

TEST_F(Isolation, OneClientsLimitLeavesRoomForOthers) {
  const HostProcess host(a_, [] { set_setting("RDS_MAX_CLIENT_SOCKETS", "3"); });
  std::list<TestSocket> sockets;
  for (int i = 0; i < 3; ++i) sockets.emplace_back(Endpoint{a_, 0});
  EXPECT_EQ(TestSocket().bind({a_, 0}), EMFILE);
  EXPECT_TRUE(last_error_has("RDS_MAX_CLIENT_SOCKETS"));
  EXPECT_TRUE(Process([&](const Line&) { expect_others_unharmed(); }).succeeds());
  sockets.pop_back();
  EXPECT_EQ(TestSocket().bind({a_, 0}), 0);
}

TEST_F(Isolation, TooLittleMemoryAtTheHostIsAnErrorAtBind) {
  HostProcess host(a_, [] {
    const rlimit small{1 << 20, 1 << 20};
    ::setrlimit(RLIMIT_FSIZE, &small);
  });
  EXPECT_EQ(TestSocket().bind({a_, 4000}), ENOMEM);
  EXPECT_TRUE(last_error_has("shared memory"));
  EXPECT_TRUE(host.ends_well());
}

TEST_F(Isolation, TooLittleMemoryAtTheClientLeavesTheSocketUnbound) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer ends the process when it cannot map memory of its own";
#endif
  const HostProcess host(a_);
  Process client([&](const Line&) {
    const TestSocket socket;
    // By now the library's thread has mapped what it needs.
    EXPECT_TRUE(reaches(TestSocket({b_, 0}), TestSocket({a_, 0})));
    rlimit before{};
    ::getrlimit(RLIMIT_AS, &before);
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit small{pages * ::getpagesize(), before.rlim_max};
    ASSERT_EQ(::setrlimit(RLIMIT_AS, &small), 0);
    EXPECT_EQ(socket.bind({a_, 4000}), ENOMEM);
    ::setrlimit(RLIMIT_AS, &before);
    EXPECT_EQ(socket.bind({a_, 4000}), 0) << rds_last_error();
    EXPECT_TRUE(reaches(socket, socket));
  });
  EXPECT_TRUE(client.succeeds());
}

}  // namespace
}  // namespace librds::testing
