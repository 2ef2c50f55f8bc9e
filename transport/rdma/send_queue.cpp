#include "transport/rdma/send_queue.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace librds::rdma {

SendQueue::SendQueue(QueuePair& queue_pair, SendPool& pool, std::uint32_t depth,
                     std::uint32_t signal_every)
    : queue_pair_(queue_pair),
      pool_(pool),
      depth_(std::min(depth, queue_pair.send_depth() - 1)),
      signal_every_(std::clamp(depth_ / 2, 1U, signal_every)),
      max_inline_(queue_pair.max_inline()),
      mask_(std::bit_ceil(depth_) - 1),
      requests_(mask_ + 1),
      slots_(mask_ + 1) {
  spare_.reserve(kFewestBuffers + 1);
  for (Buffer& buffer : own_) {
    if (pool_.take(buffer)) spare_.push_back(buffer);
  }
}

SendQueue::~SendQueue() {
  for (Slot& slot : slots_) release_buffer(slot);
  for (const Buffer& buffer : spare_) pool_.give_back(buffer);
}

bool SendQueue::has_room() {
  if (added_ - completed_ == depth_) return false;
  if (!spare_.empty()) return true;
  Buffer buffer;
  if (!pool_.take(buffer)) return false;
  spare_.push_back(buffer);
  return true;
}

void SendQueue::add_send(std::size_t size, bool solicited, bool fenced) {
  const Buffer buffer = slots_[added_ & mask_].buffer = spare_.back();
  spare_.pop_back();
  const bool is_inline = size <= max_inline_;
  // A borrowed buffer that waited for a later completion could keep its whole slab from release.
  if (!is_inline) unsignaled_buffers_ += buffer.slab > 0 && !is_own(buffer) ? kFewestBuffers : 1;
  if (is_inline) after_inline_ = added_ + 1;
  // A SEND does not use the remote fields, so those keep what they had.
  WorkRequest& request = requests_[added_ & mask_];
  request.local = buffer.bytes().first(size);
  request.local_key = {buffer.key};
  request.opcode = WorkRequest::Opcode::kSend;
  request.signaled = false;
  request.solicited = solicited;
  request.fenced = fenced;
  request.is_inline = is_inline;
  count_in(request);
}

void SendQueue::add_piece(const WorkRequest& request, std::unique_ptr<MemoryRegion> region,
                          const Transfer& transfer, bool is_last) {
  slots_[added_ & mask_] = {{}, std::move(region), &transfer, is_last};
  count_in(requests_[added_ & mask_] = request);
  if (is_last) end_transfer(transfer, false);
}

void SendQueue::add_copied(WorkRequest request, const Transfer& transfer) {
  const Buffer buffer = spare_.back();
  spare_.pop_back();
  request.local = buffer.bytes().first(transfer.size());
  request.local_key = {buffer.key};
  if (transfer.kind == Transfer::Kind::kWrite) {
    std::byte* next = buffer.start;
    for (const MutableBytes piece : transfer.local) next = std::ranges::copy(piece, next).out;
  }
  slots_[added_ & mask_] = {buffer, nullptr, &transfer, true};
  count_in(requests_[added_ & mask_] = request);
  end_transfer(transfer, true);
}

void SendQueue::end_transfer(const Transfer& transfer, bool is_copied) {
  ++transfers_;
  signal_last();
  if (!transfer.fence || transfer.kind == Transfer::Kind::kWrite) return;
  fenced_ = added_;
  fenced_is_copied_ = is_copied;
}

bool SendQueue::has_to_wait_for_fence(const Transfer& next, bool is_copied) const {
  return completed_ < fenced_ &&
         (fenced_is_copied_ || (is_copied && next.kind == Transfer::Kind::kWrite));
}

void SendQueue::count_in(WorkRequest& added) {
  added.id = added_++;
  if (++unsignaled_ >= signal_every_) signal_last();
}

void SendQueue::signal_last() {
  requests_[(added_ - 1) & mask_].signaled = true;
  signaled_ = added_;
  unsignaled_ = 0;
  unsignaled_buffers_ = 0;
}

int SendQueue::post() {
  if (!spare_.empty() && !is_own(spare_.front())) {
    pool_.give_back(spare_.front());
    spare_.erase(spare_.begin());
  }
  // Ask for a completion now. Otherwise all of this queue's own buffers could wait for one that
  // never comes.
  if (unposted() > 0 && unsignaled_buffers_ >= kFewestBuffers) signal_last();
  while (unposted() > 0) {
    const std::size_t first = posted_ & mask_;
    const std::size_t count = std::min(unposted(), mask_ + 1 - first);
    const Posted posted = queue_pair_.post_sends(std::span(requests_).subspan(first, count));
    const std::uint64_t end = posted_ + posted.count;
    for (std::uint64_t id = posted_; id < std::min(end, after_inline_); ++id) {
      if (requests_[id & mask_].is_inline) release_buffer(slots_[id & mask_]);
    }
    posted_ = end;
    if (posted.error != 0) return posted.error;
  }
  return 0;
}

bool SendQueue::is_own(const Buffer& buffer) const {
  return std::ranges::find(own_, buffer.start, &Buffer::start) != own_.end();
}

void SendQueue::release_buffer(Slot& slot) {
  if (slot.buffer.start == nullptr) return;
  const Buffer buffer = std::exchange(slot.buffer, {});
  if (is_own(buffer)) return spare_.push_back(buffer);
  pool_.give_back(buffer);
}

const Transfer* SendQueue::complete(std::uint64_t id) {
  if (!is_in_flight(id)) return nullptr;
  const Transfer* ended = slots_[id & mask_].ends_transfer ? transfer_of(id) : nullptr;
  if (ended != nullptr) {
    --transfers_;
    const std::byte* next = slots_[id & mask_].buffer.start;
    if (next != nullptr && ended->kind != Transfer::Kind::kWrite) {
      for (const MutableBytes piece : ended->local) {
        next = std::ranges::copy_n(next, std::ssize(piece), piece.begin()).in;
      }
    }
  }
  for (; completed_ <= id; ++completed_) {
    Slot& slot = slots_[completed_ & mask_];
    release_buffer(slot);
    if (slot.transfer != nullptr) slot = {};
  }
  return ended;
}

const Transfer* SendQueue::transfer_of(std::uint64_t id) const {
  return is_in_flight(id) ? slots_[id & mask_].transfer : nullptr;
}

bool SendQueue::begin_drain() {
  for (std::uint64_t id = completed_; id < added_; ++id) {
    Slot& slot = slots_[id & mask_];
    slot = {slot.buffer};
  }
  transfers_ = 0;
  if (posted_ == completed_) return false;
  // An unsignalled request that had succeeded is not flushed, so only a marker shows the end.
  const WorkRequest marker{.id = posted_, .signaled = true};
  queue_pair_.post_sends({&marker, 1});
  return true;
}

}  // namespace librds::rdma
