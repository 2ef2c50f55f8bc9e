#include "transport/rdma/conduit.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "rds/base/allocation.hpp"
#include "transport/rdma/listener.hpp"
#include "transport/rdma/queue_group.hpp"

namespace librds::rdma {
namespace {

using namespace std::chrono_literals;

// A chain of requests is long enough to share one doorbell, and short enough that the device starts
// while we build the next.
constexpr std::size_t kLongestChain = 32;
// A kernel wakes, and posts more receives, only for a solicited fragment. It may have fewer
// receives than a message has fragments.
constexpr std::uint32_t kSolicitEvery = 16;
constexpr Duration kPause = 1ms;
constexpr Duration kStallLimit = 200ms;
// Not every device flushes what is posted after a failure. Destroying the queue pair is safe then.
constexpr Duration kDrainLimit = 500ms;

WorkRequest::Opcode opcode_of(Transfer::Kind kind) {
  switch (kind) {
    case Transfer::Kind::kRead: return WorkRequest::Opcode::kRead;
    case Transfer::Kind::kWrite: return WorkRequest::Opcode::kWrite;
    case Transfer::Kind::kFetchAdd: return WorkRequest::Opcode::kFetchAdd;
    default: break;
  }
  return WorkRequest::Opcode::kCompareSwap;
}

WorkRequest request_for(const Transfer& transfer, std::uint64_t remote_address) {
  return {.opcode = opcode_of(transfer.kind),
          .remote_key = transfer.key,
          .remote_address = remote_address,
          .compare_or_add = transfer.compare_or_add,
          .swap = transfer.swap};
}

// Copying from or to a bad pointer would crash the program, where registering it merely fails. So
// only memory that the kernel vouches for is copied. Before Linux 5.14 it vouches for none.
bool can_be_copied(const Transfer& transfer) {
  constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older headers lack
  constexpr int kPopulateWrite = 23;
  const int advice = transfer.kind == Transfer::Kind::kWrite ? kPopulateRead : kPopulateWrite;
  const auto is_accessible = [advice](MutableBytes piece) {
    const auto start = reinterpret_cast<std::uintptr_t>(piece.data());
    const std::size_t offset = start % page_size();
    return piece.empty() ||
           ::madvise(reinterpret_cast<void*>(start - offset), offset + piece.size(), advice) == 0;
  };
  return transfer.size() <= kFragmentSize && std::ranges::all_of(transfer.local, is_accessible);
}

// If a transfer cannot be made, its message would tell the peer that it had been. So this empty
// frame goes in its place, to a port that nobody can bind. It has the same sequence number, so that
// the message is acknowledged.
wire::Header stand_in_for(const wire::Header& header, Bytes payload, const Connection& connection) {
  wire::Header stand_in{header.sequence,  header.ack,       0,
                        wire::kProbePort, wire::kProbePort, wire::kAckRequired};
  // Applying frame_check to the same payload again cancels it out, and leaves the frame's number.
  if (connection.has_feature(wire::Feature::kControlFrames)) {
    stand_in.check = wire::frame_check(header.check, payload);
  }
  return stand_in;
}

}  // namespace

Conduit::Conduit(QueueGroup& group, std::unique_ptr<QueuePair> queue_pair, std::uint32_t send_depth,
                 EventTarget& owner)
    : group_(group),
      context_(group.context()),
      queue_pair_(std::move(queue_pair)),
      owner_(&owner),
      queue_(*queue_pair_, group.send_pool(), send_depth, context_.settings().ib_max_unsignaled_wr),
      reader_(context_.pool()),
      timer_(context_.timers(), [this] { handle_timer(); }) {}

// ---- Sending ----

RDS_HOT void Conduit::transmit() {
  if (connection_ == nullptr || !failure_.empty()) return;
  if (is_stalled()) return wait_for_room();
  group_.wake();
  for (bool more = true; more;) {
    more = build();
    const int error = queue_.post();
    if (error != 0 || (more && !queue_.has_room())) return handle_refusal(error);
  }
}

// The error is 0 if our own queue is full.
[[gnu::noinline]] void Conduit::handle_refusal(int error) {
  if (error != 0 && error != ENOMEM) {
    return fail_soon(concat("cannot post a send: ", errno_text(error)));
  }
  if (error == ENOMEM) timer_.start(kPause);
  ++context_.counters().ib_tx_ring_full;
  wait_for_room();
}

// A queue that completes nothing gets no more requests. They could not overtake, and on Soft-RoCE
// each post restarts the retransmission timer, so that a trickle would keep the link silent.
bool Conduit::is_stalled() {
  if (!queue_.awaits_completion()) last_progress_ = context_.now();
  return context_.now() - last_progress_ > kStallLimit;
}

// The timer finds a queue pair that has failed with neither an event nor a flush.
[[gnu::noinline]] void Conduit::wait_for_room() {
  waits_for_room_ = true;
  if (!timer_.running()) timer_.start(kStallLimit);
}

// Adds one chain of requests, and returns whether there may be more to send.
bool Conduit::build() {
  std::size_t packed = 0;  // The bytes in the SEND that is being filled
  bool fenced = false;
  for (;;) {
    if (packed == 0 && (queue_.unposted() >= kLongestChain || !queue_.has_room())) return true;
    const bool has_frame = transfer_ != nullptr || writer_.busy() || take_frame();
    if (has_frame && transfer_ == nullptr) {
      if (packed == 0) {
        fenced = std::exchange(fence_due_, false);
      } else {
        ++context_.counters().ib_tx_packed;
      }
      if (outgoing_ == Framing::kPlain) {
        build_fragment(fenced);
        continue;
      }
      packed +=
          writer_.write(queue_.buffer().first(kMaxPackedSize).subspan(packed), Framing::kPacked);
      if (kMaxPackedSize - packed >= wire::kHeaderSize) continue;
    }
    if (packed > 0) {
      queue_.add_send(std::exchange(packed, 0), true, fenced);
    } else if (has_frame && !build_transfer()) {
      wait_for_room();
      return false;
    }
    if (!has_frame) return false;
  }
}

bool Conduit::take_frame() {
  // Our first frame, the greeting, is always plain. Later ones wait for the peer's greeting,
  // because the two decide their framing.
  if (greeting_taken_ && !heard_) return false;
  Frame& frame = writer_.next();
  if (!connection_->poll_frame(frame)) return false;
  if (std::exchange(greeting_taken_, true) && connection_->has_feature(wire::Feature::kPacking)) {
    outgoing_ = Framing::kPacked;
  }
  transfer_ = frame.transfer;
  if (transfer_ != nullptr && transfer_->silent) return true;
  fence_due_ = transfer_ != nullptr && transfer_->fence;
  if (frame.header.is_ack_only()) ++context_.counters().ib_ack_sent;
  writer_.start_next();
  return true;
}

RDS_HOT void Conduit::build_fragment(bool fenced) {
  const std::size_t size = writer_.write(queue_.buffer(), Framing::kPlain);
  fragments_ = writer_.busy() ? fragments_ + 1 : 0;
  queue_.add_send(size, fragments_ % kSolicitEvery == 0, fenced);
}

// Returns false if it has to wait for memory, or for an earlier transfer.
[[gnu::noinline]] bool Conduit::build_transfer() {
  if (!pieces_.empty()) {
    build_piece();
    return true;
  }
  const Transfer& transfer = *transfer_;
  if (const Device& device = group_.device();
      transfer.is_atomic() && !device.limits().has_atomics) {
    fail_transfer({EOPNOTSUPP, concat("the device ", device.name(), " has no atomic operations")});
    return true;
  }
  const bool is_copied = can_be_copied(transfer);
  if (queue_.has_to_wait_for_fence(transfer, is_copied)) return false;
  if (is_copied) {
    queue_.add_copied(request_for(transfer, transfer.remote_address), transfer);
    finish_building_transfer();
    return true;
  }

  Status status;
  const bool had_memory = try_allocating([&] { status = register_pieces(); });
  if (had_memory && status.ok()) {
    next_piece_ = 0;
    next_remote_address_ = transfer.remote_address;
    return true;
  }
  pieces_.clear();
  if (!had_memory || (status.code() == ENOMEM && queue_.has_transfers())) return false;
  fail_transfer(status);
  return true;
}

void Conduit::fail_transfer(const Status& cause) {
  context_.log().warning(*connection_, ": a transfer failed: ", cause.text());
  if (writer_.busy()) {
    writer_.start(stand_in_for(writer_.header(), writer_.payload(), *connection_), nullptr);
  }
  // A device that has been reset gives EIO, at times before its event has come.
  connection_->handle_transfer_done(
      *std::exchange(transfer_, nullptr),
      cause.code() == EIO ? TransferStatus::kDropped : TransferStatus::kOtherError);
}

void Conduit::build_piece() {
  const Transfer& transfer = *transfer_;
  Piece& piece = pieces_[next_piece_];
  WorkRequest request = request_for(transfer, next_remote_address_);
  request.local = transfer.local[next_piece_];
  request.local_key = piece.key;
  next_remote_address_ += request.local.size();
  const bool is_last = ++next_piece_ == pieces_.size();
  if (!request.local.empty() || is_last) {
    queue_.add_piece(request, std::move(piece.region), transfer, is_last);
  }
  if (is_last) finish_building_transfer();
}

void Conduit::finish_building_transfer() {
  if (transfer_->kind == Transfer::Kind::kFetchAdd) ++context_.counters().ib_atomic_fadd;
  if (transfer_->kind == Transfer::Kind::kCompareSwap) ++context_.counters().ib_atomic_cswp;
  pieces_.clear();
  transfer_ = nullptr;
}

// All pieces are registered before any is posted, so a transfer that cannot be made has no effect.
Status Conduit::register_pieces() {
  Device& device = group_.device();
  const auto access = transfer_->kind == Transfer::Kind::kWrite ? MemoryRegion::Access::kLocalRead
                                                                : MemoryRegion::Access::kLocalWrite;
  pieces_.resize(transfer_->local.size());
  for (std::size_t index = 0; index < transfer_->local.size(); ++index) {
    if (transfer_->local[index].empty()) continue;
    if (const auto key = listener_->find_local_key(transfer_->local[index])) {
      pieces_[index].key = *key;
      continue;
    }
    auto region = device.register_memory(transfer_->local[index], access, 0);
    if (!region.ok()) return region.status();
    pieces_[index] = {(*region)->local_key(), std::move(*region)};
  }
  return {};
}

RDS_HOT void Conduit::handle_send(const Completion& completion) {
  ++context_.counters().ib_tx_cq_event;
  if (is_closed() || completion.outcome != Completion::Outcome::kSuccess) {
    return handle_last_send(completion);
  }
  last_progress_ = context_.now();
  if (const Transfer* ended = queue_.complete(completion.id)) handle_transfer_done(*ended);
  if (std::exchange(waits_for_room_, false)) connection_->request_transmit();
}

[[gnu::noinline]] void Conduit::handle_transfer_done(const Transfer& transfer) {
  connection_->handle_transfer_done(transfer, TransferStatus::kSuccess);
}

// The request has failed, or the conduit is draining.
RDS_COLD void Conduit::handle_last_send(const Completion& completion) {
  if (is_closed()) {
    if (!queue_.is_marker(completion.id) || !timer_.running()) return;
    timer_.stop();
    return group_.handle_drained(*this);
  }
  const bool is_remote = completion.outcome == Completion::Outcome::kRemoteAccess;
  const Transfer* transfer = queue_.transfer_of(completion.id);
  if (transfer != nullptr &&
      (is_remote || completion.outcome == Completion::Outcome::kLocalAccess)) {
    connection_->handle_transfer_done(
        *transfer, is_remote ? TransferStatus::kRemoteError : TransferStatus::kOtherError);
  }
  fail(concat(transfer != nullptr ? "a transfer" : "a send", " failed: ", completion.words));
}

// ---- Receiving ----

void Conduit::handle_receive(const Completion& completion, Bytes buffer) {
  ++context_.counters().ib_rx_cq_event;
  if (is_closed()) return;
  if (completion.outcome != Completion::Outcome::kSuccess) return handle_failed_receive(completion);
  if (connection_ == nullptr && !announce_first_data()) return;
  ++context_.counters().ib_rx_total_frags;
  hand_in(buffer.first(std::min<std::size_t>(completion.length, buffer.size())));
}

RDS_COLD void Conduit::handle_failed_receive(const Completion& completion) {
  fail_soon(concat("a receive failed: ", completion.words));
}

// Returns whether the owner has started the conduit.
RDS_COLD bool Conduit::announce_first_data() {
  Event event{Event::Kind::kFirstData};
  owner_->handle_event(event);
  return connection_ != nullptr;
}

void Conduit::hand_in(Bytes send) {
  const Framing framing =
      connection_->has_feature(wire::Feature::kPacking) ? Framing::kPacked : Framing::kPlain;
  FrameReader::Received frame;
  do {
    const FrameReader::Outcome outcome = reader_.read(send, framing, frame);
    if (outcome == FrameReader::Outcome::kNeedMore) return;
    if (outcome != FrameReader::Outcome::kFrame) return refuse(outcome);
    if (frame.header.is_ack_only()) ++context_.counters().ib_ack_received;
    if (!std::exchange(heard_, true)) connection_->request_transmit();
    if (frame.message ? !hand_in_joined(frame.header, std::move(frame.message))
                      : !connection_->handle_frame(frame.header, frame.payload)) {
      // A shared buffer cannot wait for memory. The frame is unacknowledged, so it comes again.
      return refuse(FrameReader::Outcome::kNoMemory);
    }
  } while (!send.empty());
}

// RDS_HOT keeps this out of line, so that the code for a small message stays short.
RDS_HOT bool Conduit::hand_in_joined(const wire::Header& header, MessageRef message) {
  return connection_->handle_frame(header, std::move(message));
}

RDS_COLD void Conduit::refuse(FrameReader::Outcome outcome) {
  if (outcome != FrameReader::Outcome::kNoMemory) ++context_.counters().ib_bad_frame;
  if (outcome == FrameReader::Outcome::kBadChecksum) ++context_.counters().recv_drop_bad_checksum;
  fail(concat("the peer sent ", describe(outcome)));
}

// ---- Ending ----

void Conduit::fail(std::string_view reason) {
  if (is_closed()) return;
  Event event{.kind = Event::Kind::kQueuePairError, .words = reason};
  owner_->handle_event(event);
}

// Reports a symptom after a pause, because the completion that names the cause, such as a bad key,
// may be just behind.
void Conduit::fail_soon(std::string_view reason) {
  if (!failure_.empty()) return;
  failure_ = reason;
  timer_.start(kPause);
}

void Conduit::close() {
  owner_ = nullptr;
  connection_ = nullptr;
  queue_pair_->stop();
  writer_.clear();
  reader_.clear();
  pieces_.clear();
  if (queue_.begin_drain()) return timer_.start(kDrainLimit);
  timer_.stop();
  group_.handle_drained(*this);
}

void Conduit::handle_timer() {
  if (is_closed()) return group_.handle_drained(*this);
  if (!failure_.empty()) return fail(failure_);
  if (is_stalled() && queue_pair_->is_stopped()) return fail("the queue pair has failed");
  connection_->request_transmit();
}

}  // namespace librds::rdma
