#include "transport/tcp/batcher.hpp"

#include <algorithm>
#include <new>

#include "rds/base/allocation.hpp"

namespace librds::tcp {

Batcher::Batcher(Network& network) : network_(network) {
  spare_bursts_.reserve(kMaxBatch);
  network_.add(*this);
}

// The socket is reported again if a read that is away leaves anything.
void Batcher::add_reader(Reader& reader) {
  if (!reader.is_linked() && !reader.is_away()) readers_.push_back(reader);
}

void Batcher::add_writer(Writer& writer) {
  if (writer.is_linked()) return;
  writers_.push_back(writer);
  if (++writers_added_ < kMaxBatch) return;
  // Each writer holds a burst, so they must not pile up for errands either.
  const bool leaves = std::exchange(leaves_errands_, false);
  write();
  leaves_errands_ = leaves;
}

RDS_HOT void Batcher::write() {
  writers_added_ = 0;
  const auto stays = [this](const BatchMember& writer) { return !leaves_to_errand(writer); };
  while (!writers_.empty() && writes_.take_from(writers_, stays)) writes_.run_here();
}

RDS_HOT bool Batcher::poll() {
  bool worked = false;
  const auto stays = [this](const BatchMember& reader) { return !leaves_to_errand(reader); };
  while (!readers_.empty() && reads_.take_from(readers_, stays)) worked |= reads_.run_here();
  return worked;
}

template <typename Kind>
Errand* Batcher::make_errand(BatchQueue& queue, Errands<Kind>& errands, std::uint8_t path) {
  const auto matches = [&](const BatchMember& member) {
    return member.may_go_away && member.path == path;
  };
  if (std::ranges::none_of(queue, matches)) return nullptr;
  // The search starts at the path's own batch, whose memory its thread has in the cache.
  for (std::size_t step = 0; step < errands.size(); ++step) {
    std::unique_ptr<Kind>& batch = errands[(path + step) % errands.size()];
    if (!batch && !try_allocating([&] { batch = std::make_unique<Kind>(network_); })) break;
    if (batch->is_away()) continue;
    batch->take_from(queue, matches);
    batch->send_away();
    return batch.get();
  }
  return nullptr;
}

Errand* Batcher::take_errand_of(std::uint8_t path) {
  Errand* writes = make_errand(writers_, write_errands_, path);
  return writes != nullptr ? writes : make_errand(readers_, read_errands_, path);
}

Errand* Batcher::take_errand(std::uint8_t path) {
  if (Errand* own = take_errand_of(path)) return own;
  const BatchQueue& others = writers_.empty() ? readers_ : writers_;
  return others.empty() ? nullptr : take_errand_of(others.front().path);
}

std::unique_ptr<Burst> Batcher::borrow_burst(std::uint8_t path) {
  std::unique_ptr<Burst> burst;
  if (spare_bursts_.empty()) {
    burst.reset(new (std::nothrow) Burst);
  } else {
    // The path's thread is likely to have the bytes of its last burst in the cache.
    if (spare_bursts_.back()->path != path) [[unlikely]] {
      const auto own = std::ranges::find(spare_bursts_, path, &Burst::path);
      if (own != spare_bursts_.end()) std::swap(*own, spare_bursts_.back());
    }
    burst = std::move(spare_bursts_.back());
    spare_bursts_.pop_back();
  }
  if (burst) burst->path = path;
  return burst;
}

void Batcher::return_burst(std::unique_ptr<Burst> burst) {
  if (!burst || spare_bursts_.size() == kMaxBatch) return;
  burst->clear();
  spare_bursts_.push_back(std::move(burst));
}

}  // namespace librds::tcp
