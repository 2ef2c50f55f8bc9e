// Signals and pthread_cancel, in the middle of a call.
#include <fcntl.h>

#include <csignal>
#include <fstream>

#include "tests/api/loop.hpp"

namespace api_test {
namespace {

class Interruption : public Loop {
 protected:
  void TearDown() override {
    for (const int number : {SIGUSR1, SIGUSR2}) signal(number, SIG_DFL);
    Loop::TearDown();
  }

  static void handle(
      int number, int flags, void (*handler)(int) = [](int) {}) {
    struct sigaction action {};
    action.sa_handler = handler;
    action.sa_flags = flags;
    sigaction(number, &action, nullptr);
  }
};

// Not a std::thread, so that the join tells whether it was cancelled.
class Thread {
 public:
  explicit Thread(std::function<void()> body) : body_(std::move(body)) {
    pthread_create(&handle_, nullptr, run, this);
  }

  pthread_t handle() const { return handle_; }
  // How often it has gone to sleep, once that no longer changes.
  std::string settled_sleeps() const {
    std::string sleeps;
    EXPECT_TRUE(eventually([&] {
      std::this_thread::sleep_for(20ms);
      const std::string before = std::exchange(sleeps, status("voluntary_ctxt_switches"));
      return sleeps == before && status("State").ends_with("(sleeping)");
    }));
    return sleeps;
  }
  bool joins_as_cancelled() const {
    void* result = nullptr;
    pthread_join(handle_, &result);
    return result == PTHREAD_CANCELED;
  }

 private:
  static void* run(void* argument) {
    auto& self = *static_cast<Thread*>(argument);
    self.id_ = gettid();
    self.body_();
    return nullptr;
  }
  std::string status(std::string_view name) const {
    std::ifstream file("/proc/self/task/" + std::to_string(id_) + "/status");
    std::string line;
    while (std::getline(file, line) && !line.starts_with(name)) line.clear();
    return line;
  }

  std::function<void()> body_;
  std::atomic<pid_t> id_ = 0;
  pthread_t handle_{};
};

TEST_F(Interruption, ASignalEndsAWaitUnlessItsOwnHandlerRestarts) {
  const int sender = open(kA);
  const int receiver = open(kB);
  handle(SIGUSR2, 0);
  for (const time_t timeout : {kPatienceMs / 1000, 0}) {
    set_option(receiver, SOL_SOCKET, SO_RCVTIMEO, timeval{timeout, 0});
    for (const int flags : {0, SA_RESTART}) {
      handle(SIGUSR1, flags);
      std::packaged_task<std::string()> take([&] { return receive(receiver); });
      std::future<std::string> taken = take.get_future();
      std::thread thread(std::move(take));
      const int most = flags == 0 ? kPatienceMs / 5 : 10;
      for (int i = 0; i < most && taken.wait_for(5ms) == std::future_status::timeout; ++i) {
        pthread_kill(thread.native_handle(), SIGUSR1);
      }
      send_to(sender, kB, "x");
      thread.join();
      EXPECT_EQ(taken.get(), flags == 0 ? "EINTR" : "x") << "with a timeout of " << timeout;
      discard_all(receiver);
    }
  }
}

TEST_F(Interruption, AReceiverSleepsThroughSendsAndSoMissesNoSignal) {
  const int shared = open(kA);
  const int peer = open(kB);
  handle(SIGUSR1, 0);
  Thread receiver([&] { EXPECT_EQ(receive(shared), "EINTR"); });
  const std::string sleeps = receiver.settled_sleeps();
  for (int i = 0; i < 100; ++i) {
    send_to(shared, kB, "x");
    EXPECT_EQ(receive(peer), "x");
  }
  EXPECT_EQ(receiver.settled_sleeps(), sleeps);
  pthread_kill(receiver.handle(), SIGUSR1);
  EXPECT_FALSE(receiver.joins_as_cancelled());
}

TEST_F(Interruption, TimeoutsOfOneSocketEndInTheirOwnOrder) {
  const int fd = open(kA);
  Thread patient([&] { EXPECT_EQ(receive(fd), "x"); });
  patient.settled_sleeps();
  set_option(fd, SOL_SOCKET, SO_RCVTIMEO, timeval{0, 200'000});
  Thread later([&] { EXPECT_EQ(receive(fd), "ETIMEDOUT"); });
  later.settled_sleeps();
  set_option(fd, SOL_SOCKET, SO_RCVTIMEO, timeval{0, 20'000});
  EXPECT_EQ(receive(fd), "ETIMEDOUT");
  EXPECT_FALSE(later.joins_as_cancelled());
  send_to(open(kB), kA, "x");
  EXPECT_FALSE(patient.joins_as_cancelled());
}

TEST_F(Interruption, AHandlerThatInterruptsTheLibraryIsRefusedAndDoesNotHang) {
  static int socket_in_use;
  static std::atomic<int> refusals;
  refusals = 0;
  socket_in_use = open(kA);
  handle(SIGUSR1, 0, [](int) {
    const int before = errno;
    if (error_of(rds_recv(socket_in_use, nullptr, 0, MSG_DONTWAIT)) == EDEADLK) ++refusals;
    errno = before;
  });
  const int sender = open(kB);
  // So the signal comes at the moment when the send makes the descriptor readable.
  const f_owner_ex owner{F_OWNER_TID, gettid()};
  fcntl(socket_in_use, F_SETOWN_EX, &owner);
  fcntl(socket_in_use, F_SETSIG, SIGUSR1);
  fcntl(socket_in_use, F_SETFL, O_ASYNC);
  send_to(sender, kA, "x");
  fcntl(socket_in_use, F_SETFL, 0);
  EXPECT_EQ(refusals, 1);
  EXPECT_EQ(receive(socket_in_use), "x");
}

TEST_F(Interruption, BlockedCallsCanBeCancelled) {
  const int sender = open(kA);
  const int receiver = open(kB);
  rds_test_hold(kHostA, kHostB);
  const int queued = send_until(EAGAIN, sender, kB);
  pollfd entry{receiver, POLLIN, 0};
  const std::function<void()> calls[] = {[&] { rds_recv(receiver, nullptr, 0, 0); },
                                         [&] { send_to(sender, kB, "cancelled"); },
                                         [&] { rds_poll(&entry, 1, kPatienceMs); }};
  for (const auto& call : calls) {
    Thread thread(call);
    thread.settled_sleeps();
    pthread_cancel(thread.handle());
    EXPECT_TRUE(thread.joins_as_cancelled());
  }
  rds_test_release(kHostA, kHostB);
  for (int i = 0; i < queued; ++i) ASSERT_EQ(receive(receiver).size(), 1000U);
  send_to(sender, kB, "next");
  EXPECT_EQ(receive(receiver), "next");
}

TEST_F(Interruption, APendingCancellationActsBeforeASendAndNotWithinOtherCalls) {
  const int receiver = open(kB);
  int sender = -1;
  Thread thread([&] {
    pthread_cancel(pthread_self());
    rds_close(open(kA));
    sender = open(kA);
    send_to(sender, kB, "cancelled");
  });
  EXPECT_TRUE(thread.joins_as_cancelled());
  EXPECT_EQ(send_to(sender, kB, "next"), 0);
  EXPECT_EQ(receive(receiver), "next");
}

TEST_F(Interruption, AThreadThatHasDisabledCancellationKeepsWaiting) {
  const int receiver = open(kB);
  Thread thread([&] {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    EXPECT_EQ(receive(receiver), "x");
  });
  thread.settled_sleeps();
  pthread_cancel(thread.handle());
  thread.settled_sleeps();
  send_to(open(kA), kB, "x");
  EXPECT_FALSE(thread.joins_as_cancelled());
}

}  // namespace
}  // namespace api_test
