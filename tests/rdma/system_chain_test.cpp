#include "transport/rdma/system_chain.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace librds::rdma {
namespace {

TEST(Chain, EndsAfterItsRequestsAndCountsThoseBeforeARefusal) {
  Chain<ibv_send_wr> chain;
  std::vector<WorkRequest> requests(100);
  for (std::size_t i = 0; i < requests.size(); ++i) requests[i].id = i;
  const auto post = [&](std::size_t count, std::uint64_t refused_id) {
    std::size_t seen = 0;
    const Posted posted = chain.post(std::span<const WorkRequest>(requests).first(count),
                                     [&](ibv_send_wr* next, ibv_send_wr** refused) {
                                       for (; next != nullptr; next = next->next) {
                                         if (next->wr_id == refused_id) *refused = next;
                                         EXPECT_EQ(next->wr_id, seen++);
                                       }
                                       return *refused != nullptr ? ENOMEM : 0;
                                     });
    return std::string(concat(seen, " ", posted.count, posted.error != 0 ? " refused" : ""));
  };
  EXPECT_EQ(post(2, 99), "2 2");
  EXPECT_EQ(post(5, 3), "5 3 refused");
  EXPECT_EQ(post(100, 99), "64 64");
}

TEST(Chain, ASendKeepsNothingOfTheTransferBeforeIt) {
  Chain<ibv_send_wr> chain;
  const auto translated = [&](const WorkRequest& request) {
    ibv_send_wr seen{};
    chain.post(std::span(&request, 1), [&](ibv_send_wr* first, ibv_send_wr**) {
      seen = *first;
      return 0;
    });
    return std::tuple(seen.opcode, seen.send_flags, seen.num_sge);
  };
  std::byte byte{};
  EXPECT_EQ(translated({.local = {&byte, 1}, .opcode = WorkRequest::Opcode::kRead, .fenced = true}),
            std::tuple(IBV_WR_RDMA_READ, unsigned{IBV_SEND_FENCE}, 1));
  EXPECT_EQ(translated({.signaled = true}),
            std::tuple(IBV_WR_SEND, unsigned{IBV_SEND_SIGNALED}, 0));
}

}  // namespace
}  // namespace librds::rdma
