// Host names, routes and port ranges. The linker sends this program's getaddrinfo and connect
// through the two wrappers below, so that no test asks a name server or depends on a route.
#include <set>

#include "tests/cpp/fixture.hpp"

extern "C" {
int __real_getaddrinfo(const char* name, const char* service, const addrinfo* hints, addrinfo** to);
int __real_connect(int fd, const sockaddr* to, socklen_t size);

int __wrap_getaddrinfo(const char* name, const char* service, const addrinfo* hints,
                       addrinfo** to) {
  addrinfo numeric = *hints;
  numeric.ai_flags |= AI_NUMERICHOST;
  if (name == std::string_view("busy.test")) return EAI_AGAIN;
  if (name != std::string_view("both.test")) return __real_getaddrinfo(name, service, &numeric, to);
  __real_getaddrinfo("fd00::7", service, &numeric, to);
  return __real_getaddrinfo("10.0.0.7", service, &numeric, &(*to)->ai_next);
}

// Only 127.0.0.0/8 has a route.
int __wrap_connect(int fd, const sockaddr* to, socklen_t size) {
  rds_peer_address address{};
  std::memcpy(&address, to, std::min<std::size_t>(size, sizeof address));
  if (rds::Address(address).host().starts_with("127.")) return __real_connect(fd, to, size);
  errno = ENETUNREACH;
  return -1;
}
}

namespace rds::test {
namespace {

using CppOpening = TwoSockets;

TEST_F(CppOpening, ANameResolvesToItsFirstIpv4Address) {
  EXPECT_EQ(Address::resolve("both.test", 7), Address("10.0.0.7:7"));
  EXPECT_EQ(Address::resolve("both.test:4000"), Address("10.0.0.7:4000"));
  EXPECT_EQ(Address::resolve("[fd00::1]:4000"), Address("fd00::1", 4000));
  EXPECT_EQ(thrown([] { Address::resolve("missing.test", 1); }), ENOENT);
  EXPECT_EQ(thrown([] { Address::resolve("busy.test", 1); }), EAGAIN);
  EXPECT_EQ(thrown([] { Address::resolve(":1"); }), EINVAL);
  EXPECT_EQ(thrown([] { Address::resolve({"both.test\0x", 11}, 1); }), EINVAL);
}

TEST_F(CppOpening, TowardsAPeerTakesTheSourceOfTheRoute) {
  Socket server = open({"127.0.0.9", 4000});
  Socket client = Socket::towards(server.address());
  EXPECT_EQ(client.address().host(), "127.0.0.1");
  client.send("connected");
  EXPECT_EQ(server.receive().from, client.address());
}

TEST_F(CppOpening, TheLoopTransportNeedsNoRoute) {
  Socket client = Socket::towards(kBob, {.first_port = 7, .last_port = 7});
  client.send("connected");
  EXPECT_EQ(bob.receive().from, kBob.with_port(7));
}

TEST_F(CppOpening, AFailureSetsTheCodeAndLeavesTheSocketClosed) {
  std::error_code error;
  EXPECT_EQ(Socket(kAlice, error).fd(), -1);
  EXPECT_EQ(error, std::errc::address_in_use);
  EXPECT_EQ(Socket::towards({"224.0.0.1", 1}, {}, error).fd(), -1);
  EXPECT_EQ(error, std::errc::invalid_argument);
  Socket socket(kAlice.with_port(0), error);
  EXPECT_FALSE(error);
  socket.close();
  socket.cancel(kBob, error);
  EXPECT_EQ(error, std::errc::bad_file_descriptor);
  alice.cancel(kBob, error);
  EXPECT_FALSE(error);
}

TEST_F(CppOpening, PortZeroDrawsFromTheRangeUntilItIsFull) {
  const OpenOptions range{.transport = Transport::kTcp, .first_port = 3998, .last_port = 4002};
  std::vector<Socket> sockets(4);
  std::set<int> ports;
  for (Socket& socket : sockets) {
    socket = Socket(kAlice.with_port(0), range);
    EXPECT_EQ(socket.transport(), Transport::kTcp);
    ports.insert(socket.address().port());
  }
  EXPECT_EQ(ports, (std::set{3998, 3999, 4001, 4002}));
  EXPECT_EQ(thrown([&] { return Socket(kAlice.with_port(0), range); }), EADDRINUSE);
  EXPECT_EQ(last_error(), "no port from first_port to last_port is free");
  EXPECT_EQ(rds_close(-1), -1);
  EXPECT_EQ(last_error(), rds_last_error());

  EXPECT_EQ(Socket(kAlice.with_port(9), range).address().port(), 9);
  EXPECT_EQ(Socket(kAlice.with_port(0), {.first_port = 65535}).address().port(), 65535);
  EXPECT_EQ(thrown([] { return Socket(kAlice.with_port(0), {.first_port = 0}); }), EINVAL);
  EXPECT_EQ(thrown([] { return Socket(kAlice.with_port(0), {.last_port = 1}); }), EINVAL);
}

TEST_F(CppOpening, ASocketFromBeforeAResetLeavesTheNextOneAlone) {
  std::array<std::uint64_t, 2> memory{};
  // From one reset to the next, the same calls get the same descriptor and the same cookie.
  const auto start_afresh = [&] {
    rds_test_reset();
    Socket socket = open(kAlice, Transport::kRdma);
    Region region = socket.register_memory(memory);
    return std::pair(std::move(socket), std::move(region));
  };
  auto [old_socket, old_region] = start_afresh();
  auto [socket, region] = start_afresh();
  ASSERT_EQ(socket.fd(), old_socket.fd());
  old_region = Region();
  old_socket.close();
  socket.send(kAlice, "still open", {.operation = Share{region.cookie()}});
  EXPECT_EQ(socket.receive().cookie, region.cookie());
}

}  // namespace
}  // namespace rds::test
