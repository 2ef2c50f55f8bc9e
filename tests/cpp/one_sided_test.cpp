#include "tests/cpp/fixture.hpp"

namespace rds::test {
namespace {

// Bob owns the memory, and Alice works on it.
class CppOneSided : public TwoSockets {
 protected:
  CppOneSided() : TwoSockets(Transport::kRdma) {}

  Completion::Status run(SendOptions options) {
    options.token = ++last_token_;
    alice.send(kBob, "done", options);
    const std::vector<Completion> completions = alice.receive().completions;
    EXPECT_EQ(completions.size(), 1);
    EXPECT_EQ(completions.at(0).token, last_token_);
    return completions.at(0).status;
  }

  std::string memory = "0123456789";
  std::string copy = "....";

 private:
  std::uint64_t last_token_ = 0;
};

TEST_F(CppOneSided, ReadsThroughASharedCookie) {
  const Region region = bob.register_memory(memory);
  bob.send(kAlice, "offer", {.operation = Share{region.cookie()}});
  const Cookie cookie = alice.receive().cookie.value();
  EXPECT_EQ(cookie, region.cookie());
  EXPECT_EQ(run({.operation = Read{cookie, copy, 3}}), Completion::kSuccess);
  EXPECT_EQ(copy, "3456");
  EXPECT_EQ(bob.receive().text(), "done");
}

TEST_F(CppOneSided, ASilentWriteSendsNoMessage) {
  const Region region = bob.register_memory(memory);
  alice.send(kBob, "",
             {.operation = Write{region.cookie(), "ab", 8}, .notify = false, .silent = true});
  alice.send(kBob, "after");
  EXPECT_EQ(bob.receive().text(), "after");
  EXPECT_EQ(memory, "01234567ab");
  EXPECT_FALSE(alice.wait_readable(0ms));
}

TEST_F(CppOneSided, AtomicsReturnTheOldValue) {
  std::uint64_t words[2] = {1, 40};
  const Region region = bob.register_memory(words);
  std::uint64_t old = 0;
  EXPECT_EQ(run({.operation = FetchAdd{region.cookie(), 2, &old, 8}}), Completion::kSuccess);
  EXPECT_EQ(old, 40);
  EXPECT_EQ(run({.operation = CompareSwap{region.cookie(), 1, 9, &old}}), Completion::kSuccess);
  EXPECT_EQ(old, 1);
  EXPECT_EQ(run({.operation = CompareSwap{region.cookie(), 1, 5, &old}}), Completion::kSuccess);
  EXPECT_EQ(old, 9);
  EXPECT_EQ(words[0], 9);
  EXPECT_EQ(words[1], 42);
}

TEST_F(CppOneSided, CompletionsComeOldestFirst) {
  hold();
  for (std::uint64_t token = 0; token < 20; ++token) {
    alice.send(kBob, "", {.operation = Read{Cookie{1}, copy}, .token = token});
  }
  alice.cancel(kBob);
  for (std::uint64_t token = 0; token < 20;) {
    for (const Completion& completion : alice.receive().completions) {
      EXPECT_EQ(completion.token, token++);
      EXPECT_EQ(completion.status, Completion::kCanceled);
    }
  }
}

TEST_F(CppOneSided, ARegionEndsWithItsLastOwner) {
  Region kept;
  {
    Region region = bob.register_memory(memory);
    kept = std::move(region);
  }
  const Cookie cookie = kept.cookie();
  EXPECT_EQ(run({.operation = Read{cookie, copy}}), Completion::kSuccess);
  kept = Region();
  EXPECT_EQ(run({.operation = Write{cookie, "x"}}), Completion::kRemoteError);
  EXPECT_EQ(memory, "0123456789");
}

TEST_F(CppOneSided, ARegionMayOutliveItsSocket) {
  Region stale = bob.register_memory(memory);
  bob.close();
  bob = open(kBob, Transport::kRdma);
  const Region fresh = bob.register_memory(memory);
  stale = Region();
  EXPECT_EQ(run({.operation = Read{fresh.cookie(), copy}}), Completion::kSuccess);
}

TEST_F(CppOneSided, AUseOnceRegionWorksOnce) {
  Region region = bob.register_memory(memory, true);
  EXPECT_EQ(run({.operation = Read{region.cookie(), copy}}), Completion::kSuccess);
  bob.receive();
  region.release();
  EXPECT_EQ(run({.operation = Read{region.cookie(), copy}}), Completion::kRemoteError);
}

TEST_F(CppOneSided, FailuresAreReportedWithoutNotify) {
  alice.report_failed_operations();
  EXPECT_NE(run({.operation = Read{Cookie{12345}, copy}, .notify = false}), Completion::kSuccess);
}

TEST_F(CppOneSided, NeedsAnRdmaSocket) {
  Socket tcp = open(kBob.with_port(0), Transport::kTcp);
  EXPECT_EQ(thrown([&] { return tcp.register_memory(memory); }), EOPNOTSUPP);
}

}  // namespace
}  // namespace rds::test
