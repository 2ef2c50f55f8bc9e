#include "transport/rdma/adapter.hpp"

#include <algorithm>

namespace librds::rdma {
namespace {

// Polling finds a completion sooner than an event does, but each polled group slows the others.
constexpr std::chrono::milliseconds kPolledWhileIdle{10};
// The first connection may lock this fraction of what the limit has left, and later ones less.
constexpr std::size_t kFirstShares = 16;

RDS_COLD void dispose(QueueGroup& group) { delete &group; }

}  // namespace

Adapter::~Adapter() { groups_.clear_and_dispose(std::default_delete<QueueGroup>()); }

Status Adapter::open() {
  const Status status = send_pool_.reserve(kFewestBuffers);
  return status.ok() ? add_group() : status;
}

std::size_t Adapter::share_of_new_connection() const {
  std::size_t shares = kFirstShares;
  for (const QueueGroup& group : groups_) shares += group.size();
  return device_->lockable_bytes() / shares;
}

QueueGroup* Adapter::first_that_admits() {
  const auto found = std::ranges::find_if(groups_, &QueueGroup::admits);
  return found == groups_.end() ? nullptr : &*found;
}

bool Adapter::is_spent(const QueueGroup& group) {
  return group.size() == 0 && (!group.admits() || &group != first_that_admits());
}

// An empty group stays awake. It is spent once an earlier one has room again, and no event says so.
bool Adapter::may_rest(const QueueGroup& group) const {
  return group.size() > 0 && context_.now() - group.last_busy() > kPolledWhileIdle;
}

Status Adapter::add_group() {
  auto group = std::make_unique<QueueGroup>(context_, *device_, send_pool_, awake_);
  Status status = group->open(share_of_new_connection());
  if (status.ok()) groups_.push_back(*group.release());
  return status;
}

Result<Conduit*> Adapter::create_conduit(CmId& id, EventTarget& owner) {
  if (first_that_admits() == nullptr) {
    if (const Status status = add_group(); !status.ok()) return status;
  }
  return first_that_admits()->create_conduit(id, owner, share_of_new_connection());
}

void Adapter::handle_queue_pair_error(const Event& event) {
  for (QueueGroup& group : groups_) {
    if (group.find_conduit(event.queue_pair) == nullptr) continue;
    // Handle the completions first, because one of them may name the cause.
    group.drain();
    if (Conduit* conduit = group.find_conduit(event.queue_pair)) {
      conduit->fail(concat("the queue pair failed: ", event.words));
    }
    return;
  }
}

bool Adapter::poll() {
  bool worked = false;
  for (auto next = awake_.begin(); next != awake_.end();) {
    worked |= next->poll();
    QueueGroup& group = *next++;
    if (is_spent(group)) {
      dispose(group);
    } else if (&awake_.front() != &awake_.back() && may_rest(group) && group.prepare_to_sleep()) {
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
  for (QueueGroup& group : awake_) may_sleep &= !is_spent(group) && group.prepare_to_sleep();
  return may_sleep;
}

}  // namespace librds::rdma
