#include "transport/rdma/queue_group.hpp"

#include <algorithm>
#include <utility>

namespace librds::rdma {
namespace {

// Marks the id of a receive. A failed completion does not say what kind of request it was for.
constexpr std::uint64_t kReceiveBit = std::uint64_t{1} << 63;
constexpr std::uint32_t kMostUnsharedBuffers = 256;
constexpr std::uint32_t kFirstPlaces = 4;
constexpr std::chrono::milliseconds kRepostPause{10};

}  // namespace

QueueGroup::QueueGroup(Context& context, Device& device, SendPool& send_pool,
                       List<QueueGroup, Awake>& awake)
    : context_(context),
      device_(device),
      send_pool_(send_pool),
      awake_(awake),
      send_depth_(std::min({context.settings().ib_max_send_wr, device.limits().queue_depth - 1,
                            device.limits().completions / 2 - 1})),
      repost_timer_(context.timers(), [this] { repost(); }) {}

Status QueueGroup::open() {
  const Device::Limits& limits = device_.limits();
  const bool shares = limits.shared_queue_depth > 0;
  const std::uint32_t wanted = std::min(
      {context_.settings().ib_max_recv_wr, limits.completions / 2,
       shares ? limits.shared_queue_depth : std::min(limits.queue_depth, kMostUnsharedBuffers)});
  auto slab = Slab::create(device_, wanted);
  if (!slab.ok()) return slab.status();
  buffers_ = std::move(*slab);
  if (receive_depth() < wanted) {
    context_.log().warning(device_.name(), " has only ", receive_depth(), " of ", wanted,
                           " receive buffers, which is slower; raise the locked-memory limit "
                           "(ulimit -l, or LimitMEMLOCK in a systemd unit)");
  }
  to_post_.reserve(receive_depth());
  for (std::size_t index = 0; index < receive_depth(); ++index) queue_receive(index);
  admissions_left_ = shares ? receive_depth() / 2 : 1;
  if (const auto place = find_place(); !place.ok()) return place.status();
  if (!shares) return {};

  auto queue = device_.create_shared_queue(receive_depth());
  if (!queue.ok()) return queue.status();
  shared_queue_ = std::move(*queue);
  const int error = post_receives(*shared_queue_);
  return error == 0 ? Status() : Status(error, concat("cannot post receives: ", errno_text(error)));
}

Result<QueueGroup::Completions*> QueueGroup::find_place() {
  for (const auto& completions : completions_) {
    if (completions->places > 0) return completions.get();
  }
  // Each is as big as all before it together, so that there are few to poll.
  const std::uint32_t each = send_depth_ + 1;
  const std::uint32_t places =
      std::min({std::max<std::uint32_t>(kFirstPlaces, members_.size()), admissions_left_,
                (device_.limits().completions - receive_depth()) / each});
  const std::uint32_t size = receive_depth() + places * each;
  auto queue = device_.create_completion_queue(size, [this] { wake(); });
  if (!queue.ok()) return queue.status();
  completions_.push_back(
      std::make_unique<Completions>(Completions{std::move(*queue), size, places}));
  return completions_.back().get();
}

Result<Channel*> QueueGroup::create_channel(CmId& id, EventTarget& owner) {
  // A new completion queue has to be armed, and a group that this call uses up has to be removed.
  wake();
  if (const Status status = send_pool_.reserve(kFewestBuffers); !status.ok()) return status;
  const auto place = find_place();
  if (!place.ok()) return place.status();
  auto made = device_.create_queue_pair(
      {(*place)->queue.get(), shared_queue_.get(), send_depth_ + 1, receive_depth()});
  if (!made.ok()) return made.status();
  QueuePair& queue_pair = **made;
  if (const Status status = id.prepare(queue_pair); !status.ok()) return status;

  --admissions_left_;
  if (const int error = shared_queue_ ? 0 : post_receives(queue_pair); error != 0) {
    return Status(error, concat("cannot post receives: ", errno_text(error)));
  }
  auto channel = std::make_unique<Channel>(*this, std::move(*made), owner);
  const Member& member = members_[queue_pair.number()] = {std::move(channel), *place};
  --member.completions->places;
  return member.channel.get();
}

void QueueGroup::handle_drained(Channel& channel) {
  drained_.push_back(channel);
  wake();
}

Channel* QueueGroup::find_channel(std::uint32_t queue_pair) const {
  const auto found = members_.find(queue_pair);
  return found == members_.end() ? nullptr : found->second.channel.get();
}

bool QueueGroup::poll() {
  bool worked = !drained_.empty();
  for (const auto& completions : completions_) worked |= handle_batch(*completions) > 0;
  if (!drained_.empty()) drain();
  return worked;
}

void QueueGroup::drain() {
  // Some devices discard a destroyed queue pair's completions, shared buffers and all, and others
  // leave them behind. So the queues are emptied before and after.
  do {
    List<Channel> leaving;
    leaving.swap(drained_);
    for (const auto& completions : completions_) {
      // What was fetched before sleeping says nothing about what the queue holds now.
      if (completions->fetched > 0) handle_batch(*completions);
      for (std::size_t handled = 0; handled < completions->size; handled += kBatch) {
        if (handle_batch(*completions) < kBatch) break;
      }
    }
    if (leaving.empty() && drained_.empty()) return;
    while (!leaving.empty()) {
      const std::uint32_t queue_pair = leaving.front().queue_pair().number();
      ++members_.at(queue_pair).completions->places;
      members_.erase(queue_pair);
    }
  } while (true);
}

bool QueueGroup::prepare_to_sleep() {
  bool may_sleep = drained_.empty();
  for (const auto& completions : completions_) {
    if (completions->fetched == 0) {
      completions->queue->arm();
      // One that came before the queue was armed raises no event.
      completions->fetched = completions->queue->poll(completions->batch);
    }
    may_sleep &= completions->fetched == 0;
  }
  return may_sleep;
}

std::size_t QueueGroup::handle_batch(Completions& completions) {
  std::size_t count = std::exchange(completions.fetched, 0);
  if (count == 0) count = completions.queue->poll(completions.batch);
  if (count == 0) return 0;
  wake();
  for (const Completion& completion : std::span(completions.batch).first(count)) {
    Channel* channel = find_channel(completion.queue_pair);
    if ((completion.id & kReceiveBit) == 0) {
      if (channel != nullptr) channel->handle_send(completion);
      continue;
    }
    const std::size_t index = completion.id & ~kReceiveBit;
    if (channel != nullptr) channel->handle_receive(completion, (*buffers_)[index].bytes());
    if (shared_queue_ || completion.outcome == Completion::Outcome::kSuccess) queue_receive(index);
  }
  repost();
  return count;
}

void QueueGroup::queue_receive(std::size_t index) {
  const Buffer buffer = (*buffers_)[index];
  to_post_.push_back({kReceiveBit | index, buffer.bytes(), buffer.key});
}

int QueueGroup::post_receives(ReceiveQueue& queue) {
  const Posted posted = queue.post_receives(to_post_);
  to_post_.erase(to_post_.begin(), to_post_.begin() + posted.count);
  return posted.error;
}

void QueueGroup::repost() {
  if (to_post_.empty()) return;
  ReceiveQueue* queue = shared_queue_.get();
  if (queue == nullptr) {
    if (members_.empty() || members_.begin()->second.channel->is_closed()) return;
    queue = &members_.begin()->second.channel->queue_pair();
  }
  if (post_receives(*queue) != 0) repost_timer_.start(kRepostPause);
}

}  // namespace librds::rdma
