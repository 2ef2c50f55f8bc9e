// Two sockets on the loop transport, and a way to see what a call throws.
#pragma once

#include <gtest/gtest.h>
#include <rds/testing.h>

#include <cstdlib>
#include <rds/rds.hpp>

namespace rds::test {

using namespace std::chrono_literals;

inline const Address kAlice("10.0.0.1", 4000);
inline const Address kBob("10.0.0.2", 4001);

// The errno that `call` throws, or 0.
template <typename Call>
int thrown(Call call) {
  try {
    static_cast<void>(call());
  } catch (const std::system_error& error) {
    return error.code().value();
  }
  return 0;
}

// Sends until the receiver's port is congested, and returns how many messages it has to read.
inline int congest(Socket& sender, Socket& receiver) {
  receiver.set_receive_buffer(4096);
  const std::string page(4096, 'x');
  std::error_code error;
  int sent = 0;
  for (; sent < 500 && !error; sent += !error) {
    sender.send(receiver.address(), page, {.wait = false}, error);
    rds_poll(nullptr, 0, sent);
  }
  EXPECT_EQ(error, std::errc::no_buffer_space);
  return sent;
}

class TwoSockets : public testing::Test {
 protected:
  explicit TwoSockets(Transport transport = Transport::kAuto) {
    setenv("RDS_TRANSPORT", "loop", 1);
    setenv("RDS_LINGER_MS", "0", 1);
    rds_test_reset();
    alice = open(kAlice, transport);
    bob = open(kBob, transport);
  }

  static Socket open(const Address& address, Transport transport = Transport::kAuto) {
    Socket socket(address, transport);
    socket.set_receive_timeout(60s);
    return socket;
  }

  static void hold() { ASSERT_EQ(rds_test_hold("10.0.0.1", "10.0.0.2"), 0); }
  static void release() { ASSERT_EQ(rds_test_release("10.0.0.1", "10.0.0.2"), 0); }

  Socket alice;
  Socket bob;
};

}  // namespace rds::test
