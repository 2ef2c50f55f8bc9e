// What the lab checks of RDMA besides traffic: privileges, limits and leaks.
//
//   rdma-cases serve LOCAL [setuid|short_of_memory]   echoes until a case has ended
//   rdma-cases CASE LOCAL PEER [COUNT]                with the cases in `main`
#include <dlfcn.h>
#include <rds/testing.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <future>
#include <iostream>
#include <numeric>
#include <random>
#include <rds/rds.hpp>
#include <thread>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::uint16_t kPort = 4200;
constexpr auto kPatience = 60s;
constexpr std::size_t kRegionWords = 8192;

// For operator new, which then fails at random in the library's own thread.
std::atomic<bool> memory_is_short;
std::atomic<int> failed_allocations;

void require(bool condition, const std::string& complaint) {
  if (!condition) throw std::runtime_error(complaint);
}

void await(auto condition, const std::string& complaint, Clock::duration limit = kPatience) {
  for (const auto end = Clock::now() + limit; !condition(); std::this_thread::sleep_for(100ms)) {
    require(Clock::now() < end, complaint);
  }
}

// A line of /proc/self/status, such as "VmPin:".
long kib_of(const std::string& field) {
  std::ifstream status("/proc/self/status");
  long kib = -1;
  for (std::string word; status >> word;) {
    if (word == field) status >> kib;
  }
  return kib;
}

long open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

void drop_root() { require(::setuid(65534) == 0, "setuid failed"); }

// Word n of its region holds n.
void serve(const char* local, const std::string& mode) {
  std::vector<std::uint64_t> words(kRegionWords);
  std::iota(words.begin(), words.end(), 0);
  rds::Socket socket({local, kPort});
  const rds::Region region = socket.register_memory(words);
  if (mode == "setuid") drop_root();
  memory_is_short = mode == "short_of_memory";
  while (true) {
    // A call that waited would do the library's thread's work.
    if (pollfd readable{socket.fd(), POLLIN}; memory_is_short) ::poll(&readable, 1, -1);
    std::error_code error;
    const rds::Message request = socket.receive({.wait = !memory_is_short}, error);
    if (error == std::errc::resource_unavailable_try_again) continue;
    require(!error, rds::last_error());
    if (request.text() == "end") break;
    if (request.text() == "hello") {
      socket.send(request.from, request.data, {.operation = rds::Share{region.cookie()}});
    } else if (!request.data.empty()) {
      socket.send(request.from, request.data);
    }
  }
  if (!memory_is_short.exchange(false)) return;
  // The scenario counts what is left, and then ends the process.
  std::cout << failed_allocations << " allocations failed" << std::endl;
  ::pause();
}

class Client {
 public:
  Client(const char* local, const char* peer, int count)
      : local_(local), peer_(peer), count_(count), socket_(open(0)) {}

  // The server may not have bound its port yet. Late answers go to a socket that is closed.
  void greet() {
    rds::Socket socket = open(0);
    socket.set_receive_timeout(500ms);
    await(
        [&] {
          socket.send(server(), std::string_view("hello"));
          std::error_code error;
          cookie_ = socket.receive({}, error).cookie.value_or(rds::Cookie{});
          return !error;
        },
        "the server does not answer");
  }
  void end() { socket_.send(server(), std::string_view("end")); }

  // Each thread has credentials of its own after setuid, so two take turns.
  void after_setuid() {
    greet();
    const std::uint64_t before = counter("conn_established");
    drop_root();
    echo(socket_, 100'000);
    rds::Socket fresh = open(1);
    echo(fresh, 100'000);
    if (count_ == 0)
      require(counter("conn_established") == before + 1, "setuid broke a connection");
    for (int round = 0; round < count_; ++round) {
      const auto reconnect = [&] {
        require(rds_test_drop(local_, peer_) == 0, "cannot drop the connection");
        echo(socket_, 100'000);
        read(kRegionWords);
      };
      std::async(round % 2 == 0 ? std::launch::async : std::launch::deferred, reconnect).get();
    }
    require(counter("conn_established") > before + count_, "the connection was not dropped");
  }

  void reconnects() {
    greet();
    for (int round = 0; round < count_; ++round) {
      require(rds_test_drop(local_, peer_) == 0, "cannot drop the connection");
      echo(socket_, 10'000);
    }
  }

  // As a daemon that has more than it can do, the stub takes calls and answers none.
  void late_ibacm() {
    const int stub = ::socket(AF_UNIX, SOCK_STREAM, 0);
    const sockaddr_un name{AF_UNIX, "/run/ibacm.sock"};
    require(::bind(stub, reinterpret_cast<const sockaddr*>(&name), sizeof name) == 0 &&
                ::listen(stub, 8) == 0,
            "cannot stand in for ibacm");
    greet();
    rds::Socket other = open(1);
    echo(other, 100);
    ::unlink(name.sun_path);
    ::close(stub);
  }

  void connections() {
    greet();
    std::vector<rds::Socket> sockets;
    for (int tos = 0; tos < count_; ++tos) echo(sockets.emplace_back(open(tos)), 100);
    const long before = kib_of("VmPin:");
    const std::string burst = text(2'000'000 / count_);
    for (rds::Socket& socket : sockets) socket.send(server(), burst);
    for (rds::Socket& socket : sockets) {
      require(socket.receive().text() == burst, "an echo was damaged");
    }
    const auto links = rds::info<rds_info_link>(RDS_INFO_LINKS);
    const auto is_up = [](const rds_info_link& link) { return link.state == RDS_LINK_UP; };
    require(std::ranges::count_if(links, is_up) == count_, "not all connections are up");
    std::cout << count_ << " connections lock " << before << " KiB, and " << kib_of("VmPin:")
              << " after a burst" << std::endl;
    await([&] { return kib_of("VmPin:") <= before; }, "the burst's memory was not given back");
    std::vector<std::byte> memory(128 << 10);
    const rds::Region region = socket_.register_memory(memory);
  }

  // The server has to admit one connection only.
  void rejected() {
    greet();
    rds::Socket refused = open(16);
    refused.set_linger(0s);
    refused.send(server(), text(1));
    await([&] { return counter("ib_rejected") >= 10; }, "nothing was rejected");
    const long locked = kib_of("VmPin:");
    const long resident = kib_of("VmRSS:");
    long most_locked = 0;
    await(
        [&] {
          most_locked = std::max(most_locked, kib_of("VmPin:"));
          return std::cmp_greater_equal(counter("ib_rejected"), count_);
        },
        "too few attempts were rejected", kPatience + count_ * 100ms);
    std::cout << count_ << " rejects: locked " << locked << " to at most " << most_locked
              << " KiB, resident " << resident << " to " << kib_of("VmRSS:") << std::endl;
    // A reading may or may not meet an attempt's queue pair, which locks up to 132 KiB.
    require(most_locked <= locked + 2 * 132 && kib_of("VmRSS:") <= resident + 1024, "memory grew");
    echo(socket_, 100);
  }

  // It needs RDS_IB_REUSE_KEYS.
  void without_registering() {
    const auto registrations =
        reinterpret_cast<unsigned (*)()>(::dlsym(RTLD_DEFAULT, "imitation_registrations"));
    require(registrations != nullptr, "this case needs a profile");
    greet();
    std::vector<std::uint64_t> words(kRegionWords + 100);
    const rds::Region region = socket_.register_memory(words);
    const unsigned before = registrations();
    const std::span<std::uint64_t> inside = std::span(words).subspan(7, kRegionWords);
    require(operate(rds::Read{cookie_, inside}) == rds::Completion::kSuccess && inside[1] == 1 &&
                inside.back() == kRegionWords - 1,
            "a read into a region failed");
    read(512);
    for (std::uint64_t round = 0; round < 20; ++round) {
      std::uint64_t old = 0;
      require(operate(rds::FetchAdd{cookie_, 3, &old, 8}) == rds::Completion::kSuccess &&
                  old == 1 + 3 * round,
              "an atomic failed");
    }
    require(registrations() == before, "an operation registered memory");
  }

  // Until the profile has broken the connection COUNT times.
  void through_faults() {
    greet();
    const long descriptors = open_descriptors();
    const std::uint64_t before = counter("conn_established");
    const auto end = Clock::now() + kPatience;
    while (counter("conn_established") < before + count_) {
      require(Clock::now() < end, "too few faults came");
      try_to_read(kRegionWords);
      echo(socket_, 5000);
    }
    await([&] { return try_to_read(kRegionWords); }, "every read is dropped");
    await([&] { return open_descriptors() == descriptors; }, "a descriptor has leaked");
  }

  // The child outlives the parent's next use of every buffer.
  void forks() {
    greet();
    const pid_t child = ::fork();
    if (child == 0) ::_exit(::pause());
    echo(socket_, 500'000);
    read(kRegionWords);
    ::kill(child, SIGKILL);
    ::waitpid(child, nullptr, 0);
  }

 private:
  static std::uint64_t counter(const std::string& name) { return rds::counters().at(name); }
  rds::Address server() const { return {peer_, kPort}; }

  rds::Socket open(int tos) const {
    rds::Socket socket({local_, 0});
    socket.set_tos(tos);
    socket.set_receive_timeout(kPatience);
    return socket;
  }

  std::string text(std::size_t size) {
    std::string letters(size, ' ');
    std::ranges::generate(letters, [&] { return static_cast<char>(random_()); });
    return letters;
  }

  void echo(rds::Socket& socket, std::size_t size) {
    const std::string sent = text(size);
    socket.send(server(), sent);
    require(socket.receive().text() == sent, "an echo was damaged");
  }

  rds::Completion::Status operate(const auto& operation) {
    socket_.send(server(), {}, {.operation = operation});
    return socket_.receive().completions.at(0).status;
  }

  void read(std::size_t count) { require(try_to_read(count), "a read was dropped"); }

  bool try_to_read(std::size_t count) {
    std::vector<std::uint64_t> words(count);
    const rds::Completion::Status status = operate(rds::Read{cookie_, words});
    if (status == rds::Completion::kDropped) return false;
    require(status == rds::Completion::kSuccess, "a read gave status " + std::to_string(status));
    for (std::size_t at = 0; at < count; ++at) require(words[at] == at, "a read was damaged");
    return true;
  }

  const char* local_;
  const char* peer_;
  int count_;
  rds::Socket socket_;
  rds::Cookie cookie_{};
  std::minstd_rand random_;
};

}  // namespace

// The library has to see these in place of the C++ runtime's.
#pragma GCC visibility push(default)

void* operator new(std::size_t size) {
  static std::minstd_rand random;
  const bool fails = memory_is_short && ::syscall(SYS_gettid) != ::getpid() && random() % 10 == 0;
  failed_allocations += fails ? 1 : 0;
  void* block = fails ? nullptr : std::malloc(std::max<std::size_t>(size, 1));
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::size_t /*size*/) noexcept {
  std::free(block);
}

#pragma GCC visibility pop

int main(int count, char** words) try {
  require(count >= 3, "usage: rdma-cases serve LOCAL [MODE] | CASE LOCAL PEER [COUNT]");
  if (words[1] == std::string("serve")) {
    serve(words[2], count > 3 ? words[3] : "");
    return 0;
  }
  const std::map<std::string, void (Client::*)()> cases{
      {"after_setuid", &Client::after_setuid},
      {"late_ibacm", &Client::late_ibacm},
      {"connections", &Client::connections},
      {"rejected", &Client::rejected},
      {"without_registering", &Client::without_registering},
      {"through_faults", &Client::through_faults},
      {"forks", &Client::forks},
      {"reconnects", &Client::reconnects}};
  require(count >= 4 && cases.contains(words[1]), "there is no such case");
  Client client(words[2], words[3], count > 4 ? std::stoi(words[4]) : 0);
  (client.*cases.at(words[1]))();
  client.end();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "rdma-cases: " << error.what() << '\n';
  return 1;
}
