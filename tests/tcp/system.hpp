// For tests through the public API on real sockets. The test's own process never starts librds:
// each node lives in a child, which reads the settings anew.
#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <atomic>
#include <functional>
#include <rds/rds.hpp>
#include <string>

#include "tests/tcp/frames.hpp"

namespace librds::tcp {

using namespace std::chrono_literals;

// Waits up to a minute.
[[nodiscard]] bool eventually(const std::function<bool()>& condition);

// Whether this run of the tests is the one with a shared key.
bool is_over_tls();

// Calls a function of OpenSSL. The tests do not link it, so that they can also be a program that
// does not use it.
template <typename Result = void>
Result call_openssl(const char* name, auto... arguments) {
  void* function = ::dlsym(::dlopen("libssl.so.3", RTLD_NOW), name);
  if (function == nullptr) throw std::runtime_error(name);
  return reinterpret_cast<Result (*)(decltype(arguments)...)>(function)(arguments...);
}

// Runs the body in a new process, which exits in the ordinary way.
class Child : Pinned {
 public:
  explicit Child(const std::function<void()>& body);
  ~Child();

  // Waits for it. False if an expectation failed there, or a signal ended it.
  [[nodiscard]] bool succeeds();
  // Does not wait.
  bool has_failed() const;
  // Returns once it has stopped.
  void stop() const;

 private:
  pid_t pid_;
};

// A number that the children made afterwards share with their parent.
class SharedCount : Pinned {
 public:
  SharedCount();
  ~SharedCount() { ::munmap(count_, sizeof *count_); }

  int get() const { return *count_; }
  void add(int amount = 1) { *count_ += amount; }
  [[nodiscard]] bool reaches(int value) const;

 private:
  std::atomic<int>* count_;
};

// A blocking RDS socket with large buffers. Its calls throw when they fail or take a minute.
class RdsSocket : Pinned {
 public:
  explicit RdsSocket(const rds::Address& local, int receive_buffer = 8 << 20);
  ~RdsSocket() { rds_close(fd_); }

  int fd() const { return fd_; }
  // Returns 0 or an errno.
  int try_send(const rds::Address& to, std::string_view text, int flags = MSG_DONTWAIT) const;
  void send(const rds::Address& to, std::string_view text) const;
  std::string receive(int flags = 0);
  bool has_input() const;

  std::uint64_t counter(std::string_view name) const;
  rds_info_node node() const;
  rds_info_link link(const rds::Address& peer) const;

 private:
  int fd_;
  std::vector<char> buffer_;
};

// One of the system's TCP sockets, blocking.
class TcpSocket {
 public:
  static TcpSocket listen(const rds::Address& local);
  // Empty if the connection is refused.
  static TcpSocket connect(const rds::Address& from, const rds::Address& to);

  TcpSocket() = default;
  TcpSocket(TcpSocket&& other) noexcept { *this = std::move(other); }
  TcpSocket& operator=(TcpSocket&& other) noexcept;
  ~TcpSocket();  // NOLINT(*-exception-escape)

  explicit operator bool() const { return fd_ >= 0; }
  int fd() const { return fd_; }
  TcpSocket accept() const;
  // Over TLS it shakes hands as a caller with the key, and what follows is encrypted.
  void act_as_member();
  bool write(std::string_view bytes) const;
  // Empty at the end of the stream.
  std::string read_some() const;
  std::optional<TestFrame> read_frame();
  void read_to_end() const;
  void reset();

 private:
  explicit TcpSocket(int fd);

  int fd_ = -1;
  void* ssl_ = nullptr;
  std::string pending_;
};

// Sends `count` messages of 0 bytes to 1 MiB, and checks that the peer's arrive once, intact and in
// order.
struct Exchange {
  int count = 2000;
  std::function<void(int number)> before_send = [](int) {};
  std::function<void(int number)> after_receive = [](int) {};
  std::function<std::size_t(int number)> size_of = mixed_size;
  std::function<bool()> goes_on = [] { return false; };  // Beyond `count`.

  static std::size_t mixed_size(int number);
  void run(RdsSocket& socket, const rds::Address& peer) const;
};

// The parameter is the value of RDS_IO.
class TcpSystem : public testing::TestWithParam<const char*> {
 protected:
  using Side = std::function<void(RdsSocket& socket, const rds::Address& peer)>;

  void SetUp() override;
  void TearDown() override;

  void set(const char* variable, const std::string& value);
  // Loopback addresses that no other test uses, in rising order, with the RDS or the TCP port.
  static rds::Address host(int number, std::uint16_t port = kDataPort);
  static rds::Address listener(int number);
  static void run_alone(const std::function<void()>& body) { EXPECT_TRUE(Child(body).succeeds()); }
  // Runs the side on host 1 and on host 2, once both are bound, and `meanwhile` in this process.
  void run_pair(
      const Side& side, const std::function<void()>& meanwhile = [] {});
  // Runs the body in a network namespace of its own, or skips the test.
  static void run_isolated(const std::function<void()>& body);

  std::array<rds::Address, 2> pair_{host(1), host(2)};

 private:
  std::vector<const char*> variables_;
};

}  // namespace librds::tcp
