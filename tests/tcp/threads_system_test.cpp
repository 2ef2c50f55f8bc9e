// Threads that crowd a lane on real TCP, so that they make system calls and copies without its
// lock.
#include <sched.h>

#include <list>
#include <thread>

#include "tests/tcp/system.hpp"

namespace librds::tcp {
namespace {

class TcpThreads : public TcpSystem {
 protected:
  void SetUp() override {
    TcpSystem::SetUp();
    cpu_set_t allowed;
    if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) < 2) {
      GTEST_SKIP() << "on one processor threads hardly ever contend";
    }
  }

  // Each thread sends bursts on a pair of sockets of its own, and checks what arrives, for as long
  // as `meanwhile` runs.
  static void run_bursts(int count, const std::function<void(RdsSocket& onlooker)>& meanwhile) {
    RdsSocket onlooker(host(1, kDataPort - 1));
    // Making them takes longer than sending them, which would keep the threads apart.
    Texts texts;
    for (int i = 0; i < 256; ++i)
      texts.push_back(payload_of(i, i % 64 == 9 ? 70'000 : i % 7 * 500));
    std::atomic<int> started = 0;
    std::list<std::jthread> threads;
    for (int index = 0; index < count; ++index) {
      threads.emplace_back([&, index](const std::stop_token& stop) {
        const RdsSocket sender(host(1, kDataPort + index));
        RdsSocket receiver(host(2, kDataPort + index));
        const auto text = [&](int number) -> const std::string& {
          return texts[number % texts.size()];
        };
        for (int first = 0; !stop.stop_requested(); first += kBurst) {
          for (int i = 0; i < kBurst; ++i) sender.send(host(2, kDataPort + index), text(first + i));
          for (int i = 0; i < kBurst; ++i) ASSERT_EQ(receiver.receive(), text(first + i));
          if (first == 0) ++started;
        }
        EXPECT_FALSE(receiver.has_input());
      });
    }
    ASSERT_TRUE(eventually([&] { return started == count; }));
    meanwhile(onlooker);
  }

 private:
  static constexpr int kBurst = 8;
};

INSTANTIATE_TEST_SUITE_P(Io, TcpThreads, testing::Values("auto"),
                         [](const auto& info) { return info.param; });

TEST_P(TcpThreads, OneThreadKeepsOneStream) {
  run_alone([] {
    run_bursts(1, [](RdsSocket& onlooker) {
      ASSERT_TRUE(eventually([&] { return onlooker.counter("recv_delivered") > 5000; }));
      EXPECT_EQ(onlooker.counter("conn_established"), 2U) << "one at each end";
    });
  });
}

TEST_P(TcpThreads, NothingIsLostToResets) {
  run_alone([] {
    run_bursts(4, [](RdsSocket& onlooker) {
      for (int i = 0; i < 50; ++i) {
        const std::uint64_t before = onlooker.counter("recv_delivered");
        ASSERT_TRUE(eventually([&] { return onlooker.counter("recv_delivered") > before + 100; }));
        const rds_reset all{.src = host(1).native().ipv4.sin_addr};
        ASSERT_EQ(rds_setsockopt(onlooker.fd(), SOL_RDS, RDS_CONN_RESET, &all, sizeof all), 0);
      }
    });
  });
}

TEST_P(TcpThreads, ACloseWithoutLingerStillPutsItsMessageOnTheWire) {
  set("RDS_LINGER_MS", "0");
  run_alone([] {
    run_bursts(2, [](RdsSocket&) {
      RdsSocket receiver(host(2, kDataPort - 2));
      for (int i = 0; i < 300; ++i) {
        RdsSocket(host(1, 0)).send(host(2, kDataPort - 2), std::to_string(i));
        ASSERT_EQ(receiver.receive(), std::to_string(i));
      }
    });
  });
}

TEST_P(TcpThreads, NothingIsLostToForks) {
  run_alone([] {
    run_bursts(4, [](RdsSocket& onlooker) {
      ASSERT_TRUE(eventually([&] { return onlooker.counter("recv_delivered") > 5000; }));
      // The first fork gives every socket a mailbox, in the middle of the threads' calls.
      for (int i = 0; i < 10; ++i) {
        const std::uint64_t before = onlooker.counter("recv_delivered");
        ASSERT_TRUE(Child([] { ::_exit(0); }).succeeds());
        ASSERT_TRUE(eventually([&] { return onlooker.counter("recv_delivered") > before + 100; }));
      }
    });
  });
}

}  // namespace
}  // namespace librds::tcp
