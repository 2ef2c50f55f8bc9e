// The calls and attachment while allocations fail at random, in the host and in its client.

#include <array>
#include <atomic>
#include <cstdlib>
#include <new>

#include "tests/attach/processes.hpp"

namespace {

// One in this many of the library's allocations fails; none if it is 0.
std::atomic<unsigned> failure_odds = 0;
std::atomic<std::uint64_t> draws = 0;
std::atomic<std::uint64_t> failures = 0;
// True on the background thread, which runs nothing else.
thread_local bool is_in_library = true;

void* allocate(std::size_t size) {
  const unsigned odds = failure_odds;
  if (odds != 0 && is_in_library) {
    std::uint64_t mixed = ++draws * 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 31) * 0xbf58476d1ce4e5b9;
    if ((mixed >> 32) % odds == 0) {
      ++failures;
      return nullptr;
    }
  }
  return std::malloc(size == 0 ? 1 : size);
}

}  // namespace

void* operator new(std::size_t size) {
  void* block = allocate(size);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return allocate(size);
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }

namespace librds::testing {
namespace {

constexpr unsigned kOdds = 12;
constexpr int kMostTries = 100'000;

void fail_allocations(unsigned odds) {
  is_in_library = false;
  failure_odds = odds;
}

// Repeats a call for as long as it says that memory ran out, and returns its result.
auto with_retries(auto call) {
  is_in_library = true;
  auto result = call();
  for (int i = 0; i < kMostTries && result < 0 && errno == ENOMEM; ++i) result = call();
  is_in_library = false;
  return result;
}

// The same port every time, so a bind that has failed must have left it free.
int open_bound(const Endpoint& local) {
  const int fd = with_retries([] { return rds_socket(AF_RDS, SOCK_SEQPACKET, 0); });
  const SocketAddress name = local.to_sockaddr();
  EXPECT_EQ(with_retries([&] { return rds_bind(fd, &name.any, name.length); }), 0)
      << rds_last_error();
  return fd;
}

// Sends numbers in batches, and expects each of them once and in order.
void expect_exact_delivery(int from, int to, const Endpoint& destination) {
  constexpr int kCount = 8;
  SocketAddress name = destination.to_sockaddr();
  std::array<int, kCount> numbers{};
  std::array<iovec, kCount> pieces{};
  std::array<mmsghdr, kCount> messages{};
  for (int i = 0; i < kCount; ++i) {
    numbers[i] = i;
    pieces[i] = {&numbers[i], sizeof(int)};
    messages[i].msg_hdr = {&name.any, name.length, &pieces[i], 1};
  }
  for (int sent = 0; sent < kCount;) {
    const int more =
        with_retries([&] { return rds_sendmmsg(from, &messages[sent], kCount - sent, 0); });
    ASSERT_GT(more, 0) << rds_last_error();
    sent += more;
  }
  int number = -1;
  for (int i = 0; i < kCount; ++i) {
    ASSERT_GT(with_retries([&] { return rds_recv(to, &number, sizeof number, 0); }), 0);
    ASSERT_EQ(number, i);
  }
  EXPECT_EQ(with_retries([&] { return rds_recv(to, &number, sizeof number, MSG_DONTWAIT); }), -1);
}

void use_sockets(const Address& address) {
  for (int round = 0; round < 100 && !::testing::Test::HasFailure(); ++round) {
    const int from = open_bound({address, 4000});
    const int to = open_bound({address, 4001});
    expect_exact_delivery(from, to, {address, 4001});
    EXPECT_EQ(with_retries([&] { return rds_close(from); }), 0);
    EXPECT_EQ(with_retries([&] { return rds_close(to); }), 0);
  }
}

using NoMemory = Processes;

TEST_F(NoMemory, AProgramThatHostsLosesAndRepeatsNothing) {
  EXPECT_TRUE(Process([&](const Line&) {
                fail_allocations(kOdds);
                use_sockets(a_);
                EXPECT_GT(failures, 0U);
              }).succeeds());
}

TEST_F(NoMemory, AClientLosesAndRepeatsNothing) {
  HostProcess host(a_);
  EXPECT_TRUE(Process([&](const Line&) {
                fail_allocations(kOdds);
                use_sockets(a_);
                EXPECT_GT(failures, 0U);
              }).succeeds());
  EXPECT_TRUE(host.ends_well());
}

TEST_F(NoMemory, AHostAnswersEveryRequestAndKeepsEveryMessage) {
  Process host([&](const Line& test) {
    const TestSocket keeper({a_, 1000});
    fail_allocations(kOdds);
    test.tell();
    test.hear();
    EXPECT_GT(failures, 0U);
  });
  host.hear();
  use_sockets(a_);
  host.tell();
  EXPECT_TRUE(host.succeeds());
}

TEST_F(NoMemory, AnInheritedSocketOutlastsAShortageAtItsHost) {
  const TestSocket shared({a_, 4000});
  Process child([&](const Line& test) {
    test.hear();
    const int code = shared.send({a_, 4000}, "early");
    EXPECT_TRUE(code == 0 || code == ENOMEM) << rds_last_error();
    test.tell();
    test.hear();
    EXPECT_TRUE(code != 0 || shared.receive() == "early");
    EXPECT_TRUE(reaches(shared, shared)) << rds_last_error();
  });
  fail_allocations(1);
  child.tell();
  child.hear();
  fail_allocations(0);
  child.tell();
  EXPECT_TRUE(child.succeeds());
}

TEST_F(NoMemory, AProcessThatTakesOverLosesAndRepeatsNothing) {
  set_setting("RDS_LOG", "error");
  for (int round = 0; round < 20; ++round) {
    HostProcess host(a_);
    Process client([&](const Line& test) {
      const TestSocket socket({a_, 4000});
      for (int i = 0; i < 50; ++i) ASSERT_EQ(socket.send({a_, 4000}, std::to_string(i)), 0);
      draws = 1000 * round;
      fail_allocations(kOdds);
      test.tell();
      test.hear();
      for (int i = 50; i < 100; ++i) ASSERT_EQ(socket.send({a_, 4000}, std::to_string(i)), 0);
      for (int i = 0; i < 100; ++i) ASSERT_EQ(socket.receive(), std::to_string(i));
    });
    client.hear();
    host.kill();
    client.tell();
    ASSERT_TRUE(client.succeeds());
  }
}

}  // namespace
}  // namespace librds::testing
