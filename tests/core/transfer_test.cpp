// One-sided operations and memory regions.
#include "tests/core/fixture.hpp"

namespace librds::test {
namespace {

class Transfers : public CoreTest {
 protected:
  int begin(Socket& socket, Transfer transfer, std::uint16_t port = kPeerPort) {
    transfer.key = 99;
    transfer.local = {memory};
    return send(socket, {.to = {kPeer, port}, .transfer = &transfer}, {});
  }
  void complete(TransferStatus status) {
    const Transfer* oldest = link().transfers.at(0);
    link().transfers.erase(link().transfers.begin());
    connection().handle_transfer_done(*oldest, status);
    flush();
  }
  static std::string reports(Socket& socket) {
    static constexpr std::array kNames{"success", "remote", "cancelled", "dropped", "other"};
    std::string text;
    for (TransferNotice notice; socket.take_transfer_notices({&notice, 1}) == 1;) {
      text += concat(notice.token, " ", kNames.at(static_cast<int>(notice.status)), ";");
    }
    return text;
  }
  std::uint32_t add_region(Socket& socket, RegionRequest request = {}) {
    request.memory = memory;
    const Result<std::uint64_t> cookie = socket.register_region(request);
    return cookie.ok() ? static_cast<std::uint32_t>(*cookie) : 0;
  }

  std::array<std::byte, 64> memory{};
};

TEST_F(Transfers, PrecedeTheirMessageAndAreReportedOnceWhicheverEndsFirst) {
  Socket& socket = start_with_librds();
  begin(socket, {.notify = true, .token = 1});
  EXPECT_EQ(wire(), "transfer 1 | seq=1 ack=0 len=0 4000>5000");
  EXPECT_EQ(wire::decode_extensions(link().last_frame.header.extensions).rdma_key, 99U);
  complete(TransferStatus::kSuccess);
  receive_ack(1);

  begin(socket, {.notify = true, .token = 2});
  receive_ack(2);
  EXPECT_EQ(reports(socket), "1 success;");
  complete(TransferStatus::kSuccess);
  EXPECT_EQ(reports(socket), "2 success;");
  EXPECT_TRUE(socket.is_drained());
}

TEST_F(Transfers, ASilentOneSendsNoMessage) {
  Socket& socket = start_with_librds();
  begin(socket, {.silent = true, .notify = true, .token = 1});
  send(socket);
  EXPECT_EQ(wire(), "transfer 1 | seq=1 ack=0 len=1 4000>5000");
  complete(TransferStatus::kSuccess);
  EXPECT_EQ(reports(socket), "1 success;");
}

TEST_F(Transfers, ABegunOneIsNeverRepeatedButTheRestOfTheQueueIs) {
  Socket& socket = start_with_librds();
  link().room = 3;
  begin(socket, {.notify = true, .token = 1});
  begin(socket, {.kind = Transfer::Kind::kFetchAdd, .notify = true, .token = 2});
  send(socket);
  begin(socket, {.notify = true, .token = 3});
  complete(TransferStatus::kRemoteError);
  break_link();
  EXPECT_EQ(reports(socket), "1 remote;2 dropped;");
  wire();
  link().room = SIZE_MAX;
  open_to_librds();
  EXPECT_EQ(wire(),
            "map | seq=3 ack=0 len=1 4000>5000 ack-required retransmitted"
            " | transfer 3 | seq=4 ack=0 len=0 4000>5000");
}

TEST_F(Transfers, RecverrReportsFailuresAloneAndAllAsDropped) {
  Socket& socket = start_with_librds({.reports_errors = 1});
  Socket& quiet = bind(4001);
  begin(socket, {.token = 1});
  begin(socket, {.token = 2});
  begin(quiet, {.token = 3});
  complete(TransferStatus::kSuccess);
  complete(TransferStatus::kRemoteError);
  break_link();
  begin(socket, {.token = 4});
  ASSERT_TRUE(socket.cancel({kPeer, kPeerPort}).ok());
  EXPECT_EQ(reports(socket), "2 dropped;");
  EXPECT_EQ(reports(quiet), "");
}

TEST_F(Transfers, ACancelledOneIsReportedOnlyWhenTheDeviceHasLetGo) {
  Socket& socket = start_with_librds();
  link().room = 1;
  begin(socket, {.notify = true, .token = 1});
  begin(socket, {.notify = true, .token = 2});
  ASSERT_TRUE(socket.cancel({kPeer, kPeerPort}).ok());
  EXPECT_EQ(reports(socket), "2 cancelled;");
  complete(TransferStatus::kSuccess);
  EXPECT_EQ(reports(socket), "1 success;");
}

TEST_F(Transfers, OneThatOutlastsTheLingerBreaksTheLink) {
  Socket& socket = start_with_librds({.linger_ms = 100});
  begin(socket, {});
  close(socket);
  advance(99ms);
  wire();
  EXPECT_EQ(node().sockets().size(), 1U);
  advance(1ms);
  EXPECT_EQ(wire(), "disconnect");
  EXPECT_TRUE(node().sockets().empty());
}

TEST_F(Transfers, NeedTheRdmaTransport) {
  EXPECT_EQ(begin(start_with_librds({}, TransportKind::kTcp), {}), EOPNOTSUPP);
}

TEST_F(Transfers, AFreedKeyWorksForTheGracePeriodUnlessInvalidated) {
  Socket& socket = start_with_librds();
  const std::uint32_t early = add_region(socket);
  const std::uint32_t late = add_region(socket);
  ASSERT_TRUE(socket.free_region(add_region(socket), true).ok());
  ASSERT_TRUE(socket.free_region(add_region(socket, {.invalidate = true}), false).ok());
  ASSERT_TRUE(socket.free_region(early, false).ok());
  advance(kRegionGrace - 1ms);
  EXPECT_EQ(registered_keys, (std::set{early, late}));
  ASSERT_TRUE(socket.free_region(late, false).ok());
  advance(1ms);
  EXPECT_EQ(registered_keys, std::set{late});
  ASSERT_TRUE(socket.free_region(0, false).ok());
  EXPECT_TRUE(registered_keys.empty());
  EXPECT_EQ(counters().mr_released, counters().mr_registered);
}

TEST_F(Transfers, ARegionBelongsToItsSocketAndEndsWithIt) {
  Socket& socket = start_with_librds();
  Socket& other = bind(4001);
  const std::uint32_t key = add_region(socket);
  EXPECT_EQ(other.free_region(key, true).code(), EINVAL);
  EXPECT_EQ(send(other, {.to = {kPeer, kPeerPort}, .rdma_cookie = key}, {}), EINVAL);
  EXPECT_EQ(send(socket, {.to = {kPeer, kPeerPort}, .rdma_cookie = key}, {}), 0);
  EXPECT_EQ(wire::decode_extensions(link().last_frame.header.extensions).rdma_cookie, key);
  close(socket);
  EXPECT_TRUE(registered_keys.empty());
}

TEST_F(Transfers, TheMessageAfterATransferFreesAUseOnceRegionOfItsSocket) {
  Socket& socket = start_with_librds();
  bind(4001);
  const std::uint32_t once = add_region(socket, {.use_once = true});
  const std::uint32_t lasting = add_region(socket);
  const auto used = [&](std::uint64_t sequence, std::uint16_t port, std::uint32_t key) {
    receive({sequence, 0, 0, kPeerPort, port, 0, wire::encode_extensions({.rdma_key = key})});
    advance(kRegionGrace);
  };
  used(1, 4001, once);
  used(2, kLocalPort, lasting);
  EXPECT_EQ(registered_keys.size(), 2U);
  used(3, kLocalPort, once);
  used(4, kLocalPort, once);
  EXPECT_EQ(registered_keys, std::set{lasting});
}

TEST_F(Transfers, KeysInTheirGracePeriodMakeWayOnAFullDevice) {
  device_regions = 4;
  Socket& socket = start_with_librds();
  for (int i = 0; i < 100; ++i) {
    const std::uint32_t key = add_region(socket);
    ASSERT_NE(key, 0U);
    ASSERT_TRUE(socket.free_region(key, false).ok());
  }
  for (int i = 0; i < 4; ++i) EXPECT_NE(add_region(socket), 0U);
  EXPECT_EQ(add_region(socket), 0U);
}

}  // namespace
}  // namespace librds::test
