#include "transport/rdma/adapter.hpp"

namespace librds::rdma {
namespace {

// Polling finds a completion sooner than an event does, but each polled group slows the others.
constexpr std::chrono::milliseconds kPolledWhileIdle{10};

}  // namespace

Adapter::~Adapter() { groups_.clear_and_dispose(std::default_delete<QueueGroup>()); }

Status Adapter::open() {
  const Status status = send_pool_.reserve(kFewestBuffers);
  return status.ok() ? add_group() : status;
}

Status Adapter::add_group() {
  auto group = std::make_unique<QueueGroup>(context_, *device_, send_pool_, awake_);
  Status status = group->open();
  if (status.ok()) groups_.push_back(*group.release());
  return status;
}

Result<Channel*> Adapter::create_channel(CmId& id, EventTarget& owner) {
  if (groups_.empty() || !groups_.back().admits()) {
    if (const Status status = add_group(); !status.ok()) return status;
  }
  return groups_.back().create_channel(id, owner);
}

void Adapter::handle_queue_pair_error(const Event& event) {
  for (QueueGroup& group : groups_) {
    if (group.find_channel(event.queue_pair) == nullptr) continue;
    // A completion may name the cause.
    group.drain();
    if (Channel* channel = group.find_channel(event.queue_pair)) {
      channel->fail(concat("the queue pair failed: ", event.words));
    }
    return;
  }
}

bool Adapter::poll() {
  bool worked = false;
  for (auto next = awake_.begin(); next != awake_.end();) {
    worked |= next->poll();
    QueueGroup& group = *next++;
    if (group.is_spent()) {
      delete &group;
    } else if (&awake_.front() != &awake_.back() &&
               context_.now() - group.last_busy() > kPolledWhileIdle && group.prepare_to_sleep()) {
      group.ListHook<Awake>::unlink();
    }
  }
  return worked;
}

void Adapter::drain() {
  for (QueueGroup& group : groups_) group.drain();
}

bool Adapter::prepare_to_sleep() {
  bool may_sleep = true;
  for (QueueGroup& group : awake_) may_sleep &= !group.is_spent() && group.prepare_to_sleep();
  return may_sleep;
}

}  // namespace librds::rdma
