// Many operations in one system call, with io_uring.
//
// A request that waits belongs to the thread that made it: its completion interrupts whatever that
// thread is doing, with EINTR, and it dies with the thread. So the batches, which run on the
// application's threads, hold only requests that cannot wait.
#pragma once

#include <memory>
#include <span>

#include "rds/base/status.hpp"
#include "transport/tcp/network.hpp"

namespace librds::tcp {

// The result of an operation that was left to a plain system call.
inline constexpr std::int64_t kNotRun = INT64_MIN;

class BatchRing : Pinned {
 public:
  virtual ~BatchRing() = default;

  // Why the ring cannot be used, or can no longer be. Keep it even then: closing a ring interrupts
  // the threads that have touched it.
  virtual const Status& status() const = 0;
  // Gives each operation its result, or kNotRun.
  virtual void run(std::span<Operation> operations) = 0;
};

std::unique_ptr<BatchRing> make_batch_ring();

}  // namespace librds::tcp
