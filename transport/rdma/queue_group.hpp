// Queue pairs that share receive buffers and completion queues. A device normally has one group.
//
// A queue pair that dies in the middle of a SEND can take a shared buffer with it, and Soft-RoCE
// never reports which. So a group admits, over its whole life, half as many queue pairs as it has
// buffers; later ones start a new group, and the old one goes with its last member. Without shared
// receive queues, each queue pair is a group of its own.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "transport/rdma/buffers.hpp"
#include "transport/rdma/channel.hpp"

namespace librds::rdma {

class QueueGroup : Pinned {
 public:
  QueueGroup(Context& context, Device& device, SendPool& send_pool);
  Status open();

  Context& context() const { return context_; }
  Device& device() const { return device_; }
  SendPool& send_pool() const { return send_pool_; }
  std::uint32_t send_depth() const { return send_depth_; }
  std::uint32_t receive_depth() const { return buffers_->count(); }

  bool admits() const { return admissions_left_ > 0; }
  bool is_spent() const { return !admits() && members_.empty(); }
  // Call `drain` first, so that no old completion bears the new queue pair's number.
  Result<Channel*> create_channel(CmId& id, EventTarget& owner);
  Channel* find_channel(std::uint32_t queue_pair) const;
  void handle_drained(Channel& channel) { drained_.push_back(channel.queue_pair().number()); }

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
    std::uint32_t places = 0;  // For more queue pairs
    std::size_t fetched = 0;
    std::array<Completion, kBatch> batch;
  };
  struct Member {
    std::unique_ptr<Channel> channel;
    Completions* completions;
  };

  Result<Completions*> find_place();
  std::size_t handle_batch(Completions& completions);
  void queue_receive(std::size_t index);
  int post_receives(ReceiveQueue& queue);
  void repost();

  Context& context_;
  Device& device_;
  SendPool& send_pool_;
  std::uint32_t send_depth_;
  std::uint32_t admissions_left_ = 0;
  std::unique_ptr<Slab> buffers_;
  std::vector<std::unique_ptr<Completions>> completions_;
  std::unique_ptr<ReceiveQueue> shared_queue_;
  std::vector<ReceiveRequest> to_post_;
  std::map<std::uint32_t, Member> members_;
  std::vector<std::uint32_t> drained_;
  Timer repost_timer_;
};

}  // namespace librds::rdma
