#include "transport/rdma/queue_group.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace librds::rdma {
namespace {

// Marks the id of a receive. A failed completion does not say what kind of request it was for.
constexpr std::uint64_t kReceiveBit = std::uint64_t{1} << 63;
constexpr std::uint32_t kMostUnsharedBuffers = 256;
constexpr std::uint32_t kFirstPlaces = 4;
// Queues shrink to the locked-memory limit, but no further than this.
constexpr std::uint32_t kShallowestQueue = 16;
// What mlx5 locks for a completion, and for a request together with its completion.
constexpr std::size_t kCompletionBytes = 64;
constexpr std::size_t kRequestBytes = 512 + kCompletionBytes;
// Used buffers go back to the device in batches, as long as that keeps only a few of them from it.
constexpr std::uint32_t kLargestRepostBatch = 16;
constexpr std::uint32_t kBuffersPerHeldBack = 32;
constexpr std::chrono::milliseconds kRepostPause{10};

// The depth that fits in `bytes`. Below `wanted` it is a power of two, because devices round up.
std::uint32_t depth_within(std::size_t bytes, std::size_t each, std::uint32_t wanted) {
  return std::min<std::size_t>(
      wanted, std::max<std::size_t>(std::bit_floor(bytes / each), kShallowestQueue));
}

}  // namespace

QueueGroup::QueueGroup(Context& context, Device& device, SendPool& send_pool,
                       List<QueueGroup, Awake>& awake)
    : context_(context),
      device_(device),
      send_pool_(send_pool),
      awake_(awake),
      repost_timer_(context.timers(), [this] { repost(); }) {}

Status QueueGroup::open(std::size_t share) {
  const Device::Limits& limits = device_.limits();
  const std::uint32_t most = std::min(context_.settings().ib_max_recv_wr, limits.completions / 2);
  std::uint32_t wanted = std::min(most, limits.shared_queue_depth);
  // Receive buffers get 5/8 of what can be locked. The rest is for queues, send buffers and the
  // program's regions.
  const std::size_t affordable =
      std::max<std::size_t>(device_.lockable_bytes() / 8 * 5 / Slab::kStride, kFewestBuffers);
  if (wanted > 0) {
    auto queue = device_.create_shared_queue(std::min<std::size_t>(wanted, affordable));
    if (queue.ok()) {
      shared_queue_ = std::move(*queue);
      shared_queue_->wake = [this] { wake(); };
    } else {
      context_.log().info(device_.name(), " gives a connection receive buffers of its own: ",
                          queue.status().text());
    }
  }
  if (!shared_queue_) {
    wanted = depth_within(share, Slab::kStride,
                          std::min({most, limits.queue_depth, kMostUnsharedBuffers}));
  }

  auto slab = Slab::create(device_, std::min<std::size_t>(wanted, affordable));
  if (!slab.ok()) return slab.status();
  buffers_ = std::move(*slab);
  if (receive_depth() < wanted) {
    context_.log().warning(device_.name(), " has only ", receive_depth(), " of ", wanted,
                           " receive buffers, which is slower; raise the locked-memory limit "
                           "(ulimit -l, or LimitMEMLOCK in a systemd unit)");
  }
  to_post_.reserve(receive_depth());
  repost_batch_ = std::clamp(receive_depth() / kBuffersPerHeldBack, 1U, kLargestRepostBatch);
  for (std::size_t index = 0; index < receive_depth(); ++index) queue_receive(index);
  admissions_left_ = shared_queue_ ? receive_depth() / 2 : 1;
  if (const auto place = find_place(send_depth_within(share) + 1); !place.ok())
    return place.status();
  const int error = shared_queue_ ? post_receives(*shared_queue_) : 0;
  return error == 0 ? Status() : Status(error, concat("cannot post receives: ", errno_text(error)));
}

// Each queue needs one slot besides this depth, for the drain marker; see SendQueue::begin_drain.
std::uint32_t QueueGroup::send_depth_within(std::size_t share) const {
  const Device::Limits& limits = device_.limits();
  return depth_within(share, kRequestBytes,
                      std::min({context_.settings().ib_max_send_wr, limits.queue_depth - 1,
                                limits.completions / 2 - 1}));
}

Result<QueueGroup::Completions*> QueueGroup::find_place(std::uint32_t sends) {
  std::size_t reserved = 0;
  for (const auto& completions : completions_) {
    if (receive_depth() + completions->reserved + sends <= completions->size)
      return completions.get();
    reserved += completions->reserved;
  }
  // A new completion queue is as big as all before it together, so that there are few to poll.
  const std::size_t wanted = std::min(std::max(std::size_t{kFirstPlaces} * sends, reserved),
                                      std::size_t{admissions_left_} * sends);
  // A device rounds up to a power of two, and keeps one entry for itself.
  const auto rounded = [&](std::size_t entries) {
    return std::bit_ceil(receive_depth() + entries + 1);
  };
  const std::size_t affordable = std::bit_floor(device_.lockable_bytes() / 16 / kCompletionBytes);
  const auto size = static_cast<std::uint32_t>(std::min<std::size_t>(
      std::clamp(affordable, rounded(sends), rounded(wanted)) - 1, device_.limits().completions));
  auto queue = device_.create_completion_queue(size);
  if (!queue.ok()) return queue.status();
  (*queue)->wake = [this] { wake(); };
  completions_.push_back(std::make_unique<Completions>(Completions{std::move(*queue), size}));
  return completions_.back().get();
}

Result<Conduit*> QueueGroup::create_conduit(CmId& id, EventTarget& owner, std::size_t share) {
  // A new completion queue has to be armed, and a group that this call uses up has to be removed.
  wake();
  if (const Status status = send_pool_.reserve(kFewestBuffers); !status.ok()) return status;
  const std::uint32_t send_depth = send_depth_within(share);
  const std::uint32_t sends = send_depth + 1;
  const auto place = find_place(sends);
  if (!place.ok()) return place.status();
  auto made = device_.create_queue_pair(
      {(*place)->queue.get(), shared_queue_.get(), sends, receive_depth()});
  if (!made.ok()) return made.status();
  QueuePair& queue_pair = **made;
  if (const Status status = id.prepare(queue_pair); !status.ok()) return status;

  if (!shared_queue_) {
    // The buffers go to this queue pair, whatever becomes of it.
    admissions_left_ = 0;
    if (const int error = post_receives(queue_pair); error != 0) {
      return Status(error, concat("cannot post receives: ", errno_text(error)));
    }
  }
  auto conduit = std::make_unique<Conduit>(*this, std::move(*made), send_depth, owner);
  const Member& member = members_[queue_pair.number()] = {std::move(conduit), *place, sends};
  member.completions->reserved += sends;
  if (shared_queue_) --admissions_left_;
  return member.conduit.get();
}

void QueueGroup::remove(Conduit& conduit) {
  last_conduit_ = nullptr;
  const auto member = members_.extract(conduit.queue_pair().number());
  member.mapped().completions->reserved -= member.mapped().reserved;
  if (shared_queue_ && !conduit.is_paired()) ++admissions_left_;
}

void QueueGroup::handle_drained(Conduit& conduit) {
  drained_.push_back(conduit);
  wake();
}

Conduit* QueueGroup::find_conduit(std::uint32_t queue_pair) const {
  const auto found = members_.find(queue_pair);
  return found == members_.end() ? nullptr : found->second.conduit.get();
}

const char* QueueGroup::new_failure() const {
  if (is_retired_) return nullptr;
  for (const auto& completions : completions_) {
    if (const char* failure = completions->queue->failure()) return failure;
  }
  return shared_queue_ ? shared_queue_->failure() : nullptr;
}

// A completion queue that fails can take any of the receive buffers with it, so the whole group
// goes.
RDS_COLD void QueueGroup::retire(const char* failure) {
  is_retired_ = true;
  const Text reason = concat("a queue of the RDMA device ", device_.name(), " failed: ", failure);
  context_.log().warning(reason, "; the connections that used it are made again");
  for (const auto& [number, member] : members_) member.conduit->fail(reason);
}

bool QueueGroup::poll() {
  if (const char* failure = new_failure()) retire(failure);
  bool worked = false;
  for (const auto& completions : completions_) worked |= handle_batch(*completions) > 0;
  if (drained_.empty()) return worked;
  drain();
  return true;
}

RDS_COLD void QueueGroup::drain() {
  // Some devices discard a destroyed queue pair's completions, shared buffers and all, and others
  // leave them behind. So the queues are emptied before and after.
  do {
    List<Conduit> leaving;
    leaving.swap(drained_);
    for (const auto& completions : completions_) {
      // What was fetched before sleeping says nothing about what the queue holds now.
      if (completions->fetched > 0) handle_batch(*completions);
      for (std::size_t handled = 0; handled < completions->size; handled += kBatch) {
        if (handle_batch(*completions) < kBatch) break;
      }
    }
    if (leaving.empty() && drained_.empty()) break;
    while (!leaving.empty()) remove(leaving.front());
  } while (true);
  std::erase_if(completions_, [first = completions_.front().get()](const auto& completions) {
    return completions->reserved == 0 && completions.get() != first;
  });
}

[[gnu::noinline]] bool QueueGroup::prepare_to_sleep() {
  bool may_sleep = drained_.empty();
  for (const auto& completions : completions_) {
    if (completions->fetched == 0) {
      completions->queue->arm();
      // A completion that came before the queue was armed raises no event.
      completions->fetched = completions->queue->poll(completions->batch);
    }
    may_sleep &= completions->fetched == 0;
  }
  return may_sleep && new_failure() == nullptr;
}

RDS_HOT std::size_t QueueGroup::handle_batch(Completions& completions) {
  std::size_t count = std::exchange(completions.fetched, 0);
  if (count == 0) count = completions.queue->poll(completions.batch);
  if (count == 0) return 0;
  wake();
  for (const Completion& completion : std::span(completions.batch).first(count)) {
    if (last_conduit_ == nullptr || last_queue_pair_ != completion.queue_pair) {
      last_queue_pair_ = completion.queue_pair;
      last_conduit_ = find_conduit(last_queue_pair_);
    }
    Conduit* conduit = last_conduit_;
    if ((completion.id & kReceiveBit) == 0) {
      if (conduit != nullptr) conduit->handle_send(completion);
      continue;
    }
    const std::size_t index = completion.id & ~kReceiveBit;
    if (conduit != nullptr) conduit->handle_receive(completion, (*buffers_)[index].bytes());
    if (shared_queue_ || completion.outcome == Completion::Outcome::kSuccess) queue_receive(index);
  }
  if (to_post_.size() >= repost_batch_) repost();
  return count;
}

void QueueGroup::queue_receive(std::size_t index) {
  const Buffer buffer = (*buffers_)[index];
  to_post_.push_back({kReceiveBit | index, buffer.bytes(), {buffer.key}});
}

int QueueGroup::post_receives(ReceiveQueue& queue) {
  while (!to_post_.empty()) {
    const Posted posted = queue.post_receives(to_post_);
    to_post_.erase(to_post_.begin(), to_post_.begin() + posted.count);
    if (posted.error != 0) return posted.error;
  }
  return 0;
}

[[gnu::noinline]] void QueueGroup::repost() {
  if (to_post_.empty()) return;
  ReceiveQueue* queue = shared_queue_.get();
  if (queue == nullptr) {
    if (members_.empty() || members_.begin()->second.conduit->is_closed()) return;
    queue = &members_.begin()->second.conduit->queue_pair();
  }
  if (post_receives(*queue) != 0) repost_timer_.start(kRepostPause);
}

}  // namespace librds::rdma
