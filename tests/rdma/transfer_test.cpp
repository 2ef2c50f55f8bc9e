// One-sided operations from `a` on memory of `b`.
#include <sys/mman.h>

#include <cstring>

#include "tests/rdma/cluster.hpp"

namespace librds::rdma {
namespace {

using Block = std::vector<std::byte>;

bool kernel_vouches_for_memory() {
  constexpr int kPopulateWrite = 23;
  return ::madvise(nullptr, 0, kPopulateWrite) == 0 && ::madvise(nullptr, 1, kPopulateWrite) != 0;
}

class TransferTest : public testing::Test {
 protected:
  void SetUp() override {
    cluster_.connect();
    cookie_ = *b_.socket->register_region({remote_});
  }

  Transfer transfer(Transfer::Kind kind, std::vector<MutableBytes> local,
                    std::uint64_t offset = 0) {
    return {.kind = kind,
            .key = static_cast<std::uint32_t>(cookie_),
            .remote_address = (cookie_ >> 32) + offset,
            .local = std::move(local),
            .notify = true};
  }

  void submit(const Transfer& transfer) {
    const Block note = pattern(99, transfer.silent ? 0 : 10);
    ASSERT_TRUE(a_.send({b_.address(), kPort}, note, &transfer).ok());
  }

  TransferStatus await_status() {
    TransferNotice notice;
    EXPECT_TRUE(cluster_.run_until([&] {
      return a_.socket->take_transfer_notices({&notice, 1}) == 1;
    }));
    return notice.status;
  }

  TransferStatus carry_out(const Transfer& transfer) {
    submit(transfer);
    return await_status();
  }

  // Also shows that the connection works, and that nothing stays charged to the socket.
  std::size_t notes_received() {
    EXPECT_TRUE(cluster_.run_until([&] { return a_.socket->queued().messages == 0; }));
    const std::size_t count = b_.take_payloads().size();
    a_.send_next(b_.address());
    EXPECT_TRUE(cluster_.deliver_all());
    return count;
  }

  Block remote_ = pattern(1, 20'000);
  Block local_ = pattern(2, 20'000);
  Cluster cluster_;
  Process& a_ = cluster_.a;
  Process& b_ = cluster_.b;
  std::uint64_t cookie_ = 0;
};

TEST_F(TransferTest, GathersAndScattersMorePiecesThanTheQueueHasSlots) {
  std::vector<MutableBytes> pieces{MutableBytes()};
  for (std::size_t at = 0; at < local_.size(); at += 40) pieces.emplace_back(&local_[at], 40);
  pieces.emplace_back();
  const std::size_t regions = a_.host.resources.regions;

  EXPECT_EQ(carry_out(transfer(Transfer::Kind::kWrite, pieces)), TransferStatus::kSuccess);
  EXPECT_EQ(remote_, pattern(2, 20'000));
  std::ranges::fill(local_, std::byte{});
  EXPECT_EQ(carry_out(transfer(Transfer::Kind::kRead, pieces)), TransferStatus::kSuccess);
  EXPECT_EQ(local_, remote_);
  EXPECT_EQ(notes_received(), 2);
  EXPECT_EQ(a_.host.resources.regions, regions);
}

TEST_F(TransferTest, KeepsItsPlaceAmongPackedMessagesWithFenceAndSilent) {
  std::vector<std::string> seen;
  a_.host.tap = [&](const WorkRequest& request, Bytes send) {
    seen.push_back(concat(send.empty() ? concat("transfer") : concat("send ", send.size()),
                          request.fenced ? " fenced" : ""));
  };
  Transfer fenced = transfer(Transfer::Kind::kRead, {local_});
  fenced.fence = true;
  Transfer silent = transfer(Transfer::Kind::kWrite, {local_});
  silent.silent = true;
  ASSERT_TRUE(a_.send({b_.address(), kPort}, pattern(0, 2)).ok());
  submit(fenced);
  submit(silent);
  submit(transfer(Transfer::Kind::kRead, {local_}));
  cluster_.run_for(1ms);
  // The bare header says where the silent write has gone.
  EXPECT_EQ(seen, (std::vector<std::string>{"send 50", "transfer", "send 58 fenced", "transfer",
                                            "send 48", "transfer", "send 58"}));
  a_.host.tap = nullptr;
  EXPECT_EQ(notes_received(), 3);
}

TEST_F(TransferTest, AtomicsReturnTheOldValue) {
  const std::uint64_t offset = 8 - (cookie_ >> 32) % 8;
  std::uint64_t value = 40;
  std::memcpy(&remote_[offset], &value, 8);
  std::uint64_t old = 0;
  Transfer atomic =
      transfer(Transfer::Kind::kFetchAdd, {as_writable_bytes(std::span(&old, 1))}, offset);
  atomic.compare_or_add = 2;
  EXPECT_EQ(carry_out(atomic), TransferStatus::kSuccess);
  EXPECT_EQ(old, 40);
  atomic.kind = Transfer::Kind::kCompareSwap;
  atomic.compare_or_add = 42;
  atomic.swap = 7;
  EXPECT_EQ(carry_out(atomic), TransferStatus::kSuccess);
  EXPECT_EQ(old, 42);
  std::memcpy(&value, &remote_[offset], 8);
  EXPECT_EQ(value, 7);
}

TEST_F(TransferTest, SmallOnesGatherAndScatterWithoutRegistering) {
  if (!kernel_vouches_for_memory()) GTEST_SKIP() << "the kernel lacks MADV_POPULATE_WRITE";
  a_.host.fail_next(fake::Call::kRegisterMemory, EFAULT, 100);
  const MutableBytes all = local_;
  const std::vector<MutableBytes> pieces{all.subspan(10'000, 4000), {}, all.first(96)};
  Block wanted = remote_;
  std::ranges::copy(pieces[2], std::ranges::copy(pieces[0], &wanted[5]).out);
  EXPECT_EQ(carry_out(transfer(Transfer::Kind::kWrite, pieces, 5)), TransferStatus::kSuccess);
  EXPECT_EQ(remote_, wanted);

  wanted = local_;
  std::copy_n(&remote_[9000], 4000, &wanted[10'000]);
  std::copy_n(&remote_[13'000], 96, wanted.begin());
  EXPECT_EQ(carry_out(transfer(Transfer::Kind::kRead, pieces, 9000)), TransferStatus::kSuccess);
  EXPECT_EQ(local_, wanted);
}

TEST_F(TransferTest, ASmallOneWithABadLocalPointerFailsAndHasNoEffect) {
  if (!kernel_vouches_for_memory()) GTEST_SKIP() << "the kernel lacks MADV_POPULATE_WRITE";
  // A read-only page, and then one without access. A device would refuse to register them.
  const std::size_t page = page_size();
  auto* pages = static_cast<std::byte*>(
      ::mmap(nullptr, 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(::mprotect(pages, page, PROT_READ), 0);
  a_.host.fail_next(fake::Call::kRegisterMemory, EFAULT, 100);
  using enum Transfer::Kind;
  const MutableBytes read_only(pages, 8);
  Transfer atomic = transfer(kFetchAdd, {read_only}, 8 - (cookie_ >> 32) % 8);
  atomic.compare_or_add = 1;
  for (const Transfer& bad :
       {transfer(kWrite, {{pages + page, 8}}), transfer(kWrite, {read_only, {pages + page - 4, 8}}),
        transfer(kRead, {read_only}), atomic}) {
    EXPECT_EQ(carry_out(bad), TransferStatus::kOtherError);
  }
  EXPECT_EQ(remote_, pattern(1, 20'000));
  EXPECT_EQ(carry_out(transfer(kWrite, {read_only})), TransferStatus::kSuccess);
  EXPECT_EQ(notes_received(), 1);
  EXPECT_EQ(a_.counters().conn_reset, 0);
  ::munmap(pages, 2 * page);
}

TEST_F(TransferTest, AWriteSendsWhatAFencedReadBeforeItBroughtWhateverTheirSizes) {
  a_.host.faults.send_completion_delay = 1ms;
  for (const std::size_t read_size : {100, 5000}) {
    for (const std::size_t write_size : {100, 5000}) {
      std::ranges::fill(local_, std::byte{});
      Transfer read = transfer(Transfer::Kind::kRead, {MutableBytes(local_).first(read_size)});
      read.fence = true;
      submit(read);
      submit(transfer(Transfer::Kind::kWrite, {MutableBytes(local_).first(write_size)}, 10'000));
      for (int each = 0; each < 2; ++each) EXPECT_EQ(await_status(), TransferStatus::kSuccess);
      EXPECT_EQ(std::memcmp(&remote_[10'000], remote_.data(), 100), 0)
          << read_size << " " << write_size;
    }
  }
}

TEST_F(TransferTest, ASmallReadThatIsDroppedLeavesTheCallersMemoryAlone) {
  if (!kernel_vouches_for_memory()) GTEST_SKIP() << "the kernel lacks MADV_POPULATE_WRITE";
  a_.host.faults.send_completion_delay = 1s;
  submit(transfer(Transfer::Kind::kRead, {MutableBytes(local_).first(100)}));
  cluster_.run_for(1ms);
  a_.connection(b_.address())->drop("a test");
  EXPECT_EQ(await_status(), TransferStatus::kDropped);
  cluster_.run_for(2s);
  EXPECT_EQ(local_, pattern(2, 20'000));
}

TEST_F(TransferTest, MemoryInALiveRegionUsesItsKeyIfAsked) {
  a_.settings.ib_reuse_keys = true;
  ASSERT_TRUE(a_.start().ok());
  const MutableBytes all = local_;
  const std::uint64_t wide = *a_.socket->register_region({all.subspan(10, 15'000)});
  ASSERT_TRUE(a_.socket->register_region({all.subspan(50, 10)}).ok());
  a_.host.fail_next(fake::Call::kRegisterMemory, EFAULT, 100);
  const auto read_into = [&](MutableBytes memory) {
    return carry_out(transfer(Transfer::Kind::kRead, {memory}));
  };
  EXPECT_EQ(read_into(all.subspan(100, 14'910)), TransferStatus::kSuccess);
  EXPECT_EQ(std::memcmp(&local_[100], remote_.data(), 14'910), 0);

  // Each of these has to register its memory, which fails.
  EXPECT_EQ(read_into(all.subspan(100, 14'911)), TransferStatus::kOtherError);
  EXPECT_EQ(read_into(all.subspan(9, 5000)), TransferStatus::kOtherError);
  ASSERT_TRUE(a_.socket->free_region(wide, false).ok());
  EXPECT_EQ(read_into(all.subspan(100, 5000)), TransferStatus::kOtherError);
}

TEST_F(TransferTest, ABadKeyOrRangeIsARemoteErrorAndLaterMessagesArrive) {
  Transfer bad_key = transfer(Transfer::Kind::kWrite, {local_});
  bad_key.key += 100;
  for (const Transfer& bad : {bad_key, transfer(Transfer::Kind::kWrite, {local_}, 1)}) {
    EXPECT_EQ(carry_out(bad), TransferStatus::kRemoteError);
    EXPECT_EQ(notes_received(), 0);
  }
  EXPECT_EQ(remote_, pattern(1, 20'000));
}

TEST_F(TransferTest, AnOwnerWhoseQueuePairFailsWithoutASignReconnects) {
  b_.host.faults.never_flushes = true;
  submit(transfer(Transfer::Kind::kWrite, {local_}, 1));
  a_.context->flush();
  a_.is_frozen = true;
  cluster_.run_for(10ms);
  b_.send_next(a_.address(), 100'000);
  EXPECT_TRUE(cluster_.run_until([&] { return b_.counters().conn_reset > 0; }, 2s));
  a_.is_frozen = false;
  EXPECT_TRUE(cluster_.deliver_all());
}

TEST_F(TransferTest, ABegunTransferIsDroppedAndItsMemoryReleasedAtOnce) {
  const std::size_t regions = a_.host.resources.regions;
  a_.host.faults.never_flushes = true;
  submit(transfer(Transfer::Kind::kRead, {local_}));
  a_.context->flush();
  a_.connection(b_.address())->drop("a test");
  a_.context->flush();
  EXPECT_EQ(a_.host.resources.regions, regions);
  EXPECT_EQ(await_status(), TransferStatus::kDropped);
  EXPECT_EQ(notes_received(), 0);
  EXPECT_EQ(local_, pattern(2, 20'000));
}

TEST_F(TransferTest, MemoryThatCannotBeRegisteredFailsOnlyItsOwnTransfer) {
  a_.host.fail_next(fake::Call::kRegisterMemory, EFAULT, 1, 1);
  const MutableBytes all = local_;
  EXPECT_EQ(carry_out(transfer(Transfer::Kind::kWrite, {all.first(9), all.last(9000)})),
            TransferStatus::kOtherError);
  EXPECT_EQ(notes_received(), 0);
  EXPECT_EQ(remote_, pattern(1, 20'000));
  EXPECT_EQ(a_.counters().conn_reset, 0);
}

TEST_F(TransferTest, OneThatFindsItsDeviceResetIsDropped) {
  a_.host.fail_next(fake::Call::kRegisterMemory, EIO, 1);
  EXPECT_EQ(carry_out(transfer(Transfer::Kind::kWrite, {local_})), TransferStatus::kDropped);
}

TEST_F(TransferTest, TransfersTakeTurnsUnderTheLockedMemoryLimit) {
  a_.host.locked_memory_limit = a_.host.resources.locked_bytes + local_.size();
  for (int i = 0; i < 5; ++i) submit(transfer(Transfer::Kind::kWrite, {local_}));
  for (int i = 0; i < 5; ++i) EXPECT_EQ(await_status(), TransferStatus::kSuccess);
  EXPECT_EQ(notes_received(), 5);
}

TEST_F(TransferTest, ARegionOutlivesTheFailureOfAQueue) {
  for (const bool is_for_receives : {false, true}) {
    const std::uint64_t resets = b_.counters().conn_reset;
    b_.host.break_shared_queue(is_for_receives);
    cluster_.run_for(2s);
    EXPECT_GT(b_.counters().conn_reset, resets);
    EXPECT_EQ(carry_out(transfer(Transfer::Kind::kRead, {local_})), TransferStatus::kSuccess);
    EXPECT_EQ(notes_received(), 1);
    EXPECT_EQ(b_.host.resources.shared_queues, 1);
  }
  EXPECT_EQ(b_.counters().ib_device_removed, 0);
}

TEST_F(TransferTest, ARegionIsInertOnceItsDeviceHasGoneAndItsKeyIsNotReused) {
  b_.host.remove_device();
  cluster_.run_for(1s);
  EXPECT_EQ(b_.host.resources, fake::Resources{});
  Block other(20'000);
  EXPECT_EQ(b_.socket->register_region({other}).status().code(), ENODEV);

  b_.host.restore_device();
  EXPECT_EQ(notes_received(), 0);
  for (int i = 0; i < 5; ++i) {
    EXPECT_NE(static_cast<std::uint32_t>(*b_.socket->register_region({other})),
              static_cast<std::uint32_t>(cookie_));
  }
  EXPECT_EQ(carry_out(transfer(Transfer::Kind::kWrite, {local_})), TransferStatus::kRemoteError);
  EXPECT_TRUE(b_.socket->free_region(cookie_, true).ok());
}

}  // namespace
}  // namespace librds::rdma
