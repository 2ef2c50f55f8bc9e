// Tests with several processes. The test's own is one of them, and the others are forked from it.
#pragma once

#include <gtest/gtest.h>
#include <rds/rds.h>

#include <functional>
#include <string>
#include <vector>

#include "rds/base/address.hpp"
#include "rds/base/text.hpp"
#include "rds/base/types.hpp"

namespace librds::testing {

inline constexpr int kPatienceMs = 90'000;

// One end of the line between the test and a process, over which they keep in step.
class Line {
 public:
  explicit Line(int fd) : fd_(fd) {}
  int descriptor() const { return fd_; }
  void tell(std::int64_t value = 0) const;
  // Throws if the other end has gone, or stays silent.
  std::int64_t hear() const;

 protected:
  int fd_;
};

// Runs the body in a child, which has a library of its own and so reads the settings anew. It
// inherits the sockets that the test has open.
class Process : public Line, Pinned {
 public:
  explicit Process(const std::function<void(const Line&)>& body);
  ~Process();

  pid_t pid() const { return pid_; }
  // Each returns once it has happened.
  void kill();
  void stop() const;
  void resume() const;
  int wait_status();
  // Whether the body ran to its end without a failed expectation.
  bool succeeds() { return wait_status() == 0; }

 private:
  pid_t pid_ = -1;
};

// Hosts the address, after `prepare`, until it is told something.
class HostProcess : public Process {
 public:
  explicit HostProcess(
      const Address& address, const std::function<void()>& prepare = [] {});
  bool ends_well();
};

class TestSocket : Pinned {
 public:
  TestSocket();
  // Throws if it cannot bind.
  explicit TestSocket(const Endpoint& local);
  ~TestSocket() { close(); }

  int fd() const { return fd_; }
  void close();
  // These return 0, or the errno.
  int bind(const Endpoint& local) const;
  int send(const Endpoint& to, std::string_view text, int flags = 0) const;
  int set(int name, int value) const;
  // The message, or what `failed` gives for the errno.
  std::string receive(int flags = 0) const;
  // Sends to the port until it is congested, and returns how many went.
  int congest(const Endpoint& to, std::string_view text) const;

 private:
  int fd_;
};

std::string failed(int code);
::testing::AssertionResult reaches(const TestSocket& from, const TestSocket& to);
::testing::AssertionResult last_error_has(std::string_view words);
bool eventually(const std::function<bool()>& condition);
void set_setting(const char* name, const std::string& value);

// Those of this process, and of the hosts that will answer it.
std::vector<rds_info_node> nodes();
std::vector<rds_info_link> tcp_links();
std::uint64_t counter(std::string_view name);

// Gives each test a TCP port and addresses of its own.
class Processes : public ::testing::Test {
 protected:
  Processes();
  ~Processes() override;

  static Address address(int number);

  const std::uint16_t tcp_port_;
  const Address a_ = address(1);
  const Address b_ = address(2);
};

}  // namespace librds::testing
