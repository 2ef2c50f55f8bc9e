// Two sockets of one address that talk through a ring behave as they do through the host.
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <future>
#include <list>
#include <random>
#include <thread>

#include "rds/api/call.hpp"
#include "rds/client/mailbox_port.hpp"
#include "rds/io/clock.hpp"
#include "tests/attach/processes.hpp"

namespace librds::testing {
namespace {

enum class Hosting : std::uint8_t { kHere, kElsewhere };

std::string numbered_text(int number, std::size_t size = 0) {
  std::string text = std::to_string(number);
  text.resize(std::max(size, text.size()), static_cast<char>('a' + number % 26));
  return text;
}

// Sizes that make a ring wrap and grow.
std::string varied_text(int number) {
  return numbered_text(number, number % 1000 == 999 ? 100'000 : number % 7 * (number % 300));
}

bool shows_readable(const TestSocket& socket, int timeout_ms) {
  pollfd state{socket.fd(), POLLIN, 0};
  return ::poll(&state, 1, timeout_ms) == 1;
}

bool has_ring(const TestSocket& sender) {
  Call call(sender.fd());
  return call.socket().pairs.has_rings();
}

// It does not wait for a rate that a busy machine may not reach.
bool opens_ring(const TestSocket& from, const Endpoint& to) {
  return eventually([&] {
    Call call(from.fd());
    call.lane().update_time();
    return call.open_ring({.to = to}).ok() && call.socket().pairs.has_rings();
  });
}

MailboxPage& page_of(const TestSocket& socket) {
  Call call(socket.fd());
  return static_cast<attach::MailboxPort*>(call.socket().binding())->mailbox()->page();
}

int turn_on(const TestSocket& socket, int option) {
  const int on = 1;
  return rds_setsockopt(socket.fd(), SOL_RDS, option, &on, sizeof on);
}

// The control message that comes with the next message, or zeros.
template <typename Value>
Value receive_control(const TestSocket& socket) {
  alignas(cmsghdr) std::array<char, 256> control{};
  msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
  Value value{};
  if (shows_readable(socket, kPatienceMs) && rds_recvmsg(socket.fd(), &message, 0) == 0) {
    std::memcpy(&value, &control[CMSG_LEN(0)], sizeof value);
  }
  return value;
}

// The ranges of this process's memory that map a part of a ring.
std::vector<MutableBytes> ring_mappings() {
  std::vector<MutableBytes> found;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::byte* start = nullptr;
    std::byte* end = nullptr;
    unsigned long long offset = 0;
    // NOLINTNEXTLINE(cert-err34-c): the kernel has written these numbers.
    std::sscanf(line.c_str(), "%p-%p %*s %llx", &start, &end, &offset);
    if (offset >= ring_offset(0) && line.find("memfd:librds") != std::string::npos) {
      found.emplace_back(start, end);
    }
  }
  return found;
}

class Rings : public Processes, public ::testing::WithParamInterface<Hosting> {
 protected:
  Rings() {
    if (GetParam() == Hosting::kElsewhere) host_.emplace(a_);
  }

  // Opens a ring, and sends enough for both ends to have used it. `take` receives.
  static void pair_up(const TestSocket& from, const Endpoint& to,
                      const std::function<void()>& take) {
    ASSERT_EQ(from.send(to, "0"), 0);
    take();
    ASSERT_TRUE(opens_ring(from, to));
    for (int i = 0; i < 4; ++i) {
      ASSERT_EQ(from.send(to, "0"), 0);
      take();
    }
  }
  void pair_up(const TestSocket& from, const TestSocket& to) const {
    pair_up(from, receiver_, [&] { EXPECT_EQ(to.receive()[0], '0'); });
  }

  const Endpoint sender_{a_, 4000};
  const Endpoint receiver_{a_, 4001};
  std::optional<HostProcess> host_;
};

TEST_P(Rings, CarryMessagesOfAnySizeInOrderBetweenProcesses) {
  constexpr int kCount = 20'000;
  const TestSocket receiver(receiver_);
  Process sender([&](const Line& test) {
    const TestSocket socket(sender_);
    for (int i = 1; i <= kCount; ++i) ASSERT_EQ(socket.send(receiver_, varied_text(i)), 0);
    test.hear();
  });
  for (int i = 1; i <= kCount; ++i) ASSERT_EQ(receiver.receive(), varied_text(i));
  EXPECT_GT(counter("ring_received"), 0U);
  sender.tell();
  EXPECT_TRUE(sender.succeeds());
}

TEST_P(Rings, KeepTheOrderWithMessagesThatGoThroughTheHost) {
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  pair_up(sender, receiver);
  std::list<TestSocket> others;
  std::mt19937 random(1);
  int received = 0;
  for (int sent = 0; sent < 6000; ++sent) {
    if (sent % 500 == 250) {
      // Once a later message has reached another port, the earlier ones are there too.
      ASSERT_TRUE(reaches(sender, others.emplace_back(Endpoint{a_, 0})));
      for (; received < sent; ++received) {
        ASSERT_EQ(receiver.receive(MSG_DONTWAIT), numbered_text(received));
      }
    }
    if (sent % 97 == 0) {
      ASSERT_EQ(sender.send({a_, 4999}, "for nobody"), 0);
    }
    ASSERT_EQ(sender.send(receiver_, numbered_text(sent)), 0);
    if (random() % 3 == 0 && received <= sent) {
      const std::string peeked = receiver.receive(MSG_PEEK);
      ASSERT_EQ(peeked, numbered_text(received++));
      ASSERT_EQ(receiver.receive(), peeked);
    }
  }
  for (; received < 6000; ++received) ASSERT_EQ(receiver.receive(), numbered_text(received));
}

TEST_P(Rings, TheDescriptorShowsEachMessageAndThenNone) {
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  pair_up(sender, receiver);
  for (int i = 0; i < 300; ++i) {
    ASSERT_EQ(sender.send(receiver_, numbered_text(i)), 0);
    ASSERT_TRUE(shows_readable(receiver, kPatienceMs));
    ASSERT_EQ(receiver.receive(i % 2 == 0 ? 0 : MSG_DONTWAIT), numbered_text(i));
  }
  // The host may have been about to show a message that was already being read.
  EXPECT_TRUE(eventually([&] {
    return receiver.receive(MSG_DONTWAIT) == failed(EAGAIN) && !shows_readable(receiver, 0);
  }));
}

TEST_P(Rings, WakeReceiversThatSleep) {
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  pair_up(sender, receiver);
  std::array<std::future<std::string>, 3> answers;
  for (auto& answer : answers) answer = std::async([&] { return receiver.receive(); });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  for (std::size_t i = 0; i < answers.size(); ++i) ASSERT_EQ(sender.send(receiver_, "wake"), 0);
  for (auto& answer : answers) EXPECT_EQ(answer.get(), "wake");
}

TEST_P(Rings, CongestThePortAtItsLimitForEverySender) {
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  const TestSocket other({a_, 4002});
  pair_up(sender, receiver);
  const std::string text(1000, 'x');
  const int sent = sender.congest(receiver_, text);
  if (has_ring(sender)) {
    EXPECT_EQ(sent, kDefaultBufferLimit / text.size() + 1);
  }
  EXPECT_EQ(other.send(receiver_, text, MSG_DONTWAIT), ENOBUFS);

  auto blocked = std::async([&] { return sender.send(receiver_, "last"); });
  for (int i = 0; i < sent; ++i) ASSERT_EQ(receiver.receive(), text);
  EXPECT_EQ(receiver.receive(), "last");
  EXPECT_EQ(blocked.get(), 0);
  EXPECT_TRUE(shows_readable(other, kPatienceMs));
  EXPECT_TRUE(reaches(other, receiver));
}

TEST_P(Rings, CountWhatAClosedReceiverDrops) {
  const TestSocket sender(sender_);
  TestSocket receiver(receiver_);
  ASSERT_EQ(turn_on(sender, RDS_PORT_EVENTS), 0);
  pair_up(sender, receiver);
  for (int i = 0; i < 5; ++i) ASSERT_EQ(sender.send(receiver_, "unread"), 0);
  receiver.close();

  const auto event = receive_control<rds_port_event>(sender);
  EXPECT_EQ(event.state, RDS_PORT_CLOSED);
  EXPECT_EQ(event.dropped, 5U);
  EXPECT_TRUE(reaches(sender, TestSocket(receiver_)));
}

TEST_P(Rings, GivePortEventsThatWereAskedForJustBeforeTheRingOpened) {
  const TestSocket sender(sender_);
  TestSocket receiver(receiver_);
  ASSERT_TRUE(reaches(sender, receiver));
  ASSERT_EQ(turn_on(sender, RDS_PORT_EVENTS), 0);
  ASSERT_TRUE(opens_ring(sender, receiver_));
  for (int i = 0; i < 5; ++i) ASSERT_TRUE(reaches(sender, receiver));
  receiver.close();
  EXPECT_EQ(receive_control<rds_port_event>(sender).state, RDS_PORT_CLOSED);
}

TEST_P(Rings, GivePortEventsThatAnotherHolderHasAskedFor) {
  const TestSocket sender(sender_);
  TestSocket receiver(receiver_);
  pair_up(sender, receiver);
  ASSERT_TRUE(
      Process([&](const Line&) { ASSERT_EQ(turn_on(sender, RDS_PORT_EVENTS), 0); }).succeeds());
  for (int i = 0; i < 5; ++i) ASSERT_TRUE(reaches(sender, receiver));
  receiver.close();
  EXPECT_EQ(receive_control<rds_port_event>(sender).state, RDS_PORT_CLOSED);
}

TEST_P(Rings, ARingThatIsNeverEmptyStarvesNoOtherSender) {
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  const TestSocket other({a_, 4002});
  pair_up(sender, receiver);
  for (int i = 0; i < 3; ++i) ASSERT_EQ(sender.send(receiver_, "busy"), 0);
  ASSERT_EQ(other.send(receiver_, "other"), 0);
  ASSERT_TRUE(reaches(other, other));
  for (int overtaken = 0; receiver.receive() != "other"; ++overtaken) {
    ASSERT_LT(overtaken, 20);
    ASSERT_EQ(sender.send(receiver_, "busy"), 0);
  }
}

TEST_P(Rings, HoldersThatTakeTurnsStarveNoSender) {
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  const TestSocket with_ring({a_, 4002});
  const TestSocket without_ring({a_, 4003});
  const Process holder([&](const Line& test) {
    while (test.hear() != 0) test.tell(receiver.receive() == "other" ? 1 : 0);
  });
  pair_up(sender, receiver);
  pair_up(with_ring, receiver);
  for (int i = 0; i < 4; ++i) ASSERT_EQ(sender.send(receiver_, "busy"), 0);
  // This makes it the busy ring's turn.
  ASSERT_EQ(receiver.receive(), "busy");
  ASSERT_EQ(with_ring.send(receiver_, "other"), 0);
  ASSERT_EQ(without_ring.send(receiver_, "other"), 0);
  ASSERT_TRUE(reaches(without_ring, without_ring));
  std::int64_t others = 0;
  for (int turn = 0; turn < 20; ++turn) {
    for (int i = 0; i < 2; ++i) ASSERT_EQ(sender.send(receiver_, "busy"), 0);
    holder.tell(1);
    others += holder.hear();
    others += receiver.receive() == "other" ? 1 : 0;
  }
  EXPECT_EQ(others, 2);
}

TEST_P(Rings, ReadingEmptyMessagesEndsTheCongestionThatTheyCaused) {
  host_.reset();
  set_setting("RDS_MAX_SOCKET_MESSAGES", "100");
  if (GetParam() == Hosting::kElsewhere) host_.emplace(a_);
  // The host would also notice at its next look for idle rings, a second after the ring opened.
  const auto ends_before_that = [&] {
    const TestSocket sender(sender_);
    const TestSocket receiver(receiver_);
    const Time start = clock_now();
    pair_up(sender, receiver);
    const int sent = sender.congest(receiver_, "");
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    for (int i = 0; i < sent; ++i) EXPECT_EQ(receiver.receive(), "");
    return shows_readable(sender, kPatienceMs) &&
           clock_now() - start < std::chrono::milliseconds(900);
  };
  int tries = 0;
  while (!ends_before_that()) ASSERT_LT(++tries, 10);
}

TEST_P(Rings, GiveNoAbsurdLatency) {
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  const rds_rx_trace_so trace{1, {RDS_MSG_RX_DGRAM_DELIVERED}};
  ASSERT_EQ(rds_setsockopt(receiver.fd(), SOL_RDS, SO_RDS_MSG_RXPATH_LATENCY, &trace, sizeof trace),
            0);
  pair_up(sender, receiver);
  const Time start = clock_now();
  ASSERT_EQ(sender.send(receiver_, ""), 0);
  const auto traced = receive_control<rds_cmsg_rx_trace>(receiver);
  ASSERT_EQ(traced.rx_traces, 1U);
  // The host's clock is that of its round's beginning.
  EXPECT_LT(Duration(traced.rx_trace[0]), clock_now() - start + std::chrono::seconds(1));
}

TEST_P(Rings, ANewRingDoesNotMakeAFullSocketReadable) {
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  ASSERT_EQ(receiver.set(SO_SNDBUF, 1), 0);
  pair_up(TestSocket({a_, 4002}), receiver);
  ASSERT_EQ(receiver.receive(MSG_DONTWAIT), failed(EAGAIN));
  ASSERT_TRUE(reaches(sender, receiver));
  const std::string text(1500, 'x');
  ASSERT_EQ(receiver.send({b_, 4000}, text), 0);
  ASSERT_TRUE(opens_ring(sender, receiver_));
  for (pollfd state{receiver.fd(), POLLOUT, 0}; ::poll(&state, 1, 0) == 1;) {
    ASSERT_EQ(receiver.send({b_, 4000}, text.substr(0, 500), MSG_DONTWAIT), 0);
  }
  EXPECT_FALSE(shows_readable(receiver, 0));
}

TEST_P(Rings, ASenderLeavesAloneANumberThatItsReceiverNoLongerHas) {
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  const UniqueFd duplicate(::dup(receiver.fd()));
  pair_up(sender, receiver);
  ASSERT_EQ(sender.send(receiver_, "first"), 0);
  ASSERT_TRUE(shows_readable(receiver, kPatienceMs));
  ASSERT_TRUE(eventually([&] { return receiver.receive(MSG_DONTWAIT) == "first"; }));
  // The socket is full, and no call on it has shown that yet.
  page_of(receiver).send_limit = 0;

  std::array<int, 2> ends{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends.data()), 0);
  const UniqueFd near(ends[0]);
  const UniqueFd far(ends[1]);
  ASSERT_EQ(::dup2(near.get(), receiver.fd()), receiver.fd());
  EXPECT_EQ(sender.send(receiver_, "second"), 0);
  char byte = 0;
  EXPECT_EQ(::read(far.get(), &byte, 1), -1);
  ASSERT_EQ(::dup2(duplicate.get(), receiver.fd()), receiver.fd());
  EXPECT_EQ(receiver.receive(), "second");
}

TEST_P(Rings, ASpinDoesNotOutlastANewTimeout) {
  set_setting("RDS_SPIN_US", "1000000");
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  pair_up(sender, receiver);
  // After a change of any option, the next call is an ordinary one. If it has to wait, it lets
  // later ones spin.
  ASSERT_EQ(receiver.set(SO_REUSEADDR, 0), 0);
  auto waited = std::async([&] { return receiver.receive(); });
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  ASSERT_EQ(sender.send(receiver_, "late"), 0);
  ASSERT_EQ(waited.get(), "late");

  ASSERT_EQ(sender.send(receiver_, "there"), 0);
  ASSERT_TRUE(shows_readable(receiver, kPatienceMs));
  const timeval timeout{0, 10'000};
  ASSERT_EQ(rds_setsockopt(receiver.fd(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout), 0);
  ASSERT_EQ(receiver.receive(), "there");
  const Time start = clock_now();
  EXPECT_EQ(receiver.receive(), failed(ETIMEDOUT));
  EXPECT_LT(clock_now() - start, std::chrono::seconds(1));
}

TEST_P(Rings, ASocketWhoseMutexIsBrokenFailsAndFreesItsPort) {
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  pair_up(sender, receiver);
  pthread_mutex_t& mutex = page_of(sender).mutex;
  // Nobody declares it consistent after its owner's death, unless the library gets there first.
  ASSERT_TRUE(eventually([&] {
    Process([&](const Line&) { ::_exit(::pthread_mutex_lock(&page_of(sender).mutex)); }).succeeds();
    const int locked = ::pthread_mutex_lock(&mutex);
    ::pthread_mutex_unlock(&mutex);
    return locked == EOWNERDEAD;
  }));

  EXPECT_EQ(sender.send(receiver_, "unguarded", MSG_DONTWAIT), EHOSTDOWN);
  EXPECT_EQ(sender.receive(MSG_DONTWAIT), failed(EHOSTDOWN));
  const TestSocket next;
  ASSERT_TRUE(eventually([&] { return next.bind(sender_) == 0; }));
  EXPECT_TRUE(reaches(next, receiver));
}

TEST_P(Rings, AChildThatAHandlerForksInASendDoesNotRepeatIt) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer reports what the fork handlers do inside a signal handler";
#endif
  constexpr std::size_t kSize = 100;
  static void* buffer = nullptr;
  static pid_t child = -1;
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  SocketAddress name = receiver_.to_sockaddr();
  for (const bool sends_several : {false, true}) {
    pair_up(sender, receiver);
    buffer = ::mmap(nullptr, kSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    iovec piece{buffer, kSize};
    mmsghdr message{{&name.any, name.length, &piece, 1}};
    const auto earlier = std::signal(SIGSEGV, [](int) {
      ::mprotect(buffer, kSize, PROT_READ);
      child = ::fork();
    });
    const ssize_t sent = sends_several ? rds_sendmmsg(sender.fd(), &message, 1, 0)
                                       : rds_sendmsg(sender.fd(), &message.msg_hdr, 0);
    if (child == 0) ::_exit(0);
    std::signal(SIGSEGV, earlier);
    ::munmap(buffer, kSize);
    int status = -1;
    ASSERT_EQ(::waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    EXPECT_GT(sent, 0);
    EXPECT_EQ(receiver.receive(), std::string(kSize, '\0'));
    ASSERT_TRUE(reaches(sender, receiver));
  }
}

TEST_P(Rings, EndForAReceiverThatWantsEveryEdge) {
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  pair_up(sender, receiver);
  ASSERT_EQ(turn_on(receiver, RDS_EVERY_EDGE), 0);
  const UniqueFd set(::epoll_create1(EPOLL_CLOEXEC));
  epoll_event event{EPOLLIN | EPOLLET, {}};
  ASSERT_EQ(::epoll_ctl(set.get(), EPOLL_CTL_ADD, receiver.fd(), &event), 0);
  for (int i = 0; i < 3; ++i) {
    ASSERT_EQ(sender.send(receiver_, "edge"), 0);
    ASSERT_EQ(::epoll_wait(set.get(), &event, 1, kPatienceMs), 1);
  }
  EXPECT_FALSE(has_ring(sender));
}

TEST_P(Rings, AForkedHolderReadsWhatAKilledSenderHasLeft) {
  const TestSocket receiver(receiver_);
  Process sender([&](const Line& test) {
    const TestSocket socket(sender_);
    pair_up(socket, receiver_, [] {});
    for (int i = 1; i <= 100; ++i) ASSERT_EQ(socket.send(receiver_, numbered_text(i)), 0);
    test.tell();
    test.hear();
  });
  std::string first = receiver.receive();
  while (first[0] == '0') first = receiver.receive();
  sender.hear();
  sender.kill();
  Process holder([&](const Line&) {
    for (int i = 2; i <= 50; ++i) ASSERT_EQ(receiver.receive(), numbered_text(i));
  });
  EXPECT_TRUE(holder.succeeds());
  for (int i = 51; i <= 100; ++i) ASSERT_EQ(receiver.receive(), numbered_text(i));
}

TEST_P(Rings, ASendersGarbageHarmsOnlyItsOwnMessages) {
  const TestSocket receiver(receiver_);
  const TestSocket honest({a_, 4002});
  pair_up(honest, receiver);
  for (int seed = 0; seed < 3; ++seed) {
    Process sender([&](const Line& test) {
      const TestSocket socket({a_, static_cast<std::uint16_t>(5000 + seed)});
      pair_up(socket, receiver_, [] {});
      ASSERT_EQ(socket.send(receiver_, "ready"), 0);
      test.hear();
      std::mt19937 random(seed);
      for (const MutableBytes memory : ring_mappings()) {
        for (std::byte& byte : memory) byte = static_cast<std::byte>(random());
      }
      test.tell();
      test.hear();
    });
    while (receiver.receive() != "ready") continue;
    sender.tell();
    sender.hear();
    EXPECT_EQ(receiver.receive(MSG_DONTWAIT), failed(EAGAIN));
    for (int i = 0; i < 100; ++i) ASSERT_TRUE(reaches(honest, receiver));
    sender.kill();
  }
  EXPECT_GT(counter("attach_bad_client"), 0U);
}

TEST_P(Rings, ThreadsOnSocketsOfTheirOwnNeedNoSharedLock) {
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  // A thread that is held up for long finds that its ring has lapsed, and has to begin again.
  const auto talks_while_locked = [&] {
    pair_up(sender, receiver);
    std::future<bool> talk;
    const std::lock_guard lock(Library::mutex());
    talk = std::async(
        [&] { return sender.send(receiver_, "hello") == 0 && receiver.receive() == "hello"; });
    const bool is_done = talk.wait_for(std::chrono::milliseconds(500)) == std::future_status::ready;
    const Unlocked unlocked(Library::mutex());
    return talk.get() && is_done;
  };
  int tries = 0;
  while (!talks_while_locked()) ASSERT_LT(++tries, 20);
}

TEST_P(Rings, ManyThreadsSendToOneSocketWhileOptionsChange) {
  constexpr int kSenders = 4;
  constexpr int kCount = 3000;
  const TestSocket receiver(receiver_);
  std::vector<std::future<void>> senders;
  senders.reserve(kSenders);
  for (int index = 0; index < kSenders; ++index) {
    senders.push_back(std::async([&, index] {
      const TestSocket socket({a_, 0});
      for (int i = 0; i < kCount; ++i) {
        ASSERT_EQ(socket.send(receiver_, numbered_text(i * kSenders + index, 20)), 0);
      }
    }));
  }
  std::array<int, kSenders> next{};
  for (int i = 0; i < kSenders * kCount; ++i) {
    const int number = std::stoi(receiver.receive());
    ASSERT_EQ(number / kSenders, next[number % kSenders]++);
    if (i % 5000 == 4999) {
      ASSERT_EQ(receiver.set(SO_RCVBUF, 100'000 + i), 0);
    }
  }
}

TEST_P(Rings, AnIdleRingGivesItsMemoryBack) {
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  pair_up(sender, receiver);
  ASSERT_FALSE(ring_mappings().empty());
  EXPECT_TRUE(eventually(
      [&] { return receiver.receive(MSG_DONTWAIT) == failed(EAGAIN) && ring_mappings().empty(); }));
  EXPECT_TRUE(reaches(sender, receiver));
}

INSTANTIATE_TEST_SUITE_P(Hosted, Rings, ::testing::Values(Hosting::kHere));
INSTANTIATE_TEST_SUITE_P(Attached, Rings, ::testing::Values(Hosting::kElsewhere));

class RingsWithoutHost : public Rings {};

TEST_P(RingsWithoutHost, LoseNothingWhenTheHostIsKilled) {
  const TestSocket sender(sender_);
  const TestSocket receiver(receiver_);
  pair_up(sender, receiver);
  for (int i = 0; i < 100; ++i) ASSERT_EQ(sender.send(receiver_, numbered_text(i)), 0);
  host_->stop();
  for (int i = 100; i < 200; ++i) ASSERT_EQ(sender.send(receiver_, numbered_text(i)), 0);
  host_->kill();
  for (int i = 200; i < 2000; ++i) ASSERT_EQ(sender.send(receiver_, numbered_text(i)), 0);
  ASSERT_TRUE(shows_readable(receiver, kPatienceMs));
  for (int i = 0; i < 2000; ++i) ASSERT_EQ(receiver.receive(), numbered_text(i));
  pair_up(sender, receiver);
}

TEST_P(RingsWithoutHost, AStreamOutlivesOneHostAfterAnother) {
  constexpr int kHosts = 4;
  constexpr int kCountForEach = 10'000;
  set_setting("RDS_HOST", "never");
  const TestSocket receiver(receiver_);
  Process sender([&](const Line& test) {
    const TestSocket socket(sender_);
    for (int i = 0; i < kHosts * kCountForEach; ++i) {
      ASSERT_EQ(socket.send(receiver_, varied_text(i)), 0);
    }
    test.hear();
  });
  bool has_had_ring = false;
  for (int i = 0; i < kHosts * kCountForEach; ++i) {
    ASSERT_EQ(receiver.receive(), varied_text(i));
    if (i % kCountForEach != kCountForEach / 2) continue;
    has_had_ring |= !ring_mappings().empty();
    host_->kill();
    host_.emplace(a_, [] { set_setting("RDS_HOST", "auto"); });
  }
  EXPECT_TRUE(has_had_ring);
  sender.tell();
  EXPECT_TRUE(sender.succeeds());
}

INSTANTIATE_TEST_SUITE_P(Attached, RingsWithoutHost, ::testing::Values(Hosting::kElsewhere));

}  // namespace
}  // namespace librds::testing
