// Resets, cuts and restarts: nothing is lost, repeated or out of order.
#include <rds/testing.h>

#include <filesystem>
#include <random>
#include <thread>

#include "tests/tcp/system.hpp"

namespace librds::tcp {
namespace {

constexpr int kLongRun = 100'000;

// Resets the streams that match, and returns whether there was one.
bool reset_streams(const std::string& filter) {
  FILE* ss = ::popen(("ss -HKnt state established " + filter + " 2>/dev/null").c_str(), "r");
  bool found = false;
  while (std::fgetc(ss) != EOF) found = true;
  ::pclose(ss);
  return found;
}

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

// Passes one stream after another between two nodes, and breaks each of the first `cuts` inside a
// frame: at every offset of a header in each direction, and then at random ones of a payload. Over
// TLS it takes each record for a frame.
class CuttingProxy {
 public:
  CuttingProxy(const rds::Address& front, const rds::Address& back, const rds::Address& target)
      : listener_(TcpSocket::listen(front)), back_(back), target_(target) {}

  void run(int cuts, int frames_between_cuts, SharedCount& cuts_made) {
    for (int streams_left = 2 * cuts; streams_left > 0; --streams_left) {
      const int cut = cuts_made.get();
      std::array streams{listener_.accept(), TcpSocket::connect(back_, target_)};
      std::array<std::jthread, 2> pumps;
      for (const int from : {0, 1}) {
        const int frames = cut < cuts && cut % 2 == from ? frames_between_cuts : -1;
        pumps[from] = std::jthread([&, from, frames] {
          if (pump(streams[from], streams[1 - from], frames, cut / 2)) cuts_made.add();
          for (const TcpSocket& stream : streams) ::shutdown(stream.fd(), SHUT_RDWR);
        });
      }
      for (std::jthread& pump : pumps) pump.join();
      for (TcpSocket& stream : streams) stream.reset();
    }
  }

 private:
  // The size of the frame that begins the bytes, if it is whole.
  static std::optional<std::size_t> whole_size(Bytes bytes) {
    constexpr std::size_t kRecordHeader = 5;
    if (bytes.size() < (is_over_tls() ? kRecordHeader : wire::kHeaderSize)) return std::nullopt;
    const std::size_t size =
        is_over_tls()
            ? kRecordHeader + 256 * std::to_integer<int>(bytes[3]) + std::to_integer<int>(bytes[4])
            : wire::kHeaderSize + wire::decode(bytes.first<wire::kHeaderSize>()).length;
    return size <= bytes.size() ? std::optional(size) : std::nullopt;
  }

  // Returns whether it made the cut. Whatever it has read beyond that is lost, though TCP has
  // acknowledged it.
  bool pump(const TcpSocket& from, const TcpSocket& to, int frames_before_cut, std::size_t turn) {
    std::string held;
    std::size_t frame_start = 0;
    for (std::string more; !(more = from.read_some()).empty();) {
      held += more;
      while (const std::optional<std::size_t> size =
                 whole_size(bytes_of(held).subspan(frame_start))) {
        if (frames_before_cut == 0 && *size > wire::kHeaderSize + 1) {
          const std::size_t offset =
              turn <= wire::kHeaderSize
                  ? turn
                  : wire::kHeaderSize + random_() % (*size - wire::kHeaderSize);
          to.write(held.substr(0, frame_start + offset));
          return true;
        }
        if (frames_before_cut > 0) --frames_before_cut;
        frame_start += *size;
      }
      if (!to.write(std::string_view(held).substr(0, frame_start))) break;
      held.erase(0, std::exchange(frame_start, 0));
    }
    return false;
  }

  TcpSocket listener_;
  rds::Address back_;
  rds::Address target_;
  std::mt19937 random_;
};

TEST_P(TcpSystem, LosesNothingToTwoHundredResets) {
  constexpr int kResets = 200;
  SharedCount can_reset;
  run_isolated([&] {
    {
      const TcpSocket listener = TcpSocket::listen(TcpSystem::listener(3));
      const TcpSocket trial = TcpSocket::connect(host(4), TcpSystem::listener(3));
      if (!reset_streams("")) return;
      can_reset.add();
    }
    // The traffic lasts as long as the resets, so that each of them meets some.
    SharedCount resets;
    SharedCount received;
    const auto side = [&](RdsSocket& socket, const rds::Address& peer) {
      const auto pace = [](int number) {
        if (number % 20 == 0) std::this_thread::sleep_for(100us);
      };
      Exchange{.count = kLongRun,
               .before_send = pace,
               .after_receive = [&](int) { received.add(); },
               .goes_on = [&] { return resets.get() < kResets; }}
          .run(socket, peer);
      EXPECT_GE(socket.link(peer).reconnects, kResets / 2);
      EXPECT_GT(socket.counter("send_retransmitted"), 0U);
    };
    run_pair(side, [&] {
      for (int i = 0; i < kResets; ++i, resets.add()) {
        ASSERT_TRUE(received.reaches(received.get() + 200));
        ASSERT_TRUE(eventually([&] { return reset_streams("src " + host(1 + i % 2).host()); }));
      }
    });
  });
  if (!IsSkipped() && can_reset.get() == 0) GTEST_SKIP() << "ss -K does not work here";
}

TEST_P(TcpSystem, LosesNothingToAProxyThatCutsAtEveryOffset) {
  constexpr int kCuts = 2 * (wire::kHeaderSize + 1) + 100;
  SharedCount bound;
  SharedCount cuts;
  SharedCount done;
  // Host 1 takes the proxy for host 2, and host 4 takes it for host 3. A shared key allows no such
  // change of address, so over TLS the proxy stands between two ports of host 2.
  const int far_host = is_over_tls() ? 2 : 4;
  const int seen_as = is_over_tls() ? 1 : 3;
  const rds::Address target = host(far_host, listener(1).port() + (is_over_tls() ? 1 : 0));
  Child proxy([&] {
    CuttingProxy cutter(listener(2), host(seen_as), target);
    bound.add();
    // A record holds many frames.
    cutter.run(kCuts, is_over_tls() ? 8 : 200, cuts);
  });
  const auto side = [&](int self, int peer) {
    RdsSocket socket(host(self));
    bound.add();
    ASSERT_TRUE(bound.reaches(3));
    const auto keep_pace = [&](int number) {
      ASSERT_TRUE(cuts.reaches(std::min(kCuts, number / 480 - 2)));
    };
    Exchange{kLongRun, keep_pace}.run(socket, host(peer));
    EXPECT_GE(socket.link(host(peer)).reconnects, kCuts / 2);
    done.add();
    EXPECT_TRUE(done.reaches(2));
  };
  set("RDS_LINGER_MS", "0");
  // Every stream breaks at once, which librds would answer with ever longer pauses.
  set("RDS_RECONNECT_MAX_DELAY_MS", "2");
  Child smaller([&] { side(1, 2); });
  set("RDS_TCP_PORT", std::to_string(target.port()));
  Child larger([&] { side(far_host, seen_as); });
  EXPECT_TRUE(smaller.succeeds());
  EXPECT_TRUE(larger.succeeds());
  EXPECT_EQ(cuts.get(), kCuts);
}

TEST_P(TcpSystem, LosesNothingWhenOneSideAndThenBothDropTheLink) {
  run_pair([&](RdsSocket& socket, const rds::Address& peer) {
    const std::string self = (peer == host(1) ? host(2) : host(1)).host();
    SharedCount received;
    std::ptrdiff_t descriptors = 0;
    const auto drop = [&](int number) {
      // The two keep step, so that the drops are spread over the traffic of both.
      ASSERT_TRUE(received.reaches(number - 40));
      if (number == 50) descriptors = open_descriptors();
      if (number % 100 != 99 || (number < 5000 && peer == host(1))) return;
      EXPECT_EQ(rds_test_drop(self.c_str(), peer.host().c_str()), 0);
    };
    Exchange{10'000, drop, [&](int) { received.add(); }}.run(socket, peer);
    EXPECT_GT(socket.link(peer).reconnects, 90U);
    EXPECT_TRUE(eventually([&] { return open_descriptors() <= descriptors; }));
  });
}

TEST_P(TcpSystem, DeliversAllThatAKernelSendsWhileItsOldStreamCloses) {
  if (is_over_tls()) GTEST_SKIP() << "a kernel has no TLS";
  constexpr int kStreams = 100;
  SharedCount step;
  Child node([&] {
    RdsSocket socket(host(2));
    step.add();
    for (int i = 0; i < 2 * kStreams; ++i) {
      ASSERT_EQ(socket.receive(), payload_of(i, 500));
      if (i % 2 == 0) rds_test_drop(host(2).host().c_str(), host(1).host().c_str());
    }
  });
  ASSERT_TRUE(step.reaches(1));
  // OwnedSocket numbers are reused at once, and each stream has to be seen to end.
  TcpSocket stream = TcpSocket::connect(host(1), listener(2));
  ASSERT_TRUE(stream.write(map_frame() + data_frame(1, payload_of(0, 500))));
  for (int i = 1; i < 2 * kStreams; i += 2) {
    stream.read_to_end();
    ASSERT_TRUE(stream.write(data_frame(i + 1, payload_of(i, 500))));
    if (i + 1 == 2 * kStreams) break;
    TcpSocket next = TcpSocket::connect(host(1), listener(2));
    ASSERT_TRUE(next.write(map_frame() + data_frame(i + 2, payload_of(i + 1, 500))));
    stream = std::move(next);
  }
  EXPECT_TRUE(node.succeeds());
  run_alone([] { const RdsSocket again(host(2)); });
}

TEST_P(TcpSystem, RecoversFromHandshakesThatFailOrStall) {
  set("RDS_HANDSHAKE_TIMEOUT_MS", "200");
  SharedCount step;
  Child sender([&] {
    RdsSocket socket(host(1));
    ASSERT_TRUE(step.reaches(1));
    socket.send(host(2), "at last");
    EXPECT_EQ(socket.receive(), "at last");
    EXPECT_GT(socket.counter("limit_handshake_time"), 0U);
  });
  {
    const TcpSocket impostor = TcpSocket::listen(listener(2));
    step.add();
    impostor.accept().reset();
    impostor.accept();
    impostor.accept().write(map_frame().substr(0, 1000));
    const TcpSocket silent = impostor.accept();
    silent.read_to_end();
    // A knock while the node waits for this end of the old stream to close.
    TcpSocket::connect(host(2), listener(1)).read_to_end();
    impostor.accept().write(kHttpRequest);
  }
  set("RDS_HANDSHAKE_TIMEOUT_MS", "5000");
  set("RDS_LINGER_MS", "0");
  Child receiver([&] {
    RdsSocket socket(host(2));
    socket.send(host(1), socket.receive());
    EXPECT_TRUE(step.reaches(2));
  });
  EXPECT_TRUE(sender.succeeds());
  step.add();
  EXPECT_TRUE(receiver.succeeds());
}

TEST_P(TcpSystem, ARestartedPeerIsNotSentWhatWasMeantForItsEarlierLife) {
  for (const int restarts : {0, 1}) {
    const rds::Address& victim = pair_[restarts];
    const rds::Address& survivor = pair_[1 - restarts];
    SharedCount step;
    Child lasting([&] {
      RdsSocket socket(survivor);
      Exchange{.count = 1000}.run(socket, victim);
      step.add();
      ASSERT_TRUE(step.reaches(3));
      const std::uint64_t next = socket.link(victim).next_tx;
      socket.send(victim, "for the earlier life");
      ASSERT_TRUE(eventually([&] { return socket.link(victim).next_tx > next; }));
      step.add();
      EXPECT_EQ(socket.receive(), "again");
      Exchange{.count = 1000}.run(socket, victim);
      EXPECT_EQ(socket.counter("peer_restarted"), 1U);
    });
    {
      const Child first_life([&] {
        RdsSocket socket(victim);
        Exchange{.count = 1000}.run(socket, survivor);
        step.add();
        EXPECT_TRUE(step.reaches(5));
      });
      ASSERT_TRUE(step.reaches(2));
      first_life.stop();
      step.add();
      ASSERT_TRUE(step.reaches(4));
    }
    Child second_life([&] {
      RdsSocket socket(victim);
      socket.send(survivor, "again");
      Exchange{.count = 1000}.run(socket, survivor);
    });
    EXPECT_TRUE(second_life.succeeds());
    EXPECT_TRUE(lasting.succeeds());
  }
}

}  // namespace
}  // namespace librds::tcp
