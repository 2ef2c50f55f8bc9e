#include "transport/tcp/batch.hpp"

#include <algorithm>
#include <thread>

#include "rds/base/race_checker.hpp"

namespace librds::tcp {
namespace {

// The readers of a batch share the buffer equally, up to kMaxShare, which still fits the cache.
constexpr std::size_t kReadBufferSize = 1 << 20;
constexpr std::size_t kMaxShare = 256 << 10;

}  // namespace

void BatchMember::recall() {
  unlink();
  if (!is_away()) return;
  Batch& batch = *std::exchange(errand_, nullptr);
  // The calls do not block, and their thread needs no lock before it has made them.
  // A yield would not let that thread run if this one has a real-time priority.
  while (batch.is_running_.load(std::memory_order_acquire)) {
    std::this_thread::sleep_for(std::chrono::microseconds(1));
  }
  note_acquired(&batch);
  std::ranges::replace(std::span(batch.members_).first(batch.count_), this, nullptr);
}

void Batch::send_away() {
  plan();
  for (BatchMember* member : std::span(members_).first(count_)) member->errand_ = this;
  is_away_ = true;
  is_running_.store(true, std::memory_order_relaxed);
}

bool Batch::has_results() const {
  return std::any_of(operations_.begin(), operations_.begin() + count_,
                     [](const Operation& operation) { return operation.result != -EAGAIN; });
}

void Batch::run(unsigned retries) {
  do {
    network_.run_without_lock(operations());
  } while (retries-- > 0 && operations_[0].kind == Operation::Kind::kReceive && !has_results());
  note_releasing(this);
  is_running_.store(false, std::memory_order_release);
}

ReadBatch::ReadBatch(Network& network)
    : Batch(network), buffer_(std::make_unique_for_overwrite<std::byte[]>(kReadBufferSize)) {}

void ReadBatch::plan() {
  const bool is_lent = buffer_.use_count() > 1;
  std::byte* buffer = is_lent ? tiny_buffer_.data() : buffer_.get();
  const std::size_t share = is_lent ? kTinyRead : std::min(kMaxShare, kReadBufferSize / count_);
  for (std::size_t i = 0; i < count_; ++i) {
    const Reader::Plan plan = static_cast<Reader*>(members_[i])->plan_read();
    pieces_[i][0] = {plan.own_room.data(), plan.own_room.size()};
    pieces_[i][1] = {&buffer[i * share], std::min(share, plan.max_shared)};
    operations_[i] = {plan.kind, plan.socket,
                      std::span(pieces_[i]).last(plan.own_room.empty() ? 1 : 2)};
  }
}

bool ReadBatch::run_here() {
  plan();
  network_.run(operations());
  return finish();
}

bool ReadBatch::finish() {
  const bool worked = has_results();
  finish_each([this](BatchMember& reader, std::size_t i) {
    const Operation& read = operations_[i];
    const std::int64_t received = read.kind == Operation::Kind::kAccept ? 0 : read.result;
    const auto own = static_cast<std::int64_t>(pieces_[i][0].iov_len);
    const Bytes shared(static_cast<const std::byte*>(pieces_[i][1].iov_base),
                       static_cast<std::size_t>(std::max<std::int64_t>(received - own, 0)));
    static_cast<Reader&>(reader).finish_read(read, {shared, buffer_});
  });
  return worked;
}

void WriteBatch::plan() {
  for (std::size_t i = 0; i < count_; ++i) {
    operations_[i] = static_cast<Writer*>(members_[i])->plan_write();
  }
}

void WriteBatch::run_here() {
  plan();
  network_.run(operations());
  finish();
}

bool WriteBatch::finish() {
  finish_each([this](BatchMember& writer, std::size_t i) {
    static_cast<Writer&>(writer).finish_write(operations_[i]);
  });
  return false;
}

}  // namespace librds::tcp
