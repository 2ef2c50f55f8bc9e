// Delivery between processes on a sound network.
#include <sys/ioctl.h>

#include <thread>

#include "tests/tcp/system.hpp"

namespace librds::tcp {
namespace {

INSTANTIATE_TEST_SUITE_P(Io, TcpSystem, testing::Values("uring", "epoll"),
                         [](const auto& info) { return std::string(info.param); });

TEST_P(TcpSystem, EitherAddressMaySendFirst) {
  for (const rds::Address& first : pair_) {
    run_pair([&](RdsSocket& socket, const rds::Address& peer) {
      if (peer != first) socket.send(peer, "first");
      if (peer == first) {
        ASSERT_EQ(socket.receive(), "first");
      }
      Exchange().run(socket, peer);
      const rds_info_link link = socket.link(peer);
      EXPECT_EQ(link.transport, RDS_TRANS_TCP);
      EXPECT_EQ(link.peer_kind, RDS_LINK_PEER_LIBRDS);
      EXPECT_EQ(link.reconnects, 0U);
      EXPECT_STREQ(socket.node().io, GetParam() == std::string("uring") ? "io_uring" : "epoll");
    });
  }
}

// A long dialogue takes its stream out of the epoll set, so something has to put it back.
TEST_P(TcpSystem, AMessageAfterADialogueWakesAProgramThatWaitsOutsideTheLibrary) {
  run_pair([&](RdsSocket& socket, const rds::Address& peer) {
    for (int round = 0; round < 10; ++round) {
      for (int turn = 0; turn < 500; ++turn) {
        if (peer == pair_[1]) socket.send(peer, "turn");
        ASSERT_EQ(socket.receive(), "turn");
        if (peer == pair_[0]) socket.send(peer, "turn");
      }
      if (peer == pair_[1]) {
        ::poll(nullptr, 0, 5 * round);
        socket.send(peer, "late");
      } else {
        pollfd readable{socket.fd(), POLLIN, 0};
        ASSERT_EQ(::poll(&readable, 1, 60'000), 1);
        ASSERT_EQ(socket.receive(), "late");
      }
    }
  });
}

TEST_P(TcpSystem, WorksOverIpv6) {
  if (::access("/proc/net/if_inet6", F_OK) != 0) GTEST_SKIP() << "this kernel has no IPv6";
  run_isolated([&] {
    for (const std::string prefix : {"fd00::", "fe80::"}) {
      for (const int index : {0, 1}) {
        const std::string address = prefix + std::to_string(index + 1);
        ASSERT_EQ(std::system(("ip address add " + address + "/64 dev lo nodad").c_str()), 0);
        pair_[index] = {prefix == "fe80::" ? address + "%lo" : address, kDataPort};
      }
      run_pair([](RdsSocket& socket, const rds::Address& peer) { Exchange().run(socket, peer); });
    }
  });
}

TEST_P(TcpSystem, OneStreamSurvivesWhenBothSendFirst) {
  for (int round = 0; round < 10 && !HasFailure(); ++round) {
    run_pair([](RdsSocket& socket, const rds::Address& peer) {
      Exchange{.count = 5}.run(socket, peer);
      EXPECT_EQ(socket.link(peer).reconnects, 0U);
    });
  }
}

TEST_P(TcpSystem, AMessageSentJustBeforeExitArrives) {
  for (const int sender : {0, 1}) {
    SharedCount step;
    Child receiver([&] {
      RdsSocket socket(pair_[1 - sender]);
      step.add();
      ASSERT_TRUE(step.reaches(2));
      EXPECT_EQ(socket.receive(MSG_PEEK), "last words");
      EXPECT_EQ(socket.receive(), "last words");
    });
    ASSERT_TRUE(step.reaches(1));
    run_alone([&] { RdsSocket(pair_[sender]).send(pair_[1 - sender], "last words"); });
    step.add();
    EXPECT_TRUE(receiver.succeeds());
  }
}

TEST_P(TcpSystem, AFullSocketBlocksItsSendersAndNobodyElse) {
  SharedCount step;
  SharedCount accepted;
  const rds::Address full = host(2, kDataPort + 1);
  Child receiver([&] {
    RdsSocket unread(full, 16 << 10);
    RdsSocket other(host(2));
    step.add();
    other.send(host(1), other.receive());
    ASSERT_TRUE(step.reaches(2));
    for (int i = 0; i < accepted.get(); ++i) ASSERT_EQ(unread.receive(), payload_of(i, 1000));
    EXPECT_EQ(unread.receive(), "waited");
  });
  Child sender([&] {
    RdsSocket socket(host(1));
    ASSERT_TRUE(step.reaches(1));
    ASSERT_TRUE(eventually([&] {
      const int error = socket.try_send(full, payload_of(accepted.get(), 1000));
      if (error == 0) accepted.add();
      return error == ENOBUFS;
    }));
    socket.send(host(2), "still flows");
    EXPECT_EQ(socket.receive(), "still flows");
    EXPECT_EQ(socket.try_send(full, "refused"), ENOBUFS);

    RdsSocket blocking(host(1, kDataPort + 2));
    const std::jthread waiter([&] { EXPECT_EQ(blocking.try_send(full, "waited", 0), 0); });
    EXPECT_TRUE(eventually([&] { return socket.counter("cong_send_blocked") > 0; }));
    step.add();
    pollfd cleared{socket.fd(), POLLIN, 0};
    EXPECT_EQ(::poll(&cleared, 1, 60'000), 1);
  });
  EXPECT_TRUE(sender.succeeds());
  EXPECT_TRUE(receiver.succeeds());
}

TEST_P(TcpSystem, AStalledPeerStarvesNoOther) {
  set("RDS_MAX_PEER_BYTES", "100000");
  set("RDS_LOG", "error");
  SharedCount step;
  Child node([&] {
    RdsSocket unread(host(9));
    RdsSocket busy(host(9, kDataPort + 1));
    step.add();
    ASSERT_TRUE(eventually([&] { return unread.counter("limit_peer_bytes") > 0; }));
    step.add();
    for (int i = 0; i < 3 * 500; ++i) busy.receive();
    ASSERT_TRUE(step.reaches(3));
    // The stalled peer's stream has been reset, which must not make it ready again and again.
    const std::uint64_t wakes = unread.counter("tcp_data_ready_calls");
    const std::clock_t processor_time = std::clock();
    std::this_thread::sleep_for(300ms);
    EXPECT_LT(unread.counter("tcp_data_ready_calls"), wakes + 10);
    EXPECT_LT(std::clock() - processor_time, CLOCKS_PER_SEC / 20);
    for (int i = 0; i < 100; ++i) ASSERT_EQ(unread.receive(), payload_of(i, 1000));
  });
  ASSERT_TRUE(step.reaches(1));
  TcpSocket stalled = TcpSocket::connect(host(1), listener(9));
  stalled.act_as_member();
  ASSERT_TRUE(stalled.write(map_frame()));
  for (int i = 0; i < 100; ++i) ASSERT_TRUE(stalled.write(data_frame(i + 1, payload_of(i, 1000))));
  ASSERT_TRUE(step.reaches(2));
  Child others([&] {
    const std::array<RdsSocket, 3> sockets{RdsSocket(host(2)), RdsSocket(host(3)),
                                           RdsSocket(host(4))};
    for (int i = 0; i < 3 * 500; ++i) sockets[i % 3].send(host(9, kDataPort + 1), "flows");
  });
  EXPECT_TRUE(others.succeeds());
  ASSERT_TRUE(eventually([&] {
    int unacknowledged = -1;
    return ::ioctl(stalled.fd(), SIOCOUTQ, &unacknowledged) == 0 && unacknowledged == 0;
  }));
  stalled.reset();
  step.add();
  EXPECT_TRUE(node.succeeds());
}

TEST_P(TcpSystem, ShortSendsResumeWhereTheyStopped) {
  set("RDS_TCP_SNDBUF", "4096");
  set("RDS_TCP_RCVBUF", "131072");
  run_pair([&](RdsSocket& socket, const rds::Address& peer) {
    // Each large message congests the port, and reading it frees the port.
    const int small = 16 << 10;
    ASSERT_EQ(rds_setsockopt(socket.fd(), SOL_SOCKET, SO_RCVBUF, &small, sizeof small), 0);
    Exchange{.count = 8,
             .after_receive = [](int) { std::this_thread::sleep_for(20ms); },
             .size_of = [](int number) { return number % 2 == 0 ? rds::kMaxMessage : 1; }}
        .run(socket, peer);
    EXPECT_GT(socket.counter("tcp_sndbuf_full"), 0U);
    EXPECT_GT(socket.counter("cong_update_queued"), 1U);
    EXPECT_EQ(socket.link(peer).reconnects, 0U);
  });
}

TEST_P(TcpSystem, ReadsAMapThatComesInOddPieces) {
  set("RDS_LINGER_MS", "0");
  constexpr std::uint16_t kCongested = 40'001;
  SharedCount step;
  Child node([&] {
    RdsSocket socket(host(2));
    step.add();
    EXPECT_EQ(socket.receive(), "before");
    EXPECT_EQ(socket.receive(), "after");
    EXPECT_EQ(socket.try_send(host(1, kCongested), ""), ENOBUFS);
    EXPECT_EQ(socket.try_send(host(1, kCongested - 1), ""), 0);
    EXPECT_EQ(socket.try_send(host(1, kCongested + 1), ""), 0);
    step.add();
    EXPECT_EQ(socket.receive(), "reconnected");
    EXPECT_EQ(socket.try_send(host(1, kCongested), ""), 0);
  });
  ASSERT_TRUE(step.reaches(1));
  TcpSocket stream = TcpSocket::connect(host(1), listener(2));
  stream.act_as_member();
  const std::string bytes =
      map_frame() + data_frame(1, "before") + map_frame(kCongested) + data_frame(2, "after");
  for (std::size_t at = 0, piece = 1; at < bytes.size(); at += piece, piece += 6) {
    ASSERT_TRUE(stream.write(bytes.substr(at, piece)));
    std::this_thread::sleep_for(200us);
  }
  ASSERT_TRUE(step.reaches(2));
  stream.reset();
  stream = TcpSocket::connect(host(1), listener(2));
  stream.act_as_member();
  ASSERT_TRUE(stream.write(map_frame() + data_frame(3, "reconnected")));
  EXPECT_TRUE(node.succeeds());
}

}  // namespace
}  // namespace librds::tcp
