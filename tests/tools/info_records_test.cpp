// The records that the library gives to rds-info, and to other readers.
#include <chrono>
#include <ctime>
#include <thread>

#include "apps/common/info.hpp"
#include "apps/rds-info/snapshot.hpp"
#include "tests/tools/tool_testing.hpp"

namespace librds::tools::info {
namespace {

class InfoRecords : public OnLoop {
 protected:
  static Endpoint at(const char* host, std::uint16_t port) {
    return Endpoint::resolve(host).with_port(port);
  }

  static void send(const RdsSocket& from, const Endpoint& to, std::size_t size) {
    from.never_linger();
    const std::string payload(size, 'x');
    ASSERT_EQ(rds_sendto(from.fd(), payload.data(), size, 0, to.data(), to.size()), size)
        << rds_last_error();
  }

  static bool eventually(auto condition) {
    for (int looks = 0; looks < 60'000; ++looks) {
      if (condition()) return true;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return false;
  }

  // All zeros if the port is not listed.
  static rds_info_port port(std::uint16_t number) {
    const auto ports = read_info<rds_info_port>(RdsSocket(), RDS_INFO_PORTS);
    const auto found = std::ranges::find(ports, number, &rds_info_port::port);
    return found == ports.end() ? rds_info_port{} : *found;
  }

  static rds_path_info path_from(const Endpoint& local) {
    for (const auto& record : read_info<ConnectionWithPath>(RdsSocket(), RDS6_INFO_CONN_PATHS)) {
      if (local.same_host(Endpoint(in6_addr(record.connection.local_addr)))) return record.path;
    }
    return {};
  }

  const Endpoint here_ = at("10.0.0.1", 4001);
  const Endpoint there_ = at("10.0.0.2", 4002);
};

TEST_F(InfoRecords, APortShowsItsQueuesAndCongestion) {
  const RdsSocket sender(here_, 0);
  const RdsSocket receiver(there_, 0);
  ASSERT_TRUE(receiver.set_option(SOL_SOCKET, SO_RCVBUF, 4096));
  ASSERT_EQ(rds_test_hold("10.0.0.1", "10.0.0.2"), 0);
  send(sender, there_, 100);
  send(sender, there_, 5000);
  EXPECT_EQ(port(4001).unacked_messages, 2U);
  EXPECT_EQ(port(4001).unacked_bytes, 5100U);
  EXPECT_EQ(address_text(port(4002).address), "10.0.0.2");
  EXPECT_EQ(port(4002).is_bound, 1);
  EXPECT_EQ(port(4002).is_congested, 0);

  ASSERT_EQ(rds_test_release("10.0.0.1", "10.0.0.2"), 0);
  ASSERT_TRUE(eventually([] { return port(4002).unread_messages == 2; }));
  EXPECT_EQ(port(4002).unread_bytes, 5100U);
  EXPECT_EQ(port(4002).is_congested, 1);
  EXPECT_TRUE(eventually([] { return port(4001).unacked_bytes == 0; }));

  for (int count = 0; count < 2; ++count) ASSERT_EQ(rds_recv(receiver.fd(), nullptr, 0, 0), 0);
  EXPECT_EQ(port(4002).unread_bytes, 0U);
  EXPECT_EQ(port(4002).is_congested, 0);
}

TEST_F(InfoRecords, APortKeepsItsCountOfDropsAcrossBinds) {
  const RdsSocket sender(here_, 0);
  {
    const RdsSocket receiver(there_, 0);
    send(sender, there_, 1);
    ASSERT_TRUE(eventually([] { return port(4002).unread_messages == 1; }));
  }
  EXPECT_EQ(port(4002).dropped_messages, 1U);
  send(sender, there_, 1);
  ASSERT_TRUE(eventually([] { return port(4002).dropped_messages == 2; }));
  EXPECT_EQ(port(4002).is_bound, 0);

  const RdsSocket successor(there_, 0);
  EXPECT_EQ(port(4002).is_bound, 1);
  EXPECT_EQ(port(4002).dropped_messages, 2U);
  EXPECT_EQ(port(4001).dropped_messages, 0U);
}

TEST_F(InfoRecords, APathTellsWhenItCameUpAndWasLost) {
  // The library's wall clock follows the steady one, and so may differ a little from the system's.
  const std::time_t before = std::time(nullptr) - 60;
  const RdsSocket sender(here_, 0);
  const RdsSocket receiver(there_, 0);
  send(sender, there_, 1);
  const auto is_up = [&] { return path_from(here_).flags == RDS_INFO_CONNECTION_FLAG_CONNECTED; };
  ASSERT_TRUE(eventually(is_up));
  const rds_path_info first = path_from(here_);
  EXPECT_GE(+first.attempt_time, before);
  EXPECT_GE(+first.connect_time, +first.attempt_time);
  EXPECT_LE(+first.connect_time, std::time(nullptr) + 60);
  EXPECT_GE(+first.connect_attempts, 1U);
  EXPECT_EQ(+first.reset_time, 0);

  ASSERT_EQ(rds_test_drop("10.0.0.1", "10.0.0.2"), 0);
  send(sender, there_, 1);
  EXPECT_TRUE(eventually([&] { return path_from(here_).reset_time >= first.connect_time; }));
  EXPECT_TRUE(eventually(is_up));
}

// The offsets are those of include/rds.h in rds-tools 2.3.11.
TEST_F(InfoRecords, PathsHaveOraclesLayoutAndNumbers) {
  const RdsSocket ipv4(here_, 0);
  const RdsSocket ipv6(at("fd00::1", 4001), 0);
  send(ipv4, there_, 1);
  send(ipv6, at("fd00::2", 4002), 1);
  const InfoBytes only_ipv4 = read_info_bytes(ipv4, 10020);
  ASSERT_EQ(only_ipv4.record_size, 50 + 3 * sizeof(long) + 13);
  ASSERT_EQ(only_ipv4.bytes.size(), only_ipv4.record_size);
  const in6_addr peer = there_.ipv6();
  EXPECT_EQ(std::memcmp(&only_ipv4.bytes[16], &peer, sizeof peer), 0);
  EXPECT_EQ(printable(&only_ipv4.bytes[32], 16), "loopback");
  EXPECT_EQ(only_ipv4.bytes[49], std::byte{1});
  EXPECT_EQ(read_info_bytes(ipv4, 10021).bytes.size(), 2 * only_ipv4.record_size);
}

TEST_F(InfoRecords, AProgramWithTheFirstReleasesRecordsReadsThem) {
  struct FirstNode {
    in6_addr address;
    std::uint32_t scope;
    std::int32_t pid;
    std::uint32_t sockets, connections;
    char program[16], transports[16], io[16], io_reason[160];
  };
  struct FirstLink {
    in6_addr local, remote;
    std::uint64_t next_tx, next_rx, reconnects, unacked_messages, unacked_bytes;
    std::uint32_t scope;
    std::uint16_t version;
    std::uint8_t transport, tos, service_level, state, peer_kind, reserved[5];
    char last_error[256];
  };
  static_assert(sizeof(FirstNode) == offsetof(rds_info_node, certificate_expiry));
  static_assert(sizeof(FirstLink) == offsetof(rds_info_link, cipher));

  const RdsSocket sender(here_, 0);
  const RdsSocket other(there_, 0);
  send(sender, at("10.0.0.3", 1), 30);
  send(sender, at("10.0.0.4", 1), 40);
  const auto nodes = read_info<FirstNode>(sender, RDS_INFO_NODES);
  ASSERT_EQ(nodes.size(), 2U);
  EXPECT_EQ(address_text(nodes[1].address), "10.0.0.2");
  EXPECT_STREQ(nodes[1].transports, "loop");
  const auto links = read_info<FirstLink>(sender, RDS_INFO_LINKS);
  ASSERT_EQ(links.size(), 2U);
  EXPECT_EQ(address_text(links[1].remote), "10.0.0.4");
  EXPECT_EQ(links[1].unacked_bytes, 40U);
  EXPECT_EQ(links[1].transport, RDS_TRANS_LOOP);
}

}  // namespace
}  // namespace librds::tools::info
