// All that the transport holds on one device. The nodes whose addresses are on it share it.
#pragma once

#include <memory>

#include "transport/rdma/queue_group.hpp"

namespace librds::rdma {

class Adapter : Pinned, public ListHook<>, public std::enable_shared_from_this<Adapter> {
 public:
  Adapter(Context& context, std::unique_ptr<Device> device)
      : context_(context), device_(std::move(device)), send_pool_(context, *device_) {}
  ~Adapter();
  // Sets up the first buffers, so that too low a locked-memory limit shows when a socket is bound.
  Status open();

  Device& device() const { return *device_; }
  const SendPool& send_pool() const { return send_pool_; }

  Result<Conduit*> create_conduit(CmId& id, EventTarget& owner);
  void handle_queue_pair_error(const Event& event);

  // These call the QueueGroup functions of the same names. Only `drain` visits idle groups too.
  bool poll();
  void drain();
  bool prepare_to_sleep();

 private:
  std::size_t share_of_new_connection() const;
  QueueGroup* first_that_admits();
  bool is_spent(const QueueGroup& group);
  bool may_rest(const QueueGroup& group) const;
  Status add_group();

  Context& context_;
  std::unique_ptr<Device> device_;
  SendPool send_pool_;
  List<QueueGroup> groups_;  // Owns its members.
  List<QueueGroup, Awake> awake_;
};

}  // namespace librds::rdma
