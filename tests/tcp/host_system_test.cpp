// What the transport takes from its host and its process, and what it must leave alone.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <list>
#include <thread>

#include "tests/tcp/system.hpp"

extern "C" std::size_t __sanitizer_get_current_allocated_bytes();  // NOLINT(*-reserved-identifier)

namespace librds::tcp {
namespace {

using testing::IsSubstring;

// Makes one system call fail in every thread of this process, as a container's filter does.
void refuse_system_call(std::uint32_t number, std::uint32_t error) {
  std::array<sock_filter, 4> steps{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{steps.size(), steps.data()};
  ASSERT_EQ(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter), 0);
}

// The errno and the words of a socket that cannot be made or bound.
std::pair<int, std::string> failure_to_bind(const rds::Address& local) {
  const int fd = rds_socket(AF_RDS, SOCK_SEQPACKET, 0);
  const rds_peer_address name = local.native();
  if (fd >= 0 && rds_bind(fd, &name.any, local.native_size()) == 0) return {};
  const int error = errno;
  return {error, rds_last_error()};
}

std::size_t heap_size() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  return __sanitizer_get_current_allocated_bytes();
#else
  const struct mallinfo2 heap = ::mallinfo2();
  return heap.uordblks + heap.hblkhd;
#endif
}

// The batch ring is the one with more than one entry.
long requests_through_batch_ring() {
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fdinfo")) {
    std::ifstream file(entry.path());
    const std::string text(std::istreambuf_iterator<char>(file), {});
    if (text.find("SqMask:\t0xf\n") == std::string::npos) continue;
    return std::stol(text.substr(text.find("SqHead:") + std::strlen("SqHead:")));
  }
  return -1;
}

// Nodes of one process that all send to each other at once, so that their I/O falls into batches.
class Mesh {
 public:
  explicit Mesh(const std::vector<rds::Address>& addresses) : addresses_(addresses) {
    for (const rds::Address& address : addresses) sockets_.emplace_back(address);
  }

  RdsSocket& first() { return sockets_.front(); }

  void talk(int rounds) {
    for (int round = 0; round < rounds; ++round) {
      const std::string message = payload_of(round, Exchange::mixed_size(round));
      for (const RdsSocket& socket : sockets_) {
        for (const rds::Address& to : addresses_) socket.send(to, message);
      }
      for (RdsSocket& socket : sockets_) {
        for (std::size_t i = 0; i < sockets_.size(); ++i) ASSERT_TRUE(socket.receive() == message);
      }
    }
  }

 private:
  std::vector<rds::Address> addresses_;
  std::list<RdsSocket> sockets_;
};

TEST_P(TcpSystem, ListensOnTheBoundAddressOnlyWithKeepalive) {
  run_alone([] {
    RdsSocket socket(host(2));
    EXPECT_FALSE(TcpSocket::connect(host(1), listener(3)));
    TcpSocket stream = TcpSocket::connect(host(1), listener(2));
    stream.act_as_member();
    ASSERT_TRUE(stream.write(map_frame()) && stream.read_frame());
    int accepted = 0;
    for (int fd = 0; fd < 2000; ++fd) {
      rds_peer_address peer{};
      socklen_t length = sizeof peer;
      if (::getpeername(fd, &peer.any, &length) != 0) continue;
      if (rds::Address(peer).host() != host(1).host()) continue;
      ++accepted;
      for (const auto& [level, name, wanted] :
           {std::tuple<int, int, int>(SOL_SOCKET, SO_KEEPALIVE, 1),
            {IPPROTO_TCP, TCP_KEEPIDLE, 5},
            {IPPROTO_TCP, TCP_KEEPCNT, 5},
            // TCP's own limit would also end the stream to a peer that is only stopped.
            {IPPROTO_TCP, TCP_USER_TIMEOUT, 0},
            {IPPROTO_TCP, TCP_NODELAY, 1}}) {
        int value = 0;
        length = sizeof value;
        ::getsockopt(fd, level, name, &value, &length);
        EXPECT_EQ(value, wanted) << "option " << name;
      }
      EXPECT_EQ(::fcntl(fd, F_GETFD), FD_CLOEXEC);
    }
    EXPECT_EQ(accepted, 1);
  });
}

// The source ports of this process's streams to that port.
std::vector<int> ports_calling(std::uint16_t port) {
  std::vector<int> ports;
  for (int fd = 0; fd < 2000; ++fd) {
    rds_peer_address name{};
    socklen_t length = sizeof name;
    if (::getpeername(fd, &name.any, &length) != 0 || name.any.sa_family != AF_INET) continue;
    if (rds::Address(name).port() != port || ::getsockname(fd, &name.any, &length) != 0) continue;
    ports.push_back(rds::Address(name).port());
  }
  return ports;
}

TEST_P(TcpSystem, ConnectsFromThePortsOfAKernelsFirstPath) {
  run_alone([] {
    Mesh mesh({host(1), host(2), host(3), host(4), host(5)});
    mesh.talk(1);
    const std::vector<int> ports = ports_calling(listener(1).port());
    EXPECT_GE(ports.size(), 10U);
    for (const int port : ports) EXPECT_EQ(port % 8, 0) << port;
  });
}

TEST_P(TcpSystem, ConnectsFromAnyPortIfThoseAreReservedOrOutOfRange) {
  run_isolated([] {
    if (!(std::ofstream("/proc/sys/net/ipv4/ip_local_port_range") << "40001 40015" << std::flush) ||
        !(std::ofstream("/proc/sys/net/ipv4/ip_local_reserved_ports") << "40008" << std::flush)) {
      GTEST_SKIP() << "the range of ports cannot be set";
    }
    Mesh mesh({host(1), host(2)});
    mesh.talk(1);
    const std::vector<int> ports = ports_calling(listener(1).port());
    EXPECT_FALSE(ports.empty());
    for (const int port : ports) EXPECT_NE(port % 8, 0) << port;
  });
}

TEST_P(TcpSystem, ConnectsFromAnyPortIfThoseAreTaken) {
  run_isolated([] {
    if (!(std::ofstream("/proc/sys/net/ipv4/ip_local_port_range") << "40000 40007" << std::flush)) {
      GTEST_SKIP() << "the range of ports cannot be set";
    }
    const TcpSocket in_the_way = TcpSocket::listen(host(1, 40000));
    Mesh mesh({host(1), host(2)});
    mesh.talk(1);
  });
}

TEST_P(TcpSystem, SaysWhyItCannotListen) {
  run_isolated([] {
    const TcpSocket squatter = TcpSocket::listen(listener(1));
    const auto [error, words] = failure_to_bind(host(1));
    EXPECT_EQ(error, EADDRINUSE);
    EXPECT_PRED_FORMAT2(IsSubstring, listener(1).to_string(), words);
    EXPECT_PRED_FORMAT2(IsSubstring, "RDS_TCP_PORT", words);
    for (const char* foreign : {"192.0.2.77", "2001:db8::77", "127.255.255.255"}) {
      EXPECT_EQ(failure_to_bind({foreign, kDataPort}).first, EADDRNOTAVAIL) << foreign;
    }
  });
}

TEST_P(TcpSystem, StrangersEndOnlyTheirOwnStreamsAndCostNoMemory) {
  set("RDS_HANDSHAKE_TIMEOUT_MS", "2000");
  run_alone([] {
    RdsSocket peer(host(1));
    RdsSocket socket(host(120));
    peer.send(host(120), "before");
    ASSERT_EQ(socket.receive(), "before");
    const std::uint64_t reconnects = socket.link(host(1)).reconnects;
    const std::size_t heap_before = heap_size();

    const Texts junk{std::string(kHttpRequest), header_bytes({.length = 0xffffffff}),
                     header_bytes({.length = wire::kMaxReceivePayload + 1}),
                     map_frame().substr(0, 24),
                     header_bytes({.length = wire::kMaxSendPayload}) + "and no more"};
    std::vector<TcpSocket> strangers;
    for (std::size_t i = 0; i < 104; ++i) {
      // The first few come from the host of the real peer.
      strangers.push_back(TcpSocket::connect(host(i < 4 ? 1 : i), listener(120)));
      strangers.back().act_as_member();
      ASSERT_TRUE(strangers.back().write(junk[i % junk.size()]));
    }
    peer.send(host(120), "meanwhile");
    EXPECT_EQ(socket.receive(), "meanwhile");
    for (const TcpSocket& stranger : strangers) stranger.read_to_end();
    EXPECT_TRUE(eventually([&] { return socket.counter("tcp_bad_stream") == 104; }))
        << socket.counter("tcp_bad_stream");
    EXPECT_LT(heap_size(), heap_before + (8 << 20));
    EXPECT_EQ(socket.link(host(1)).reconnects, reconnects);
  });
}

TEST_P(TcpSystem, ServesMorePeersThanItHasDescriptorsAndLeavesTheProgramSome) {
  constexpr int kPeers = 150;
  constexpr int kLimit = 128;
  SharedCount step;
  Child peers([&] {
    std::list<RdsSocket> sockets;
    for (int i = 0; i < kPeers; ++i) sockets.emplace_back(host(i < kPeers / 2 ? i + 1 : i + 2));
    step.add();
    for (int round = 0; round < 2; ++round) {
      for (RdsSocket& socket : sockets) socket.send(host(kPeers / 2 + 1), socket.receive());
    }
    EXPECT_TRUE(step.reaches(2));
  });
  ASSERT_TRUE(step.reaches(1));
  run_alone([&] {
    const rlimit few{kLimit, kLimit};
    ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &few), 0);
    RdsSocket socket(host(kPeers / 2 + 1));
    for (const char* text : {"first", "second"}) {
      for (int i = 0; i < kPeers; ++i) socket.send(host(i < kPeers / 2 ? i + 1 : i + 2), text);
      for (int i = 0; i < kPeers; ++i) ASSERT_EQ(socket.receive(), text);
    }
    std::vector<int> own;
    own.reserve(kLimit / 8);
    for (int i = 0; i < kLimit / 8 - 2; ++i) own.push_back(::dup(STDERR_FILENO));
    EXPECT_EQ(std::ranges::count(own, -1), 0);
    for (const int fd : own) ::close(fd);
  });
  step.add();
  EXPECT_TRUE(peers.succeeds());
}

TEST_P(TcpSystem, WaitsCalmlyForDescriptorsAndLosesNothing) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the sanitizers need descriptors of their own";
#endif
  set("RDS_LOG", "error");
  SharedCount step;
  Child node([&] {
    RdsSocket socket(host(2));
    rlimit usual{};
    ::getrlimit(RLIMIT_NOFILE, &usual);
    const rlimit none{1, usual.rlim_max};
    ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &none), 0);
    step.add();
    const bool was_called = step.reaches(2);
    const std::clock_t processor_time = std::clock();
    std::this_thread::sleep_for(300ms);
    const std::clock_t used = std::clock() - processor_time;
    const bool had_input = socket.has_input();
    ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &usual), 0);
    EXPECT_TRUE(was_called && !had_input);
    EXPECT_LT(used, CLOCKS_PER_SEC / 20);
    EXPECT_EQ(socket.receive(), "patient");
  });
  ASSERT_TRUE(step.reaches(1));
  TcpSocket stream = TcpSocket::connect(host(1), listener(2));
  step.add();
  // A handshake has to wait until the node has descriptors again.
  stream.act_as_member();
  ASSERT_TRUE(stream.write(map_frame() + data_frame(1, "patient")));
  EXPECT_TRUE(node.succeeds());
}

TEST_P(TcpSystem, NeverInterruptsOrSignalsTheApplication) {
  set("RDS_LINGER_MS", "0");
  // Peers that close as soon as they have greeted make the node write to dead streams.
  if (is_over_tls()) {
    set("RDS_TLS_EXEMPT", host(6).host() + "," + host(7).host() + "," + host(8).host());
  }
  SharedCount listening;
  std::list<Child> rude_peers;
  for (const int number : {6, 7, 8}) {
    rude_peers.emplace_back([&] {
      const TcpSocket rude = TcpSocket::listen(listener(number));
      listening.add();
      for (int i = 0; i < 10'000; ++i) {
        TcpSocket stream = rude.accept();
        stream.read_frame();
        stream.write(map_frame());
        std::this_thread::sleep_for(1ms * (i % 3));
      }
    });
  }
  ASSERT_TRUE(listening.reaches(3));
  Child application([&] {
    std::signal(SIGPIPE, SIG_DFL);
    Mesh mesh({host(1), host(2), host(3), host(4)});
    const RdsSocket to_rude(host(1, kDataPort + 1));
    const int unrelated = ::epoll_create1(EPOLL_CLOEXEC);
    const auto work = [&] {
      for (int round = 0; round < 100; ++round) {
        for (const int number : {6, 7, 8}) to_rude.try_send(host(number), payload_of(0, 3000));
        mesh.talk(2);
        epoll_event event{};
        ASSERT_EQ(::epoll_wait(unrelated, &event, 1, 2), 0) << std::strerror(errno);
      }
    };
    // Nor may anything depend on a thread that has gone.
    std::thread(work).join();
    work();
    EXPECT_GT(to_rude.link(host(6)).reconnects, 0U);
    if (const long requests = requests_through_batch_ring(); requests >= 0) {
      EXPECT_GT(requests, 100);
    }
  });
  EXPECT_TRUE(application.succeeds());
}

TEST_P(TcpSystem, FallsBackToEpollWhereIoUringIsRefused) {
  const bool was_asked_for = GetParam() == std::string("uring");
  for (const auto& [call, error] : {std::pair(SYS_io_uring_setup, EPERM),
                                    {SYS_io_uring_setup, ENOSYS},
                                    {SYS_io_uring_enter, EPERM}}) {
    const auto refuse = [call = call, error = error] { refuse_system_call(call, error); };
    const std::string reason = was_asked_for ? std::strerror(error) : "RDS_IO=epoll";
    set("RDS_IO", was_asked_for ? "auto" : "epoll");
    Child falls_back([&] {
      refuse();
      Mesh mesh({host(1), host(2), host(3)});
      mesh.talk(50);
      EXPECT_STREQ(mesh.first().node().io, "epoll");
      EXPECT_PRED_FORMAT2(IsSubstring, reason, mesh.first().node().io_reason);
    });
    EXPECT_TRUE(falls_back.succeeds());

    set("RDS_IO", "uring");
    Child insists([&] {
      refuse();
      const std::string words = failure_to_bind(host(1)).second;
      EXPECT_PRED_FORMAT2(IsSubstring, "RDS_IO=uring cannot be met", words);
    });
    EXPECT_TRUE(insists.succeeds());
  }
}

TEST_P(TcpSystem, GoesOnWhenIoUringIsRefusedLater) {
  run_alone([] {
    Mesh mesh({host(1), host(2), host(3)});
    mesh.talk(20);
    refuse_system_call(SYS_io_uring_enter, EPERM);
    mesh.talk(50);
    EXPECT_EQ(mesh.first().counter("send_retransmitted"), 0U);
  });
}

TEST_P(TcpSystem, NeedsNoLockedMemory) {
  if (is_over_tls()) GTEST_SKIP() << "the user that this test becomes cannot read the key";
  if (GetParam() == std::string("uring")) set("RDS_IO", "auto");
  for (const rlim_t limit : {64 << 10, 0}) {
    run_alone([&] {
      const rlimit low{limit, limit};
      ASSERT_EQ(::setrlimit(RLIMIT_MEMLOCK, &low), 0);
      // Root is exempt from the limit. In a user namespace this may fail, and need not
      // succeed.
      [[maybe_unused]] const int dropped = ::seteuid(65534);
      ::prctl(PR_SET_DUMPABLE, 1);
      Mesh({host(1), host(2), host(3)}).talk(50);
      [[maybe_unused]] const int restored = ::seteuid(::getuid());
    });
  }
}

}  // namespace
}  // namespace librds::tcp
