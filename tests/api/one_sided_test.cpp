// Reads, writes and atomics, which the loop transport carries out in memory.
#include <numeric>

#include "tests/api/loop.hpp"

namespace api_test {
namespace {

class OneSided : public Loop {
 protected:
  void open_both() {
    initiator = open(kA, RDS_TRANS_IB);
    owner = open(kB, RDS_TRANS_IB);
  }
  static rds_iovec range(std::span<char> bytes) {
    return {reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size()};
  }
  std::uint64_t share(std::span<char> bytes, std::uint64_t flags = 0) const {
    std::uint64_t cookie = 0;
    const rds_get_mr_args arguments{range(bytes), reinterpret_cast<std::uintptr_t>(&cookie), flags};
    EXPECT_EQ(set_option(owner, SOL_RDS, RDS_GET_MR, arguments), 0) << rds_last_error();
    return cookie;
  }
  int free_region(std::uint64_t cookie, std::uint64_t flags) const {
    return set_option(owner, SOL_RDS, RDS_FREE_MR, rds_free_mr_args{cookie, flags});
  }
  int status() const {
    return receive_control<rds_rdma_notify>(initiator, RDS_CMSG_RDMA_STATUS).status;
  }
  // In two local pieces, if there are bytes enough.
  int transfer(std::uint64_t cookie, std::uint64_t offset, std::span<char> local,
               std::uint64_t flags = 0) const {
    const std::size_t half = (local.size() + 1) / 2;
    const std::array pieces{range(local.first(half)), range(local.subspan(half))};
    const rds_rdma_args arguments{cookie,
                                  {offset, local.size()},
                                  reinterpret_cast<std::uintptr_t>(pieces.data()),
                                  local.size() > 1 ? 2U : 1U,
                                  flags | RDS_RDMA_NOTIFY_ME};
    EXPECT_EQ(send_with(initiator, kB, "", RDS_CMSG_RDMA_ARGS, arguments), 0) << rds_last_error();
    return status();
  }

  int initiator = -1;
  int owner = -1;
};

TEST_F(OneSided, ReadsAndWritesOfAnySizeAndAlignment) {
  open_both();
  for (const std::size_t size : {1, 4095, 4096, 4097, 1 << 20}) {
    std::vector<char> remote(size + 6, '.');
    std::vector<char> local(size);
    std::iota(local.begin(), local.end(), 0);
    std::vector<char> expected = remote;
    std::ranges::copy(local, expected.begin() + 3);
    const std::uint64_t cookie = share(std::span(remote).subspan(3, size));
    EXPECT_EQ(transfer(cookie, 0, local, RDS_RDMA_READWRITE), RDS_RDMA_SUCCESS);
    EXPECT_TRUE(remote == expected) << size;
    std::vector<char> copy(size);
    EXPECT_EQ(transfer(cookie, 0, copy, RDS_RDMA_FENCE | RDS_RDMA_SILENT), RDS_RDMA_SUCCESS);
    EXPECT_TRUE(copy == local) << size;
    EXPECT_EQ(discard_all(owner), 1) << "the silent one sends no message";
    EXPECT_EQ(free_region(cookie, RDS_RDMA_INVALIDATE), 0);
  }
}

TEST_F(OneSided, OnlyTheRegisteredBytesCanBeReachedAndLaterMessagesStillArrive) {
  open_both();
  std::string remote(30, '.');
  std::string local(2, 'x');
  const std::uint64_t cookie = share(std::span(remote).subspan(10, 10));
  for (const std::uint64_t offset : {9UL, 10UL, -1UL, -2UL, 1UL << 32}) {
    EXPECT_EQ(transfer(cookie, offset, local, RDS_RDMA_READWRITE), RDS_RDMA_REMOTE_ERROR) << offset;
  }
  EXPECT_EQ(transfer(cookie + 1, 0, local, RDS_RDMA_READWRITE), RDS_RDMA_REMOTE_ERROR);
  free_region(cookie, RDS_RDMA_INVALIDATE);
  EXPECT_EQ(transfer(cookie, 0, local, RDS_RDMA_READWRITE), RDS_RDMA_REMOTE_ERROR);
  EXPECT_EQ(remote, std::string(30, '.'));
  send_to(initiator, kB, "later");
  EXPECT_EQ(receive(owner), "later");
}

TEST_F(OneSided, AMappedCookieTravelsWithAMessageAndCanBeForOneUse) {
  open_both();
  std::string remote = "shared";
  const rds_get_mr_args map{range(remote), 0, RDS_RDMA_USE_ONCE | RDS_RDMA_INVALIDATE};
  ASSERT_EQ(send_with(owner, kA, "", RDS_CMSG_RDMA_MAP, map), 0);
  const auto cookie = receive_control<std::uint64_t>(initiator, RDS_CMSG_RDMA_DEST);
  std::string local(4, '.');
  EXPECT_EQ(transfer(cookie, 2, local), RDS_RDMA_SUCCESS);
  EXPECT_EQ(local, "ared");
  EXPECT_EQ(transfer(cookie, 2, local), RDS_RDMA_REMOTE_ERROR);
}

TEST_F(OneSided, AtomicsReturnTheOldValue) {
  open_both();
  std::uint64_t word = 40;
  std::uint64_t old = 0;
  rds_atomic_args arguments{.cookie = share({reinterpret_cast<char*>(&word), sizeof word}),
                            .local_addr = reinterpret_cast<std::uintptr_t>(&old),
                            .flags = RDS_RDMA_NOTIFY_ME};
  const auto run = [&](int type, std::uint64_t first, std::uint64_t second) {
    arguments.cswp = {first, second};
    EXPECT_EQ(send_with(initiator, kB, "", type, arguments), 0);
    EXPECT_EQ(status(), RDS_RDMA_SUCCESS);
    return std::to_string(old) + " " + std::to_string(word);
  };
  EXPECT_EQ(run(RDS_CMSG_ATOMIC_FADD, 2, 0), "40 42");
  EXPECT_EQ(run(RDS_CMSG_ATOMIC_CSWP, 41, 7), "42 42");
  EXPECT_EQ(run(RDS_CMSG_ATOMIC_CSWP, 42, 7), "42 7");
  EXPECT_EQ(send_with(initiator, kB, "", RDS_CMSG_MASKED_ATOMIC_CSWP, arguments), EOPNOTSUPP);
}

TEST_F(OneSided, ATinyPoolOfRegionsNeverRunsDry) {
  set("RDS_MAX_REGIONS", "4");
  open_both();
  std::string remote(8, 'r');
  std::string local(8, 'l');
  for (int i = 0; i < 600; ++i) {
    const std::uint64_t cookie = share(remote, i % 3 == 0 ? RDS_RDMA_USE_ONCE : 0);
    if (i % 7 == 1) rds_test_drop(kHostA, kHostB);
    ASSERT_EQ(transfer(cookie, 0, local), RDS_RDMA_SUCCESS);
    ASSERT_EQ(receive(owner), "");
    ASSERT_EQ(free_region(cookie, i % 2 * RDS_RDMA_INVALIDATE), i % 3 == 0 ? EINVAL : 0);
  }
  EXPECT_TRUE(eventually([] { return counter("mr_released") == 600; }));
  EXPECT_EQ(counter("limit_regions"), 0U);
}

}  // namespace
}  // namespace api_test
