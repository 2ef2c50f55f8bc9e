// A one-sided operation that precedes a message.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "rds/base/types.hpp"

namespace librds {

// A device wants a region's two addresses at the same offset in a page of the system's own size.
inline std::size_t page_size() { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

// The values of RDS_RDMA_SUCCESS and its kin.
enum class TransferStatus : std::uint8_t {
  kSuccess,
  kRemoteError,
  kCanceled,
  kDropped,
  kOtherError,
};

struct Transfer {
  // kNone is RDS_CMSG_ASYNC_SEND. It moves nothing and no link sees it, and its notice says what
  // has become of the message.
  enum class Kind : std::uint8_t { kRead, kWrite, kFetchAdd, kCompareSwap, kNone };

  Kind kind = Kind::kRead;
  std::uint32_t key = 0;
  std::uint64_t remote_address = 0;  // The cookie's offset is included.
  // Maps onto one remote range. An atomic has one piece of 8 bytes, for the old value.
  std::vector<MutableBytes> local;
  std::uint64_t compare_or_add = 0;
  std::uint64_t swap = 0;
  bool fence = false;   // The message waits until the transfer has finished.
  bool silent = false;  // No message follows.
  bool notify = false;
  std::uint64_t token = 0;

  bool is_atomic() const { return kind == Kind::kFetchAdd || kind == Kind::kCompareSwap; }
  // What the application is told, if anything. `reports_errors` is RDS_RECVERR.
  std::optional<TransferStatus> status_to_report(TransferStatus status, bool reports_errors) const {
    if (notify) return status;
    const bool failed = status != TransferStatus::kSuccess && status != TransferStatus::kCanceled;
    return failed && reports_errors ? std::optional(TransferStatus::kDropped) : std::nullopt;
  }
  std::uint64_t size() const {
    std::uint64_t total = 0;
    for (const MutableBytes piece : local) total += piece.size();
    return total;
  }
};

}  // namespace librds
