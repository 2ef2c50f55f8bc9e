// Timeouts, signals, waking a receiver, and waiting for one destination.
#include <atomic>
#include <future>
#include <thread>

#include "tests/cpp/fixture.hpp"

namespace {
thread_local int sigaction_calls = 0;
}

extern "C" int __real_sigaction(int number, const struct sigaction* action, struct sigaction* old);
extern "C" int __wrap_sigaction(int number, const struct sigaction* action, struct sigaction* old) {
  ++sigaction_calls;
  return __real_sigaction(number, action, old);
}

namespace rds::test {
namespace {

using CppWaiting = TwoSockets;
using SteadyClock = std::chrono::steady_clock;

std::atomic<int> handled_signals;

class SignalHandler {
 public:
  SignalHandler(int number, int flags) : number_(number) {
    struct sigaction action {};
    action.sa_handler = [](int) { ++handled_signals; };
    action.sa_flags = flags;
    sigaction(number, &action, &before_);
  }
  ~SignalHandler() { sigaction(number_, &before_, nullptr); }

 private:
  int number_;
  struct sigaction before_ {};
};

// Signals this thread until `is_enough`, and then runs `finish`.
template <typename IsEnough, typename Finish>
std::jthread keep_signalling(int number, IsEnough is_enough, Finish finish) {
  return std::jthread([=, target = pthread_self()] {
    for (const auto end = SteadyClock::now() + 60s; !is_enough() && SteadyClock::now() < end;) {
      pthread_kill(target, number);
      std::this_thread::sleep_for(2ms);
    }
    finish();
  });
}

TEST_F(CppWaiting, AReceiveHasItsOwnTimeout) {
  bob.set_receive_timeout(1ms);
  const auto start = SteadyClock::now();
  EXPECT_EQ(thrown([&] { bob.receive({.timeout = 30ms}); }), ETIMEDOUT);
  EXPECT_GE(SteadyClock::now() - start, 29ms);
  bob.set_receive_timeout(0ms);
  EXPECT_EQ(thrown([&] { bob.receive({.timeout = 0ms}); }), ETIMEDOUT);
  EXPECT_EQ(thrown([&] { bob.receive({.timeout = -1ms}); }), ETIMEDOUT);

  bob.enable_timestamps();
  alice.send(kBob, "abcdef");
  char small[4];
  const Message peeked =
      bob.receive(small, {.peek = true, .timeout = std::chrono::milliseconds::max()});
  EXPECT_EQ(peeked.from, kAlice);
  EXPECT_EQ(peeked.full_size, 6);
  EXPECT_TRUE(peeked.timestamp);
  EXPECT_EQ(bob.receive({.timeout = 0ms}).text(), "abcdef");
}

// A wake that comes before the receive is kept for it, so the order of the threads does not matter.
TEST_F(CppWaiting, AnotherThreadWakesAReceiver) {
  for (const ReceiveOptions options : {ReceiveOptions(), ReceiveOptions{.timeout = 60s}}) {
    const std::jthread waker([&] {
      std::this_thread::sleep_for(10ms);
      bob.wake_receivers();
    });
    EXPECT_EQ(thrown([&] { bob.receive(options); }), ECANCELED);
  }
  alice.send(kBob, "as before");
  EXPECT_EQ(bob.receive().text(), "as before");
}

// A thread remembers the handlers, so each of these tests waits in a new one.
class CppSignals : public TwoSockets {
 protected:
  void expect_a_wait_to_go_on_after(int number) {
    handled_signals = 0;
    const std::jthread sender = keep_signalling(
        number, [] { return handled_signals >= 10; }, [&] { alice.send(kBob, "at last"); });
    EXPECT_EQ(thrown([&] { EXPECT_TRUE(bob.wait_readable(120s)); }), 0);
    EXPECT_GE(handled_signals, 10);
    bob.receive();
  }

  void expect_a_wait_to_end_after(int number) {
    std::atomic<bool> has_returned = false;
    const std::jthread sender = keep_signalling(
        number, [&] { return has_returned.load(); }, [] {});
    EXPECT_EQ(thrown([&] { bob.wait_readable(60s); }), EINTR);
    has_returned = true;
  }

  void wait_until_the_handlers_are_known() {
    while (sigaction_calls == 0) bob.wait_readable(1ms);
  }
};

TEST_F(CppSignals, OnlyAHandlerWithoutRestartEndsAWait) {
  const SignalHandler restarting(SIGUSR1, SA_RESTART);
  const SignalHandler interrupting(SIGUSR2, 0);
  std::jthread([&] {
    expect_a_wait_to_go_on_after(SIGUSR1);
    expect_a_wait_to_end_after(SIGUSR2);
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    EXPECT_EQ(sigismember(&mask, SIGUSR1), 0);
  }).join();
}

TEST_F(CppSignals, AWaitNoticesHandlersThatHaveChanged) {
  std::jthread([&] {
    wait_until_the_handlers_are_known();
    const SignalHandler restarting(SIGURG, SA_RESTART);
    expect_a_wait_to_go_on_after(SIGURG);
    const SignalHandler interrupting(SIGURG, 0);
    expect_a_wait_to_end_after(SIGURG);
  }).join();
}

TEST_F(CppSignals, AWaitThatNothingInterruptsAsksForNoHandler) {
  std::jthread([&] {
    wait_until_the_handlers_are_known();
    sigaction_calls = 0;
    EXPECT_FALSE(bob.wait_readable(5ms));
    EXPECT_EQ(sigaction_calls, 0);
  }).join();
}

TEST_F(CppWaiting, ACongestedPortIsNotWritableUntilItIsRead) {
  const int sent = congest(alice, bob);
  EXPECT_FALSE(alice.wait_writable_to(kBob, 20ms));
  EXPECT_TRUE(alice.wait_writable_to(kBob.with_port(9), 60s));
  const std::jthread reader([&] {
    for (int i = 0; i < sent; ++i) bob.receive();
  });
  ASSERT_TRUE(alice.wait_writable_to(kBob, 60s));
  alice.send(kBob, "x", {.wait = false});
}

TEST_F(CppWaiting, ThreadsWaitForDifferentPeers) {
  const Address carol("10.0.0.3:4000");
  hold();
  alice.set_peer_send_buffer(1);
  alice.send(kBob, "held");
  alice.send(carol, "nobody there");
  const auto wait_for = [&](const Address& to) {
    return std::async(std::launch::async, [this, to] { return alice.wait_writable_to(to, 60s); });
  };
  std::future<bool> for_bob = wait_for(kBob);
  std::future<bool> for_carol = wait_for(carol);
  EXPECT_EQ(for_bob.wait_for(20ms), std::future_status::timeout);
  release();
  EXPECT_TRUE(for_bob.get());
  EXPECT_EQ(for_carol.wait_for(0ms), std::future_status::timeout);
  alice.cancel(carol);
  EXPECT_TRUE(for_carol.get());
}

TEST_F(CppWaiting, ADestinationThatCanNeverWorkIsAnError) {
  EXPECT_EQ(thrown([&] { alice.wait_writable_to({"224.0.0.1", 1}, 60s); }), EINVAL);
  EXPECT_EQ(thrown([&] { alice.wait_writable_to(Address(), 60s); }), ENOTCONN);
  alice.connect(kBob);
  EXPECT_TRUE(alice.wait_writable_to(Address(), 0s));
}

// The fixture's linger time is 0, so only this option makes the close wait.
TEST_F(CppWaiting, ACloseLingersForPartOfASecond) {
  hold();
  alice.send(kBob, "held");
  alice.set_linger(30ms);
  const auto start = SteadyClock::now();
  alice.close();
  EXPECT_GE(SteadyClock::now() - start, 25ms);
}

}  // namespace
}  // namespace rds::test
