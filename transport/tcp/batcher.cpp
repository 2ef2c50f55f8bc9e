#include "transport/tcp/batcher.hpp"

#include <algorithm>
#include <new>

namespace librds::tcp {
namespace {

// The readers of a batch share the buffer equally, up to kMaxShare, which still fits the cache.
constexpr std::size_t kReadBufferSize = 1 << 20;
constexpr std::size_t kMaxShare = 256 << 10;

// Moves members from the list to the array, and returns those that it moved.
template <typename Member>
std::span<Member*> take_batch(List<Member, Member>& list, std::array<Member*, kMaxBatch>& batch) {
  std::size_t count = 0;
  for (; count < batch.size() && !list.empty(); list.pop_front()) batch[count++] = &list.front();
  return std::span(batch).first(count);
}

}  // namespace

Batcher::Batcher(Network& network)
    : network_(network),
      read_buffer_(std::make_unique_for_overwrite<std::byte[]>(kReadBufferSize)) {
  spare_bursts_.reserve(kMaxBatch);
  network_.add(*this);
}

void Batcher::add_reader(Reader& reader) {
  if (!reader.is_linked()) readers_.push_back(reader);
}

void Batcher::add_writer(Writer& writer) {
  if (writer.is_linked()) return;
  writers_.push_back(writer);
  if (++writers_added_ == kMaxBatch) write();
}

RDS_HOT void Batcher::write() {
  writers_added_ = 0;
  if (writers_.empty()) return;
  std::array<Writer*, kMaxBatch> storage;
  const std::span<Writer*> batch = take_batch(writers_, storage);
  for (std::size_t i = 0; i < batch.size(); ++i) writes_[i] = batch[i]->plan_write();
  network_.run(std::span(writes_).first(batch.size()));
  for (std::size_t i = 0; i < batch.size(); ++i) batch[i]->finish_write(writes_[i]);
}

std::unique_ptr<Burst> Batcher::borrow_burst() {
  if (spare_bursts_.empty()) return std::unique_ptr<Burst>(new (std::nothrow) Burst);
  std::unique_ptr<Burst> burst = std::move(spare_bursts_.back());
  spare_bursts_.pop_back();
  return burst;
}

void Batcher::return_burst(std::unique_ptr<Burst> burst) {
  if (!burst || spare_bursts_.size() == kMaxBatch) return;
  burst->clear();
  spare_bursts_.push_back(std::move(burst));
}

RDS_HOT bool Batcher::poll() {
  bool worked = false;
  while (!readers_.empty()) worked |= read_batch();
  return worked;
}

// Returns false if no reader had anything.
bool Batcher::read_batch() {
  std::array<Reader*, kMaxBatch> storage;
  const std::span<Reader*> batch = take_batch(readers_, storage);
  const bool is_lent = read_buffer_.use_count() > 1;
  std::byte* buffer = is_lent ? tiny_buffer_.data() : read_buffer_.get();
  const std::size_t share =
      is_lent ? kTinyRead : std::min(kMaxShare, kReadBufferSize / batch.size());

  std::array<std::array<iovec, 2>, kMaxBatch> pieces;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const Reader::Plan plan = batch[i]->plan_read();
    pieces[i][0] = {plan.own_room.data(), plan.own_room.size()};
    pieces[i][1] = {&buffer[i * share], std::min(share, plan.max_shared)};
    reads_[i] = {plan.kind, plan.socket, std::span(pieces[i]).last(plan.own_room.empty() ? 1 : 2)};
  }
  const std::span<Operation> reads = std::span(reads_).first(batch.size());
  network_.run(reads);
  const bool worked =
      std::ranges::any_of(reads, [](const Operation& read) { return read.result != -EAGAIN; });

  for (std::size_t i = 0; i < batch.size(); ++i) {
    const std::int64_t received = reads_[i].kind == Operation::Kind::kAccept ? 0 : reads_[i].result;
    const auto own = static_cast<std::int64_t>(pieces[i][0].iov_len);
    const auto shared = static_cast<std::size_t>(std::max<std::int64_t>(received - own, 0));
    batch[i]->finish_read(reads_[i], Bytes(&buffer[i * share], shared));
  }
  return worked;
}

}  // namespace librds::tcp
