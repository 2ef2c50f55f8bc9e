// The interfaces that hide libibverbs. Each object is one verbs object, and is destroyed before
// those that it was made from. Only the calls that make an object allocate.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "rds/base/status.hpp"
#include "rds/base/types.hpp"

namespace librds::rdma {

using DeviceName = BoundedText<63>;

struct LocalKey {
  std::uint32_t number = 0;
  // What to take off a pointer to get the device's address. It is 0 unless the region is remote.
  std::uintptr_t origin = 0;
};

struct WorkRequest {
  enum class Opcode : std::uint8_t { kSend, kRead, kWrite, kFetchAdd, kCompareSwap };

  std::uint64_t id = 0;
  MutableBytes local;
  LocalKey local_key;
  Opcode opcode = Opcode::kSend;
  bool signaled = false;
  bool solicited = false;
  bool fenced = false;
  bool is_inline = false;  // The bytes are copied as the request is posted.
  std::uint32_t remote_key = 0;
  std::uint64_t remote_address = 0;
  std::uint64_t compare_or_add = 0;
  std::uint64_t swap = 0;
};

struct ReceiveRequest {
  std::uint64_t id = 0;
  MutableBytes local;
  LocalKey local_key;
};

// The first `count` requests were taken, which without an error is at least one of them. The error
// is a positive errno; ENOMEM is a full queue.
struct Posted {
  std::size_t count = 0;
  int error = 0;
};

struct Completion {
  enum class Outcome : std::uint8_t {
    kSuccess,
    kFlushed,       // The queue pair had failed already.
    kRemoteAccess,  // A bad key, range or alignment
    kLocalAccess,
    kFailed,
  };

  std::uint64_t id = 0;
  std::uint32_t queue_pair = 0;
  std::uint32_t length = 0;  // The bytes received, for a receive
  Outcome outcome = Outcome::kSuccess;
  const char* words = "";  // The reason for a failure
};

// The device touches the memory no more once this is destroyed.
class MemoryRegion : Pinned {
 public:
  enum class Access : std::uint8_t { kLocalRead, kLocalWrite, kRemote };

  virtual ~MemoryRegion() = default;
  virtual LocalKey local_key() const = 0;
  virtual std::uint32_t remote_key() const = 0;
};

// A queue that several queue pairs use. It can fail while its device works on.
class SharedQueue {
 public:
  // Why the queue has failed, or null. A failure also calls `wake`.
  const char* failure() const { return failure_; }
  void fail(const char* words) {
    if (std::exchange(failure_, words) == nullptr) wake();
  }

  std::function<void()> wake;

 private:
  const char* failure_ = nullptr;
};

class CompletionQueue : Pinned, public SharedQueue {
 public:
  virtual ~CompletionQueue() = default;
  virtual std::size_t poll(std::span<Completion> into) = 0;
  // Makes the next completion wake the polling thread and call `wake`. It is cheap to repeat.
  virtual void arm() = 0;
};

class ReceiveQueue : Pinned {
 public:
  virtual ~ReceiveQueue() = default;
  virtual Posted post_receives(std::span<const ReceiveRequest> requests) = 0;
};

class SharedReceiveQueue : public ReceiveQueue, public SharedQueue {};

// A reliable-connected queue pair, with one scatter entry for each request.
class QueuePair : public ReceiveQueue {
 public:
  struct Shape {
    CompletionQueue* completions = nullptr;
    SharedReceiveQueue* shared_receives = nullptr;  // Null for a receive queue of its own
    std::uint32_t send_depth = 0;
    std::uint32_t receive_depth = 0;
  };

  virtual std::uint32_t number() const = 0;
  // What the device has granted, which can be less than was asked for.
  virtual std::uint32_t max_inline() const = 0;
  virtual std::uint32_t send_depth() const = 0;
  virtual Posted post_sends(std::span<const WorkRequest> requests) = 0;
  // Enters the error state, in which all work is flushed.
  virtual void stop() = 0;
  // Asks the device whether the queue pair is in the error state, which costs a system call.
  virtual bool is_stopped() const = 0;
};

// An open device and its one protection domain.
class Device : Pinned {
 public:
  struct Limits {
    std::uint32_t queue_depth = 0;
    std::uint32_t shared_queue_depth = 0;  // 0 if it has no shared receive queues.
    std::uint32_t completions = 0;
    bool has_atomics = false;
  };

  virtual ~Device() = default;
  virtual const DeviceName& name() const = 0;
  virtual const Limits& limits() const = 0;
  // How many more bytes the process may lock, or SIZE_MAX. It costs a few system calls.
  virtual std::size_t lockable_bytes() const = 0;

  // Peers address a remote region's first byte as `remote_address`. The locked-memory limit gives
  // ENOMEM, with words that name it.
  virtual Result<std::unique_ptr<MemoryRegion>> register_memory(MutableBytes memory,
                                                                MemoryRegion::Access access,
                                                                std::uint32_t remote_address) = 0;
  virtual Result<std::unique_ptr<CompletionQueue>> create_completion_queue(std::uint32_t size) = 0;
  virtual Result<std::unique_ptr<SharedReceiveQueue>> create_shared_queue(std::uint32_t depth) = 0;
  virtual Result<std::unique_ptr<QueuePair>> create_queue_pair(const QueuePair::Shape& shape) = 0;
};

}  // namespace librds::rdma
