// For tests of the C API on the loop transport. Each test gets a library that has just started.
#pragma once

#include <gtest/gtest.h>
#include <rds/testing.h>

#include <cstring>
#include <functional>
#include <future>
#include <rds/rds.hpp>
#include <thread>

namespace api_test {

using namespace std::chrono_literals;

inline constexpr int kPatienceMs = 60'000;
inline constexpr const char* kHostA = "10.0.0.1";
inline constexpr const char* kHostB = "10.0.0.2";
inline const rds::Address kA(kHostA, 4000);
inline const rds::Address kB(kHostB, 5000);

// 0 for a call that succeeded.
inline int error_of(long result) { return result < 0 ? errno : 0; }

inline bool last_error_has(const char* words) {
  return std::strstr(rds_last_error(), words) != nullptr;
}

inline bool eventually(const std::function<bool()>& condition) {
  for (int waited = 0; waited < kPatienceMs; ++waited) {
    if (condition()) return true;
    std::this_thread::sleep_for(1ms);
  }
  return false;
}

template <typename Value>
int set_option(int fd, int level, int name, const Value& value) {
  return error_of(rds_setsockopt(fd, level, name, &value, sizeof value));
}

inline int bind_to(int fd, const rds::Address& local) {
  const rds_peer_address name = local.native();
  return error_of(rds_bind(fd, &name.any, local.native_size()));
}

inline int send_to(int fd, const rds::Address& to, std::string_view text, int flags = 0) {
  const rds_peer_address name = to.native();
  return error_of(rds_sendto(fd, text.data(), text.size(), flags, &name.any, to.native_size()));
}

template <typename Value>
int send_with(int fd, const rds::Address& to, std::string_view text, int type, const Value& value,
              int flags = 0) {
  rds_peer_address name = to.native();
  iovec piece{const_cast<char*>(text.data()), text.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof value)> control{};
  const cmsghdr header{CMSG_LEN(sizeof value), SOL_RDS, type};
  std::memcpy(control.data(), &header, sizeof header);
  std::memcpy(&control[CMSG_LEN(0)], &value, sizeof value);
  const msghdr message{&name, to.native_size(), &piece, 1, control.data(), control.size(), 0};
  return error_of(rds_sendmsg(fd, &message, flags));
}

// The next receive has to bring this control message.
template <typename Value>
Value receive_control(int fd, int type, int flags = 0) {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Value))> control{};
  msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
  EXPECT_EQ(error_of(rds_recvmsg(fd, &message, flags)), 0) << rds_last_error();
  EXPECT_EQ(reinterpret_cast<cmsghdr*>(control.data())->cmsg_type, type);
  Value value;
  std::memcpy(&value, &control[CMSG_LEN(0)], sizeof value);
  return value;
}

// The datagram, or the errno's name.
inline std::string receive(int fd, int flags = 0) {
  const ssize_t size = rds_recv(fd, nullptr, 0, flags | MSG_PEEK | MSG_TRUNC);
  if (size < 0) return strerrorname_np(errno);
  std::string text(size, '\0');
  EXPECT_EQ(rds_recv(fd, text.data(), text.size(), flags), size);
  return text;
}

inline std::uint64_t counter(const char* name) { return rds::counters().at(name); }

class Loop : public testing::Test {
 protected:
  void SetUp() override {
    set("RDS_TRANSPORT", "loop");
    set("RDS_LINGER_MS", "0");
    ASSERT_EQ(rds_test_reset(), 0);
  }
  void TearDown() override {
    EXPECT_EQ(rds_test_reset(), 0);
    for (const char* variable : variables_) unsetenv(variable);
  }

  void set(const char* variable, const char* value) {
    variables_.push_back(variable);
    setenv(variable, value, 1);
  }

  // Blocking calls give up after a minute. The end of the test closes the socket.
  static int open(const rds::Address& local, int transport = RDS_TRANS_NONE) {
    const int fd = rds_socket(AF_RDS, SOCK_SEQPACKET, 0);
    const timeval patience{kPatienceMs / 1000, 0};
    EXPECT_EQ(set_option(fd, SOL_SOCKET, SO_RCVTIMEO, patience), 0);
    EXPECT_EQ(set_option(fd, SOL_SOCKET, SO_SNDTIMEO, patience), 0);
    if (transport != RDS_TRANS_NONE) set_option(fd, SOL_RDS, SO_RDS_TRANSPORT, transport);
    EXPECT_EQ(bind_to(fd, local), 0) << rds_last_error();
    return fd;
  }

  // Sends until the errno comes, and returns how many messages were accepted.
  static int send_until(int error, int fd, const rds::Address& to) {
    const std::string text(1000, 'x');
    int count = 0;
    while (count < 10'000 && send_to(fd, to, text, MSG_DONTWAIT) == 0) ++count;
    EXPECT_EQ(send_to(fd, to, text, MSG_DONTWAIT), error);
    return count;
  }

  static int discard_all(int fd) {
    int count = 0;
    while (rds_recv(fd, nullptr, 0, MSG_DONTWAIT) >= 0) ++count;
    return count;
  }

 private:
  std::vector<const char*> variables_;
};

}  // namespace api_test
