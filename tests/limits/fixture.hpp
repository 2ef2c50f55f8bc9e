// Each test lowers one limit and presses on it with ten times as much. The node runs under a cap
// on memory and time, beside a well-behaved peer that has to be served throughout.
#pragma once

#include <sys/resource.h>

#include <fstream>

#include "tests/tcp/system.hpp"

namespace librds::tcp {

inline constexpr int kOverload = 10;

class Limits : public TcpSystem {
 protected:
  // Addresses below the node's open streams themselves, and those above it knock.
  static constexpr int kGoodPeer = 0;
  static constexpr int kNode = 1;
  static rds::Address smaller(int number) { return host(-1 - number); }
  static rds::Address larger(int number) { return host(10 + number); }

  // Memory is capped at `mebibytes` more than the node has at its start.
  void run_node(int mebibytes, const std::function<void()>& body) {
    set("RDS_LOG", "off");
    set("RDS_LINGER_MS", "0");
    SharedCount bound;
    const Child good_peer([&] {
      RdsSocket socket(host(kGoodPeer, kEchoPort));
      bound.add();
      for (;;) socket.send(host(kNode, kEchoPort), socket.receive());
    });
    ASSERT_TRUE(bound.reaches(1));
    run_alone([&] {
      ::alarm(150);
      RdsSocket socket(host(kNode, kEchoPort));
      echo_ = &socket;
      expect_good_peer_is_served();
      cap_memory(mebibytes);
      body();
      expect_good_peer_is_served();
      EXPECT_EQ(counter("recv_no_memory"), 0U);
    });
  }

  void expect_good_peer_is_served() {
    const std::string text = "echo " + std::to_string(++echoes_);
    echo_->send(host(kGoodPeer, kEchoPort), text);
    EXPECT_EQ(echo_->receive(), text);
  }
  std::uint64_t counter(std::string_view name) const { return echo_->counter(name); }
  std::uint32_t connections() const { return echo_->node().connections; }

 private:
  static constexpr std::uint16_t kEchoPort = 7;

  static void cap_memory([[maybe_unused]] int mebibytes) {
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    std::ifstream status("/proc/self/status");
    for (std::string word; status >> word && word != "VmData:";) {
    }
    rlim_t kibibytes = 0;
    ASSERT_TRUE(status >> kibibytes);
    const rlim_t cap = (kibibytes + 1024 * mebibytes) * 1024;
    const rlimit limit{cap, cap};
    ASSERT_EQ(::setrlimit(RLIMIT_DATA, &limit), 0);
#endif
  }

  RdsSocket* echo_ = nullptr;
  int echoes_ = 0;
};

}  // namespace librds::tcp
