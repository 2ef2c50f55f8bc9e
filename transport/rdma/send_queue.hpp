// A queue pair's outgoing work, from when it is built until the device has finished with it.
//
// Only a completion frees a slot: the peer's ack says nothing about our own queue. Most requests
// ask for no completion, and are freed by a later request's.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "rds/core/transfer.hpp"
#include "transport/rdma/buffers.hpp"

namespace librds::rdma {

class SendQueue : Pinned {
 public:
  // The queue pair has one slot more than `depth`, for the drain marker. The pool has
  // kFewestBuffers free, which stay with this queue so that it never waits for another.
  SendQueue(QueuePair& queue_pair, SendPool& pool, std::uint32_t depth, std::uint32_t signal_every);
  ~SendQueue();

  std::uint32_t depth() const { return depth_; }
  // Whether a request can be added. If not, and all is posted, a completion is on its way.
  bool has_room();
  // Where to build the next SEND.
  MutableBytes buffer() const { return spare_.back().bytes(); }
  void add_send(std::size_t size, bool solicited, bool fenced);
  // Adds a transfer that fits a buffer. Its bytes are copied, so that no memory has to be
  // registered.
  void add_copied(WorkRequest request, const Transfer& transfer);
  void add_piece(const WorkRequest& request, std::unique_ptr<MemoryRegion> region,
                 const Transfer& transfer, bool is_last);

  std::size_t unposted() const { return added_ - posted_; }
  // Returns 0 or a positive errno. What a full queue did not take stays for the next call.
  int post();

  // Whether a completion is on its way.
  bool awaits_completion() const { return completed_ < signaled_ && signaled_ <= posted_; }
  // Frees the slots up to this request's. Returns the transfer that it ends, if any.
  const Transfer* complete(std::uint64_t id);
  // The transfer that a request is part of, if any.
  const Transfer* transfer_of(std::uint64_t id) const;
  bool has_transfers() const { return transfers_ > 0; }
  // A transfer may use what an earlier, fenced one has read. The device sees to that order only if
  // neither of them is copied.
  bool has_to_wait_for_fence(const Transfer& next, bool is_copied) const;

  // Call it once the queue pair is stopped. It lets go of the program's memory, and posts a marker
  // that is flushed after all else. Returns whether there is anything to wait for.
  bool begin_drain();
  bool is_marker(std::uint64_t id) const { return id == posted_; }

 private:
  struct Slot {
    Buffer buffer;
    std::unique_ptr<MemoryRegion> region;
    const Transfer* transfer = nullptr;
    bool ends_transfer = false;
  };

  bool is_in_flight(std::uint64_t id) const { return id >= completed_ && id < posted_; }
  // The request has been written to its place.
  void count_in(WorkRequest& added);
  void end_transfer(const Transfer& transfer, bool is_copied);
  void signal_last();
  bool is_own(const Buffer& buffer) const;
  void release_buffer(Slot& slot);

  QueuePair& queue_pair_;
  SendPool& pool_;
  const std::uint32_t depth_;
  const std::uint32_t signal_every_;
  const std::uint32_t max_inline_;
  const std::size_t mask_;
  std::vector<WorkRequest> requests_;
  std::vector<Slot> slots_;
  // Counts of requests, which are also their ids: completed_ <= posted_ <= added_.
  std::uint64_t completed_ = 0;
  std::uint64_t posted_ = 0;
  std::uint64_t added_ = 0;
  std::uint64_t signaled_ = 0;      // The count up to the last request that asks for a completion
  std::uint64_t fenced_ = 0;        // The count up to the last fenced read or atomic
  std::uint64_t after_inline_ = 0;  // The count up to the last inline request
  bool fenced_is_copied_ = false;
  std::uint32_t unsignaled_ = 0;
  std::uint32_t unsignaled_buffers_ = 0;
  std::uint32_t transfers_ = 0;
  std::array<Buffer, kFewestBuffers> own_;
  // The buffers of `own_` that are not in use, or else one borrowed from the pool until the next
  // post.
  std::vector<Buffer> spare_;
};

}  // namespace librds::rdma
