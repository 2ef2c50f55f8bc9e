// How other devices differ from Soft-RoCE. Each profile names the source that it was read from: a
// path under drivers/infiniband in Linux 6.12, or under providers or libibverbs in rdma-core.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string_view>

namespace imitation {

inline constexpr int kAny = std::numeric_limits<int>::max();

enum class Fault : std::uint8_t { kNone, kReset, kQueueError };

struct Profile {
  std::string_view name;
  std::uint32_t inline_granted = kAny;   // A larger request is cut down to this.
  std::uint32_t inline_accepted = kAny;  // A larger request fails.
  bool sends_by_reference = false;       // The inline flag is ignored, and memory is read late.
  int highest_service_level = 15;
  bool locks_queues = false;
  bool has_atomics = true;
  bool refuses_shared_queues = false;  // Although it advertises them
  int queue_depth = kAny;
  int shared_queue_depth = kAny;
  int completions = kAny;
  int regions = kAny;
  int reads_in_flight = kAny;
  long page_size = 0;
  bool copies_on_fork = true;
  Fault fault = Fault::kNone;
};

inline constexpr std::array kProfiles{
    // Omni-Path. sw/rdmavt/qp.c grants no inline bytes, and never looks at the flag.
    Profile{.name = "hfi1", .inline_granted = 0, .sends_by_reference = true},
    // providers/hns cuts the inline size down to the firmware's and fails a longer post; 32 bytes
    // are what fits its request. hw/hns/hns_roce_hw_v2.c refuses a service level above 7.
    Profile{.name = "hns", .inline_granted = 32, .highest_service_level = 7},
    // providers/mlx5/verbs.c keeps queues in the process's memory, which the kernel pins.
    Profile{.name = "mlx5", .locks_queues = true},
    // Intel's E810. hw/irdma/verbs.c reports no shared receive queue and no atomics, and
    // providers/irdma refuses more inline bytes than the 101 of hw/irdma/user.h.
    Profile{.name = "irdma", .inline_accepted = 101, .has_atomics = false, .shared_queue_depth = 0},
    // Most drivers take their limits from firmware, so no source has the smallest. These are far
    // below any constant in them. As in hw/mana/main.c, a completion queue is no deeper than a
    // work queue.
    Profile{.name = "smallest",
            .inline_accepted = 0,
            .queue_depth = 64,
            .shared_queue_depth = 32,
            .completions = 64,
            .regions = 32,
            .reads_in_flight = 1},
    // After a reset, core/uverbs_main.c fails every command with EIO. libibverbs/cmd_write.h then
    // frees an object only if verbs_allow_disassociate_destroy is set.
    Profile{.name = "reset", .fault = Fault::kReset},
    // The events CQ_ERR and SRQ_ERR in turn, as in libibverbs/man/ibv_get_async_event.3.
    Profile{.name = "queue_errors", .fault = Fault::kQueueError},
    // A device whose shared receive queues are used up, or that has none for a virtual function.
    Profile{.name = "refuses_srq", .refuses_shared_queues = true},
    // Many kernels for Arm and POWER. core/uverbs_cmd.c wants a region's address and its I/O
    // address at the same offset in such a page.
    Profile{.name = "pages_64k", .page_size = 65536},
    // A kernel whose core/nldev.c does not report that a fork copies pinned pages.
    Profile{.name = "old_fork", .copies_on_fork = false},
};

}  // namespace imitation
