#include "tests/api/threads.hpp"

#include <fcntl.h>

#include <atomic>

#include "tests/api/loop.hpp"

namespace api_test {
namespace {

constexpr int kMessagesPerSender = 3000;
constexpr int kSenders = 2;

struct Numbered {
  int sender;
  int number;
  std::array<char, 200> filler;
};

class EightThreads {
 public:
  EightThreads(const rds::Address& from, const rds::Address& to)
      : from_(from), to_(to), sender_(open_small(from)), receiver_(open_small(to)) {}

  void run() {
    {
      const std::array<std::jthread, 8> threads{std::jthread([this] { send_all(0); }),
                                                std::jthread([this] { send_all(1); }),
                                                std::jthread([this] { receive_all(0); }),
                                                std::jthread([this] { receive_all(MSG_DONTWAIT); }),
                                                std::jthread([this] { poll_all(); }),
                                                std::jthread([this] { use_doomed(); }),
                                                std::jthread([this] { use_doomed(); }),
                                                std::jthread([this] { close_doomed(); })};
    }
    EXPECT_EQ(std::count(arrivals_.begin(), arrivals_.end(), 1), std::ssize(arrivals_));
    EXPECT_EQ(rds_close(sender_) | rds_close(receiver_), 0);
  }

 private:
  // Small buffers and short timeouts, so that calls often wait and often give up.
  static int open_small(const rds::Address& local) {
    const int fd = rds_socket(AF_RDS, SOCK_SEQPACKET, 0);
    for (const int name : {SO_SNDBUF, SO_RCVBUF}) set_option(fd, SOL_SOCKET, name, 8192);
    for (const int name : {SO_SNDTIMEO, SO_RCVTIMEO}) {
      set_option(fd, SOL_SOCKET, name, timeval{0, 10'000});
    }
    EXPECT_EQ(bind_to(fd, local), 0) << rds_last_error();
    return fd;
  }

  bool goes_on() const {
    return (received_ < kSenders * kMessagesPerSender || closes_ < 20) &&
           std::chrono::steady_clock::now() < deadline_;
  }

  void send_all(int sender) {
    for (Numbered next{sender, 0, {}}; next.number < kMessagesPerSender && goes_on();) {
      const int error = send_to(sender_, to_, {reinterpret_cast<char*>(&next), sizeof next});
      if (error == 0) ++next.number;
      ASSERT_TRUE(error == 0 || error == ETIMEDOUT) << rds_last_error();
    }
  }

  void receive_all(int flags) {
    std::array<int, kSenders> last{-1, -1};
    while (goes_on()) {
      pollfd entry{receiver_, POLLIN, 0};
      if (flags == MSG_DONTWAIT) poll(&entry, 1, 10);
      Numbered message{};
      if (rds_recv(receiver_, &message, sizeof message, flags) != sizeof message) continue;
      EXPECT_LT(std::exchange(last.at(message.sender), message.number), message.number);
      ++arrivals_.at(message.sender * kMessagesPerSender + message.number);
      ++received_;
    }
  }

  void poll_all() {
    while (goes_on()) {
      std::array<pollfd, 2> entries{{{receiver_, POLLIN, 0}, {doomed_, POLLIN, 0}}};
      EXPECT_GE(rds_poll(entries.data(), entries.size(), 5), 0) << rds_last_error();
      std::this_thread::sleep_for(100us);
    }
  }

  void use_doomed() {
    while (goes_on()) {
      const int fd = doomed_;
      for (const int error :
           {send_to(fd, to_.with_port(9), "to nobody"), error_of(rds_recv(fd, nullptr, 0, 0))}) {
        EXPECT_TRUE(error == 0 || error == ETIMEDOUT || error == EBADF) << strerror(error);
      }
      std::this_thread::sleep_for(100us);
    }
  }

  // Its number is one that nothing else takes, so a late call can only find it closed or renewed.
  void close_doomed() {
    while (goes_on()) {
      const int original = open_small(from_.with_port(0));
      doomed_ = rds_fcntl(original, F_DUPFD, 500);
      EXPECT_EQ(rds_close(original), 0);
      std::this_thread::sleep_for(2ms);
      EXPECT_EQ(rds_close(doomed_), 0);
      if (++closes_ % 8 == 0) rds_test_drop(from_.host().c_str(), to_.host().c_str());
    }
  }

  const rds::Address from_;
  const rds::Address to_;
  const int sender_;
  const int receiver_;
  const std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + 120s;
  std::atomic<int> doomed_ = -1;
  std::atomic<int> closes_ = 0;
  std::atomic<int> received_ = 0;
  std::array<std::atomic<int>, kSenders * kMessagesPerSender> arrivals_{};
};

}  // namespace

void run_eight_threads(const rds::Address& from, const rds::Address& to) {
  EightThreads(from, to).run();
}

}  // namespace api_test
