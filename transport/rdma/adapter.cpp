#include "transport/rdma/adapter.hpp"

namespace librds::rdma {

Status Adapter::open() {
  const Status status = send_pool_.reserve(kFewestBuffers);
  return status.ok() ? add_group() : status;
}

Status Adapter::add_group() {
  auto group = std::make_unique<QueueGroup>(context_, *device_, send_pool_);
  Status status = group->open();
  if (status.ok()) groups_.push_back(std::move(group));
  return status;
}

void Adapter::remove_spent_groups() {
  std::erase_if(groups_, [](const auto& group) { return group->is_spent(); });
}

Result<Channel*> Adapter::create_channel(CmId& id, EventTarget& owner) {
  remove_spent_groups();
  if (groups_.empty() || !groups_.back()->admits()) {
    if (const Status status = add_group(); !status.ok()) return status;
  }
  return groups_.back()->create_channel(id, owner);
}

void Adapter::handle_queue_pair_error(const Event& event) {
  for (const auto& group : groups_) {
    if (Channel* channel = group->find_channel(event.queue_pair)) {
      return channel->fail(concat("the queue pair failed: ", event.words));
    }
  }
}

bool Adapter::poll() {
  bool worked = false;
  for (const auto& group : groups_) worked |= group->poll();
  if (worked) remove_spent_groups();
  return worked;
}

void Adapter::drain() {
  for (const auto& group : groups_) group->drain();
  remove_spent_groups();
}

bool Adapter::prepare_to_sleep() {
  bool may_sleep = true;
  for (const auto& group : groups_) may_sleep &= group->prepare_to_sleep();
  return may_sleep;
}

}  // namespace librds::rdma
