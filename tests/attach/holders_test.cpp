// Sockets that are passed before they are bound, that cross network namespaces, and whose other
// holders stop or die.
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <csignal>
#include <thread>

#include "rds/attach/control_socket.hpp"
#include "tests/attach/processes.hpp"

namespace librds::testing {
namespace {

int bind_descriptor(int fd, const Endpoint& local) {
  const SocketAddress name = local.to_sockaddr();
  return rds_bind(fd, &name.any, name.length) == 0 ? 0 : errno;
}

int set_rds_option(const TestSocket& socket, int name, int value) {
  return rds_setsockopt(socket.fd(), SOL_RDS, name, &value, sizeof value);
}

int send_on(int fd, const Endpoint& to, std::string_view text) {
  const SocketAddress name = to.to_sockaddr();
  return rds_sendto(fd, text.data(), text.size(), 0, &name.any, name.length) < 0 ? errno : 0;
}

bool enter_new_network() {
  ifreq loopback{{"lo"}};
  loopback.ifr_flags = IFF_UP;
  return ::unshare(CLONE_NEWNET) == 0 &&
         ::ioctl(UniqueFd(::socket(AF_INET, SOCK_DGRAM, 0)).get(), SIOCSIFFLAGS, &loopback) == 0;
}

class Holders : public Processes {
 protected:
  Holders() { ::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, post_.data()); }
  ~Holders() override { std::ranges::for_each(post_, ::close); }

  void pass(int fd) const {
    attach::send_packet(post_[0], std::as_bytes(std::span(&fd, 1)), {&fd, 1});
  }
  int take_passed() const {
    int unused = 0;
    attach::PassedDescriptors passed;
    attach::receive_packet(post_[1], std::as_writable_bytes(std::span(&unused, 1)), passed);
    return ::dup(passed[0].get());
  }

 private:
  std::array<int, 2> post_{};
};

TEST_F(Holders, AnUnboundSocketIsPassedWithItsOptionsAndOutlivesItsMaker) {
  Process maker([&](const Line&) {
    const TestSocket socket;
    EXPECT_EQ(set_rds_option(socket, RDS_PEER_SNDBUF, 12345), 0);
    const SocketAddress peer = Endpoint{b_, 5000}.to_sockaddr();
    EXPECT_EQ(rds_connect(socket.fd(), &peer.any, peer.length), 0);
    pass(socket.fd());
  });
  ASSERT_TRUE(maker.succeeds());
  const int fd = take_passed();
  ASSERT_EQ(bind_descriptor(fd, {a_, 4000}), 0) << rds_last_error();
  int limit = 0;
  socklen_t size = sizeof limit;
  EXPECT_EQ(rds_getsockopt(fd, SOL_RDS, RDS_PEER_SNDBUF, &limit, &size), 0);
  EXPECT_EQ(limit, 12345);
  const TestSocket peer({b_, 5000});
  EXPECT_EQ(rds_send(fd, "hello", 5, 0), 5);
  EXPECT_EQ(peer.receive(), "hello");
}

TEST_F(Holders, AnotherUnixSocketIsNotTakenForAnUnboundOne) {
  const UniqueFd other(::socket(AF_UNIX, SOCK_SEQPACKET, 0));
  EXPECT_EQ(bind_descriptor(other.get(), {a_, 4000}), ENOTSOCK);
}

class OtherNamespace : public Holders {
 protected:
  void SetUp() override {
    if (!Process([](const Line&) { ::_exit(enter_new_network() ? 0 : 1); }).succeeds()) {
      GTEST_SKIP() << "only root can make a network namespace and enter it from outside";
    }
  }

  // It passes an unbound socket from a network of its own, and expects a message there at b_.
  Process start_islander() const {
    return Process([this](const Line& test) {
      ASSERT_TRUE(enter_new_network());
      pass(TestSocket().fd());
      const TestSocket server({b_, 5000});
      test.tell();
      if (test.hear() != 0) {
        EXPECT_EQ(server.receive(), "over there");
      }
    });
  }
};

TEST_F(OtherNamespace, ASocketKeepsTheOneThatItWasMadeIn) {
  Process islander = start_islander();
  const HostProcess same_address_here(b_);
  islander.hear();
  const int fd = take_passed();
  ASSERT_EQ(bind_descriptor(fd, {a_, 4000}), 0) << rds_last_error();
  EXPECT_EQ(send_on(fd, {b_, 5000}, "over there"), 0);
  islander.tell(1);
  EXPECT_TRUE(islander.succeeds());
  EXPECT_EQ(TestSocket().bind({a_, 4001}), EADDRINUSE);
  EXPECT_TRUE(last_error_has("another network namespace"));
  EXPECT_TRUE(reaches(TestSocket({address(3), 0}), TestSocket({b_, 0})));
}

TEST_F(OtherNamespace, WithoutThePrivilegeTheErrorNamesIt) {
  Process islander = start_islander();
  islander.hear();
  Process user([this](const Line&) {
    const int fd = take_passed();
    ASSERT_EQ(::setuid(61001), 0);
    EXPECT_EQ(bind_descriptor(fd, {a_, 4000}), EPERM);
    EXPECT_TRUE(last_error_has("CAP_SYS_ADMIN"));
  });
  EXPECT_TRUE(user.succeeds());
  islander.tell(0);
  EXPECT_TRUE(islander.succeeds());
}

TEST_F(Holders, OneThatIsStoppedInACallStopsNoOtherForLongerThanThatAllows) {
  const TestSocket peer({b_, 5000});
  const TestSocket socket({a_, 4000});
  Process stopped([&](const Line& test) {
    // The send faults while it has the mailbox, and the handler stops the process there.
    static void* page = ::mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::signal(SIGSEGV, [](int) {
      std::raise(SIGSTOP);
      ::mprotect(page, 4096, PROT_READ);
    });
    EXPECT_EQ(socket.send({b_, 5000}, {static_cast<char*>(page), 3}), 0);
    test.hear();
  });
  ASSERT_TRUE(eventually([&] { return attach::is_stopped(stopped.pid()); }));
  EXPECT_EQ(socket.send({b_, 5000}, "refused", MSG_DONTWAIT), EAGAIN);
  EXPECT_TRUE(last_error_has("stopped"));
  EXPECT_EQ(set_rds_option(socket, RDS_WAKE_RECEIVERS, 1), 0);
  EXPECT_EQ(socket.receive(), failed(ECANCELED));
  pollfd state{socket.fd(), POLLIN, 0};
  EXPECT_EQ(rds_poll(&state, 1, 0), 0);
  stopped.resume();
  EXPECT_EQ(peer.receive(), std::string(3, '\0'));
  EXPECT_TRUE(reaches(socket, peer));
  stopped.tell();
  EXPECT_TRUE(stopped.succeeds());
}

TEST_F(Holders, OneThatIsStoppedWhileItSpinsHidesNoMessageFromTheOthers) {
  const HostProcess host(a_);
  const TestSocket socket({a_, 4000});
  const TestSocket peer({b_, 5000});
  Process spinning([&](const Line& test) {
    set_setting("RDS_SPIN_US", "1s");
    EXPECT_EQ(socket.receive(MSG_DONTWAIT), failed(EAGAIN));
    test.tell();
    socket.receive();
  });
  spinning.hear();
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  spinning.stop();
  ASSERT_EQ(peer.send({a_, 4000}, "a"), 0);
  pollfd state{socket.fd(), POLLIN, 0};
  EXPECT_EQ(::poll(&state, 1, kPatienceMs), 1);
}

TEST_F(Holders, APortThatIsBoundAnewUnderANewHostIsReportedClosed) {
  Process server([&](const Line& test) {
    const TestSocket socket({b_, 5000});
    test.tell();
    EXPECT_EQ(socket.receive(), "request");
    EXPECT_EQ(socket.send({a_, 4000}, "reply"), 0);
    test.hear();
  });
  server.hear();
  Process client([&](const Line& test) {
    const TestSocket socket({a_, 4000});
    EXPECT_EQ(set_rds_option(socket, RDS_PORT_EVENTS, 1), 0);
    EXPECT_EQ(socket.send({b_, 5000}, "request"), 0);
    EXPECT_EQ(socket.receive(), "reply");
    test.tell();
    EXPECT_EQ(socket.receive(), "");
    EXPECT_EQ(socket.receive(), "");
  });
  const TestSocket keeps_address_alive({b_, 6000});
  client.hear();
  client.stop();
  server.kill();
  const TestSocket next({b_, 5000});
  client.resume();
  EXPECT_TRUE(client.succeeds());
}

TEST_F(Holders, AKilledServerBesideAHostIsReportedAndItsUnreadMessagesReachTheNext) {
  const HostProcess host(b_, [] { set_setting("RDS_PORT_HOLD_MS", "60s"); });
  const std::string large(5000, 'x');
  Process server([&](const Line& test) {
    const TestSocket socket({b_, 5000});
    test.tell();
    EXPECT_EQ(socket.receive(), "read");
    test.tell();
    test.hear();
  });
  server.hear();
  const TestSocket client({a_, 4000});
  ASSERT_EQ(set_rds_option(client, RDS_PORT_EVENTS, 1), 0);
  for (const std::string& text : {std::string("read"), large, std::string("small")}) {
    ASSERT_EQ(client.send({b_, 5000}, text), 0);
  }
  server.hear();
  server.kill();
  EXPECT_EQ(client.receive(), "");
  const TestSocket next({b_, 5000});
  EXPECT_EQ(next.receive(), large);
  EXPECT_EQ(next.receive(), "small");
}

}  // namespace
}  // namespace librds::testing
