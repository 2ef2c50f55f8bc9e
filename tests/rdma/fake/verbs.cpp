#include "tests/rdma/fake/verbs.hpp"

#include <algorithm>
#include <cstring>

#include "tests/support/whose_code.hpp"

namespace librds::rdma::fake {
namespace {

constexpr std::uint32_t kMaxInline = 236;
constexpr std::chrono::milliseconds kAckTimeout{500};
constexpr std::chrono::microseconds kRnrTimer{320};

}  // namespace

class FakeRegion final : public MemoryRegion {
 public:
  FakeRegion(FakeDevice& owner, std::uint32_t own_key, MutableBytes bytes, Access rights,
             std::uint32_t first_address)
      : device(owner), key(own_key), memory(bytes), access(rights), address(first_address) {
    device.regions.emplace(key, this);
    ++device.host.resources.regions;
    device.host.resources.locked_bytes += memory.size();
  }
  ~FakeRegion() override {
    device.regions.erase(key);
    --device.host.resources.regions;
    device.host.resources.locked_bytes -= memory.size();
  }

  LocalKey local_key() const override {
    const auto start = reinterpret_cast<std::uintptr_t>(memory.data());
    return {key, access == Access::kRemote ? start - address : 0};
  }
  std::uint32_t remote_key() const override { return key; }

  FakeDevice& device;
  const std::uint32_t key;
  const MutableBytes memory;
  const Access access;
  const std::uint32_t address;
};

// Sends and receives each stay in order, but one kind can overtake the other.
class FakeCompletionQueue final : public CompletionQueue {
 public:
  struct Entry {
    Completion completion;
    FakeQueuePair* sender = nullptr;
    std::uint64_t frees = 0;
    Time visible;
  };

  FakeCompletionQueue(FakeDevice& device, std::uint32_t size) : device_(device), size_(size) {
    ++device_.queues;
    ++device_.host.resources.completion_queues;
  }
  ~FakeCompletionQueue() override {
    const test::TestCode test_code;
    if (users > 0) network().violation("a completion queue was destroyed while in use");
    --device_.queues;
    --device_.host.resources.completion_queues;
  }

  void add(Entry entry) {
    const Faults& faults = device_.host.faults;
    const bool is_send = entry.sender != nullptr;
    std::deque<Entry>& entries = is_send ? sends_ : receives_;
    entry.visible =
        network().later(is_send ? faults.send_completion_delay : faults.receive_completion_delay,
                        entries.empty() ? Time() : entries.back().visible);
    entries.push_back(entry);
    network().at(entry.visible, [alive = std::weak_ptr(self_)] {
      if (const auto self = alive.lock()) (*self)->notify();
    });
    if (sends_.size() + receives_.size() > size_)
      network().violation("a completion queue overflowed");
  }

  std::size_t poll(std::span<Completion> into) override {
    ++device_.host.statistics.polls;
    if (failure() != nullptr) return 0;
    std::size_t count = 0;
    for (std::deque<Entry>* entries : {&receives_, &sends_}) {
      while (count < into.size() && !entries->empty() &&
             entries->front().visible <= network().now()) {
        const Entry& entry = entries->front();
        if (entry.sender != nullptr) entry.sender->handle_polled(entry.frees);
        into[count++] = entry.completion;
        entries->pop_front();
      }
    }
    return count;
  }

  void arm() override { armed_ = true; }

  // What a queue pair had received is there to poll by the time that it has been stopped.
  void show_receives() {
    for (Entry& entry : receives_) entry.visible = Time();
    if (!receives_.empty()) notify();
  }

  // Some devices discard a destroyed queue pair's completions, and others leave them to be polled.
  void forget(const FakeQueuePair& queue_pair) {
    const auto is_its = [&](const Entry& entry) {
      return entry.completion.queue_pair == queue_pair.number();
    };
    if (network().chance(0.5)) {
      std::erase_if(sends_, is_its);
      std::erase_if(receives_, is_its);
    }
    for (Entry& entry : sends_) {
      entry.visible = Time();
      if (entry.sender == &queue_pair) entry.sender = nullptr;
    }
  }

  std::size_t users = 0;

 private:
  Network& network() const { return device_.host.network(); }
  void notify() {
    if (std::exchange(armed_, false)) wake();
  }

  FakeDevice& device_;
  std::uint32_t size_;
  bool armed_ = false;
  std::shared_ptr<FakeCompletionQueue*> self_ = std::make_shared<FakeCompletionQueue*>(this);
  std::deque<Entry> sends_;
  std::deque<Entry> receives_;
};

class FakeSharedQueue final : public SharedReceiveQueue {
 public:
  FakeSharedQueue(FakeDevice& device, std::uint32_t depth) : device_(device), depth_(depth) {
    ++device_.queues;
    ++device_.host.resources.shared_queues;
  }
  ~FakeSharedQueue() override {
    const test::TestCode test_code;
    if (users > 0) device_.host.network().violation("a shared queue was destroyed while in use");
    --device_.queues;
    --device_.host.resources.shared_queues;
  }

  Posted post_receives(std::span<const ReceiveRequest> requests) override {
    const test::TestCode test_code;
    return post(device_.host, receives, depth_, requests);
  }

  static Posted post(Host& host, std::deque<ReceiveRequest>& queue, std::uint32_t depth,
                     std::span<const ReceiveRequest> requests) {
    if (const Status status = host.attempt(Call::kPostReceive); !status.ok()) {
      return {0, status.code()};
    }
    if (queue.size() + requests.size() > depth) host.network().violation("too many receives");
    queue.insert(queue.end(), requests.begin(), requests.end());
    return {requests.size()};
  }

  std::deque<ReceiveRequest> receives;
  std::size_t users = 0;

 private:
  FakeDevice& device_;
  std::uint32_t depth_;
};

// ---- The device ----

FakeDevice::FakeDevice(Host& owner) : host(owner), limits_(owner.limits) {
  host.devices_.push_back(this);
  ++host.resources.devices;
}

FakeDevice::~FakeDevice() {
  const test::TestCode test_code;
  if (queues > 0 || !regions.empty()) host.network().violation("a device was closed while in use");
  std::erase(host.devices_, this);
  --host.resources.devices;
  host.discard_events([this](const Event& event) { return event.device == this; });
}

std::size_t FakeDevice::lockable_bytes() const {
  if (host.locked_memory_limit == SIZE_MAX) return SIZE_MAX;
  return host.locked_memory_limit - std::min(host.resources.locked_bytes, host.locked_memory_limit);
}

Result<std::unique_ptr<MemoryRegion>> FakeDevice::register_memory(MutableBytes memory,
                                                                  MemoryRegion::Access access,
                                                                  std::uint32_t remote_address) {
  const test::TestCode test_code;
  if (Status status = host.attempt(Call::kRegisterMemory); !status.ok()) return status;
  if (host.resources.locked_bytes + memory.size() > host.locked_memory_limit) {
    return Status(ENOMEM, "the locked-memory limit has no room");
  }
  return {std::make_unique<FakeRegion>(*this, ++last_key_, memory, access, remote_address)};
}

Result<std::unique_ptr<CompletionQueue>> FakeDevice::create_completion_queue(std::uint32_t size) {
  const test::TestCode test_code;
  if (Status status = host.attempt(Call::kCreateCompletionQueue); !status.ok()) return status;
  if (size > limits_.completions) return Status(EINVAL, "too many completions");
  return {std::make_unique<FakeCompletionQueue>(*this, size)};
}

Result<std::unique_ptr<SharedReceiveQueue>> FakeDevice::create_shared_queue(std::uint32_t depth) {
  const test::TestCode test_code;
  if (Status status = host.attempt(Call::kCreateSharedQueue); !status.ok()) return status;
  if (depth > limits_.shared_queue_depth) return Status(EINVAL, "too deep a shared queue");
  return {std::make_unique<FakeSharedQueue>(*this, depth)};
}

Result<std::unique_ptr<QueuePair>> FakeDevice::create_queue_pair(const QueuePair::Shape& shape) {
  const test::TestCode test_code;
  if (Status status = host.attempt(Call::kCreateQueuePair); !status.ok()) return status;
  if (shape.send_depth > limits_.queue_depth) return Status(EINVAL, "too deep a send queue");
  return {std::make_unique<FakeQueuePair>(*this, shape)};
}

bool FakeDevice::allows_local(MutableBytes bytes, LocalKey key, bool writes) const {
  if (bytes.empty()) return true;
  const auto found = regions.find(key.number);
  if (found == regions.end()) return false;
  const FakeRegion& region = *found->second;
  const auto start = reinterpret_cast<std::uintptr_t>(region.memory.data());
  if (key.origin != (region.access == MemoryRegion::Access::kRemote ? start - region.address : 0))
    return false;
  return bytes.data() >= region.memory.data() &&
         bytes.data() + bytes.size() <= region.memory.data() + region.memory.size() &&
         (!writes || region.access != MemoryRegion::Access::kLocalRead);
}

std::optional<MutableBytes> FakeDevice::find_remote(std::uint32_t key, std::uint64_t address,
                                                    std::size_t size) const {
  if (size == 0) return MutableBytes();
  const auto found = regions.find(key);
  if (found == regions.end()) return std::nullopt;
  const FakeRegion& region = *found->second;
  const std::uint64_t offset = address - region.address;
  if (region.access != MemoryRegion::Access::kRemote || offset > region.memory.size() ||
      size > region.memory.size() - offset) {
    return std::nullopt;
  }
  return region.memory.subspan(offset, size);
}

// ---- A queue pair ----

FakeQueuePair::FakeQueuePair(FakeDevice& device, const Shape& shape)
    : device_(device),
      host_(device.host),
      network_(host_.network()),
      shape_(shape),
      completions_(*static_cast<FakeCompletionQueue*>(shape.completions)),
      shared_(static_cast<FakeSharedQueue*>(shape.shared_receives)),
      serial_(network_.next_serial()) {
  // The lowest that is free, so that numbers are reused as soon as they can be.
  while (!host_.queue_pairs_.emplace(number_, this).second) ++number_;
  ++host_.resources.queue_pairs;
  ++completions_.users;
  if (shared_ != nullptr) ++shared_->users;
}

FakeQueuePair::~FakeQueuePair() {
  const test::TestCode test_code;
  if (freed_ != posted_) ++host_.statistics.destroyed_undrained;
  completions_.show_receives();
  completions_.forget(*this);
  host_.queue_pairs_.erase(number_);
  --host_.resources.queue_pairs;
  --completions_.users;
  if (shared_ != nullptr) --shared_->users;
  host_.discard_events([this](const Event& event) { return event.queue_pair == number_; });
}

std::uint32_t FakeQueuePair::max_inline() const { return kMaxInline; }

FakeQueuePair* FakeQueuePair::find(const Host& host, std::uint64_t serial) {
  for (const auto& [number, queue_pair] : host.queue_pairs_) {
    if (queue_pair->serial_ == serial) return queue_pair;
  }
  return nullptr;
}

std::deque<ReceiveRequest>& FakeQueuePair::receives() {
  return shared_ != nullptr ? shared_->receives : own_receives_;
}

void FakeQueuePair::connect(Host* peer, std::uint64_t peer_serial, std::uint8_t retry_count,
                            Duration ack_timeout) {
  if (state_ == State::kIdle) state_ = State::kReady;
  peer_host_ = peer;
  peer_serial_ = peer_serial;
  retry_count_ = retry_count;
  ack_timeout_ = ack_timeout == Duration::zero() ? kAckTimeout : ack_timeout;
}

Posted FakeQueuePair::post_receives(std::span<const ReceiveRequest> requests) {
  const test::TestCode test_code;
  const Posted posted = FakeSharedQueue::post(host_, own_receives_, shape_.receive_depth, requests);
  if (state_ == State::kError) flush();
  return posted;
}

Posted FakeQueuePair::post_sends(std::span<const WorkRequest> requests) {
  const test::TestCode test_code;
  if (state_ == State::kIdle)
    network_.violation("a send was posted before the queue pair was ready");
  Statistics& statistics = host_.statistics;
  ++statistics.post_calls;
  Posted posted;
  for (const WorkRequest& request : requests) {
    posted.error = host_.attempt(Call::kPostSend).code();
    if (posted_ - freed_ == shape_.send_depth) {
      ++statistics.full_queue_refusals;
      posted.error = ENOMEM;
    }
    if (posted.error != 0) break;
    Work& work = sends_.emplace_back(Work{request, {}, network_.now() + network_.latency});
    if (request.is_inline) work.inlined.assign(request.local.begin(), request.local.end());
    if (work.inlined.size() > kMaxInline) network_.violation("too much was sent inline");
    ++posted_;
    ++posted.count;
    ++statistics.work_requests;
    statistics.signaled += request.signaled ? 1 : 0;
    statistics.inlined += request.is_inline ? 1 : 0;
  }
  if (state_ == State::kError) flush();
  if (state_ == State::kReady && !sends_.empty()) run_at(sends_.front().due);
  return posted;
}

void FakeQueuePair::stop() {
  const test::TestCode test_code;
  state_ = State::kError;
  flush();
  completions_.show_receives();
}

void FakeQueuePair::break_down() {
  if (state_ == State::kError) return;
  stop();
  Time earliest;
  host_.queue_event({.kind = Event::Kind::kQueuePairError,
                     .device = &device_,
                     .queue_pair = number_,
                     .words = concat("it broke")},
                    earliest);
}

void FakeQueuePair::break_shared_queue(bool is_for_receives) {
  if (is_for_receives && shared_ != nullptr) {
    shared_->receives.clear();
    return shared_->fail("it broke");
  }
  completions_.fail("it overran");
}

void FakeQueuePair::flush() {
  if (host_.faults.never_flushes) return;
  while (!sends_.empty()) complete_first(Completion::Outcome::kFlushed, "flushed");
  for (; !own_receives_.empty(); own_receives_.pop_front()) {
    completions_.add(
        {{own_receives_.front().id, number_, 0, Completion::Outcome::kFlushed, "flushed"}});
  }
}

void FakeQueuePair::complete_first(Completion::Outcome outcome, const char* words) {
  const WorkRequest request = sends_.front().request;
  sends_.pop_front();
  if (outcome == Completion::Outcome::kSuccess && !request.signaled) return;
  completions_.add({{request.id, number_, 0, outcome, words}, this, posted_ - sends_.size()});
}

void FakeQueuePair::run_at(Time time) {
  if (std::exchange(is_scheduled_, true)) return;
  network_.at(time, [&host = host_, serial = serial_] {
    if (FakeQueuePair* self = find(host, serial)) self->run();
  });
}

void FakeQueuePair::run() {
  is_scheduled_ = false;
  while (state_ == State::kReady && !sends_.empty()) {
    if (sends_.front().due > network_.now()) return run_at(sends_.front().due);
    if (!carry_out(sends_.front())) return;
    retries_ = 0;
    complete_first(Completion::Outcome::kSuccess, "");
  }
}

bool FakeQueuePair::fail(Completion::Outcome outcome, const char* words) {
  complete_first(outcome, words);
  stop();
  return false;
}

bool FakeQueuePair::retry() {
  if (retries_++ > retry_count_) return fail(Completion::Outcome::kFailed, "retries exceeded");
  run_at(network_.now() + ack_timeout_);
  return false;
}

bool FakeQueuePair::is_due_to_break() {
  std::optional<std::uint64_t>& left = host_.faults.break_after;
  if (!left || (*left)-- > 0) return network_.chance(host_.faults.break_chance);
  left.reset();
  return true;
}

bool FakeQueuePair::carry_out(Work& work) {
  FakeQueuePair* peer = peer_host_ != nullptr ? find(*peer_host_, peer_serial_) : nullptr;
  if (peer == nullptr || peer->state_ != State::kReady || !network_.passes(host_, *peer_host_) ||
      !network_.passes(*peer_host_, host_)) {
    return retry();
  }
  const WorkRequest& request = work.request;
  const bool is_send = request.opcode == WorkRequest::Opcode::kSend;
  if (is_send && peer->receives().empty()) {
    ++host_.statistics.receiver_not_ready;
    run_at(network_.now() + kRnrTimer);
    return false;
  }
  const bool writes = !is_send && request.opcode != WorkRequest::Opcode::kWrite;
  if (!request.is_inline && !device_.allows_local(request.local, request.local_key, writes)) {
    network_.violation("a work request named memory that is not registered");
    return fail(Completion::Outcome::kLocalAccess, "local protection error");
  }

  enum Break : std::uint8_t { kBefore, kDuring, kAfter, kNot };
  const auto breaks = is_due_to_break() ? static_cast<Break>(network_.below(kNot)) : kNot;
  if (breaks == kDuring && is_send && peer->shared_ != nullptr) {
    peer->receives().pop_front();
    ++peer_host_->statistics.buffers_swallowed;
  }
  if (breaks >= kAfter) {
    const Bytes bytes = request.is_inline ? Bytes(work.inlined) : Bytes(request.local);
    if (host_.tap) host_.tap(request, is_send ? bytes : Bytes());
    if (!(is_send ? deliver(*peer, bytes) : transfer(*peer, request))) return false;
  }
  return breaks == kNot || fail(Completion::Outcome::kFailed, "it broke");
}

bool FakeQueuePair::deliver(FakeQueuePair& peer, Bytes bytes) {
  const ReceiveRequest receive = peer.receives().front();
  peer.receives().pop_front();
  if (!peer.device_.allows_local(receive.local, receive.local_key, true)) {
    network_.violation("a receive named memory that is not registered");
    return fail(Completion::Outcome::kFailed, "remote operation error");
  }
  if (bytes.size() > receive.local.size()) {
    peer.completions_.add(
        {{receive.id, peer.number_, 0, Completion::Outcome::kLocalAccess, "local length error"}});
    peer.stop();
    return fail(Completion::Outcome::kRemoteAccess, "remote invalid request");
  }
  std::ranges::copy(bytes, receive.local.begin());
  peer.completions_.add({{receive.id, peer.number_, static_cast<std::uint32_t>(bytes.size())}});
  return true;
}

bool FakeQueuePair::transfer(FakeQueuePair& peer, const WorkRequest& request) {
  using Opcode = WorkRequest::Opcode;
  const auto remote =
      peer.device_.find_remote(request.remote_key, request.remote_address, request.local.size());
  const bool is_atomic = request.opcode >= Opcode::kFetchAdd;
  if (!remote || (is_atomic && (request.remote_address % 8 != 0 || remote->size() != 8))) {
    peer.stop();
    return fail(Completion::Outcome::kRemoteAccess, "remote access error");
  }
  if (request.opcode == Opcode::kWrite) {
    std::ranges::copy(request.local, remote->begin());
    return true;
  }
  std::ranges::copy(*remote, request.local.begin());
  if (!is_atomic) return true;
  std::uint64_t value = 0;
  std::memcpy(&value, remote->data(), sizeof value);
  if (request.opcode == Opcode::kFetchAdd) {
    value += request.compare_or_add;
  } else if (value == request.compare_or_add) {
    value = request.swap;
  }
  std::memcpy(remote->data(), &value, sizeof value);
  return true;
}

}  // namespace librds::rdma::fake
