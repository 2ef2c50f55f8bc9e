// Programs on two addresses send numbered messages all to all, while their hosts come and go.
// CHAOS_ENDS sets how many times a host ends.
#include <sys/mman.h>

#include <algorithm>
#include <csignal>
#include <list>
#include <random>
#include <thread>

#include "rds/api/library.hpp"
#include "rds/client/daemon.hpp"
#include "rds/io/clock.hpp"
#include "tests/attach/processes.hpp"

namespace librds::testing {
namespace {

using namespace std::chrono_literals;

constexpr int kOnEachAddress = 16;
constexpr int kPrograms = 2 * kOnEachAddress;
constexpr std::uint16_t kFirstPort = 4000;
// A program sends no further ahead of what another has read than this.
constexpr std::uint64_t kWindow = 4;

struct Board {
  using Counts = std::array<std::array<std::atomic<std::uint64_t>, kPrograms>, kPrograms>;

  Counts sent;  // By sender, and then by receiver
  Counts received;
  std::atomic<int> bound;
  std::atomic<bool> stops_sending;
  std::atomic<bool> ends;
  std::atomic<bool> has_failed;
};

std::string compose(int sender, std::uint64_t number) {
  const std::size_t padding = number % 97 == 0 ? 20'000 : number % 200;
  return std::string(concat(sender, " ", number, " ")) +
         std::string(padding, static_cast<char>('a' + number % 26));
}

enum class Hosts : std::uint8_t { kDaemons, kPrograms };

class Chaos : public Processes, public ::testing::WithParamInterface<Hosts> {
 protected:
  Chaos() {
    set_setting("RDS_LOG", "error");
    set_setting("RDS_LINGER_MS", "5");
    set_setting("RDS_SPIN_US", "0");
  }
  ~Chaos() override { ::munmap(&board_, sizeof board_); }

  Endpoint endpoint_of(int program) const {
    return {program < kOnEachAddress ? a_ : b_, static_cast<std::uint16_t>(kFirstPort + program)};
  }

  void talk(int self) const {
    // The programs that are checked must live, so they leave the hosting to others.
    set_setting("RDS_HOST", "never");
    const TestSocket socket({endpoint_of(self)});
    const int owns_path = self % 4 == 1 ? 1 : 0;
    ASSERT_EQ(rds_setsockopt(socket.fd(), SOL_RDS, RDS_OWN_PATH, &owns_path, sizeof owns_path), 0);
    ++board_.bound;
    ASSERT_TRUE(eventually([&] { return board_.bound == kPrograms; }));
    for (const Time end = clock_now() + 20min; !board_.ends && clock_now() < end;) {
      for (int other = 0; other < kPrograms && !board_.stops_sending; ++other) {
        std::atomic<std::uint64_t>& sent = board_.sent[self][other];
        if (sent - board_.received[self][other] >= kWindow) continue;
        const int code = socket.send(endpoint_of(other), compose(self, sent), MSG_DONTWAIT);
        ASSERT_TRUE(code == 0 || code == EAGAIN || code == ENOBUFS) << rds_last_error();
        if (code == 0) ++sent;
      }
      // The pauses are timed between two of them, which must not be short of a core.
      std::this_thread::sleep_for(self % kOnEachAddress == 0 ? 1ms : 20ms);
      pollfd state{socket.fd(), POLLIN, 0};
      ::poll(&state, 1, 20);
      for (std::string text; (text = socket.receive(MSG_DONTWAIT)) != failed(EAGAIN);) {
        ASSERT_FALSE(text.starts_with("failed")) << rds_last_error();
        const int sender = std::stoi(text);
        ASSERT_EQ(text, compose(sender, board_.received[sender][self]));
        ++board_.received[sender][self];
      }
    }
  }

  // A daemon, or a program that has a socket there and so takes over when the host has gone.
  void start_host(std::list<Process>& hosts, const Address& address) const {
    hosts.emplace_back([&](const Line& test) {
      std::optional<TestSocket> socket;
      if (GetParam() == Hosts::kPrograms) {
        socket.emplace(Endpoint{address, 0});
      } else {
        const std::lock_guard lock(Library::mutex());
        ASSERT_TRUE(attach::host_address(**Library::get(), address).ok());
      }
      test.tell();
      test.hear();
    });
  }

  static std::list<Process>::iterator find_host(std::list<Process>& hosts, const Address& address,
                                                std::uint16_t tcp_port) {
    auto found = hosts.end();
    eventually([&] {
      const auto connection = attach::HostConnection::open(attach::node_name(tcp_port, address));
      if (!connection.ok()) return false;
      const pid_t pid = attach::Credentials::of_peer(connection->descriptor()).pid;
      return (found = std::ranges::find(hosts, pid, &Process::pid)) != hosts.end();
    });
    return found;
  }

  // Until a message that was sent after this call began has arrived, each way between the two.
  Duration wait_for_traffic() const {
    const Time start = clock_now();
    const std::uint64_t there = board_.sent[0][kOnEachAddress];
    const std::uint64_t back = board_.sent[kOnEachAddress][0];
    while ((board_.received[0][kOnEachAddress] <= there ||
            board_.received[kOnEachAddress][0] <= back) &&
           !board_.has_failed && clock_now() - start < 1ms * kPatienceMs) {
      std::this_thread::sleep_for(500us);
    }
    return clock_now() - start;
  }

  std::uint64_t total(const Board::Counts& counts) const {
    std::uint64_t sum = 0;
    for (const auto& row : counts) {
      for (const auto& count : row) sum += count;
    }
    return sum;
  }

  Board& board_ = *new (::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE,
                               MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Board{};
};

TEST_P(Chaos, NothingIsLostRepeatedOrReordered) {
  const char* setting = std::getenv("CHAOS_ENDS");
  const int ends = setting != nullptr ? std::stoi(setting) : 30;
  const std::array addresses{a_, b_};
  std::array<std::list<Process>, 2> hosts;
  for (int side = 0; side < 2; ++side) {
    for (int i = 0; i < (GetParam() == Hosts::kPrograms ? 3 : 1); ++i) {
      start_host(hosts[side], addresses[side]);
      hosts[side].back().hear();
    }
  }
  std::list<Process> programs;
  for (int self = 0; self < kPrograms; ++self) {
    programs.emplace_back([&](const Line&) {
      talk(self);
      if (HasFailure()) board_.has_failed = true;
    });
  }
  wait_for_traffic();

  std::mt19937 random(::getpid());
  std::vector<Duration> pauses;
  for (int end = 0; end < ends && !board_.has_failed; ++end) {
    const std::size_t side = random() % 2;
    const auto host = find_host(hosts[side], addresses[side], tcp_port_);
    ASSERT_NE(host, hosts[side].end());
    if (random() % 3 == 0) {
      host->tell();
      host->wait_status();
    }
    hosts[side].erase(host);
    start_host(hosts[side], addresses[side]);
    // Otherwise the next end may find the successor in the middle of its take-over.
    if (random() % 3 != 0) pauses.push_back(wait_for_traffic());
    std::this_thread::sleep_for(1us * (random() % 3000));
  }

  wait_for_traffic();
  board_.stops_sending = true;
  EXPECT_TRUE(eventually(
      [&] { return board_.has_failed || total(board_.received) == total(board_.sent); }));
  board_.ends = true;
  for (Process& program : programs) EXPECT_TRUE(program.succeeds());
  ASSERT_FALSE(pauses.empty());
  std::ranges::sort(pauses);
  std::puts(concat(ends, " ends, ", total(board_.received), " messages; pauses in ms: median ",
                   pauses[pauses.size() / 2] / 1ms, ", longest ", pauses.back() / 1ms)
                .c_str());
}

INSTANTIATE_TEST_SUITE_P(, Chaos, ::testing::Values(Hosts::kDaemons, Hosts::kPrograms),
                         [](const auto& hosts) {
                           return hosts.param == Hosts::kDaemons ? "Daemons" : "Programs";
                         });

}  // namespace
}  // namespace librds::testing
