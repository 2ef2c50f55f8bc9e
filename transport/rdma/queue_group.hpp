// Queue pairs that share receive buffers and completion queues. A device normally has one group.
//
// A queue pair that dies in the middle of a SEND can take a shared buffer with it, and Soft-RoCE
// never reports which. So a group admits, over its whole life, half as many queue pairs as it has
// buffers; later ones start a new group, and the old one goes with its last member. One that never
// had a peer does not count. Without a shared receive queue, each queue pair is a group of its own.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "transport/rdma/buffers.hpp"
#include "transport/rdma/conduit.hpp"

namespace librds::rdma {

struct Awake;  // Tags the list of groups that are polled. The others wait for an event.

class QueueGroup : Pinned, public ListHook<>, public ListHook<Awake> {
 public:
  QueueGroup(Context& context, Device& device, SendPool& send_pool, List<QueueGroup, Awake>& awake);
  // `share` is how much locked memory a new connection should make do with.
  Status open(std::size_t share);

  Context& context() const { return context_; }
  Device& device() const { return device_; }
  SendPool& send_pool() const { return send_pool_; }
  std::uint32_t receive_depth() const { return buffers_->count(); }

  bool admits() const { return admissions_left_ > 0 && !is_retired_; }
  std::size_t size() const { return members_.size(); }
  Result<Conduit*> create_conduit(CmId& id, EventTarget& owner, std::size_t share);
  Conduit* find_conduit(std::uint32_t queue_pair) const;
  void handle_drained(Conduit& conduit);

  // Completions are due, so the group is polled for a while.
  void wake() {
    last_busy_ = context_.now();
    if (!ListHook<Awake>::is_linked()) awake_.push_back(*this);
  }
  Time last_busy() const { return last_busy_; }

  // Handles one batch from each completion queue, and returns whether there was anything to do.
  bool poll();
  // Handles every completion that was queued before the call.
  void drain();
  bool prepare_to_sleep();

 private:
  static constexpr std::size_t kBatch = 64;

  // Big enough for all that its queue pairs can have outstanding, since an overflow is fatal.
  struct Completions {
    std::unique_ptr<CompletionQueue> queue;
    std::uint32_t size = 0;
    // Entries kept for its queue pairs' sends. The receives need room too.
    std::uint32_t reserved = 0;
    std::size_t fetched = 0;
    std::array<Completion, kBatch> batch;
  };
  struct Member {
    std::unique_ptr<Conduit> conduit;
    Completions* completions;
    std::uint32_t reserved;
  };

  std::uint32_t send_depth_within(std::size_t share) const;
  Result<Completions*> find_place(std::uint32_t sends);
  void remove(Conduit& conduit);
  const char* new_failure() const;
  void retire(const char* failure);
  std::size_t handle_batch(Completions& completions);
  void queue_receive(std::size_t index);
  int post_receives(ReceiveQueue& queue);
  void repost();

  Context& context_;
  Device& device_;
  SendPool& send_pool_;
  List<QueueGroup, Awake>& awake_;
  Time last_busy_;
  std::uint32_t admissions_left_ = 0;
  bool is_retired_ = false;
  std::unique_ptr<Slab> buffers_;
  std::vector<std::unique_ptr<Completions>> completions_;
  std::unique_ptr<SharedReceiveQueue> shared_queue_;
  std::vector<ReceiveRequest> to_post_;  // Has room for every buffer.
  std::uint32_t repost_batch_ = 1;
  std::map<std::uint32_t, Member> members_;
  // The next completion is usually for the same queue pair as the last.
  std::uint32_t last_queue_pair_ = 0;
  Conduit* last_conduit_ = nullptr;
  List<Conduit> drained_;
  Timer repost_timer_;
};

}  // namespace librds::rdma
