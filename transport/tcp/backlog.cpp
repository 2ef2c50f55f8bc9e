#include "transport/tcp/backlog.hpp"

#include <algorithm>
#include <cassert>
#include <new>

#include "rds/wire/congestion_map.hpp"

namespace librds::tcp {

void Backlog::keep(Bytes input, const std::shared_ptr<std::byte[]>& buffer) {
  assert(size_ == 0);
  size_ = input.size();
  if (size_ <= kTinyRead) {
    copy_bytes(input, &tiny_[kTinyRead - size_]);
  } else {
    start_ = input.data();
    loan_ = buffer;
  }
}

bool Backlog::move_to_own_memory(std::size_t capacity) {
  std::unique_ptr<std::byte[]> own(new (std::nothrow) std::byte[capacity]);
  if (!own) return false;
  copy_bytes(bytes(), own.get());
  own_ = std::move(own);
  start_ = own_.get();
  capacity_ = capacity;
  loan_.reset();
  return true;
}

bool Backlog::return_loan() { return !loan_ || move_to_own_memory(size_); }

void Backlog::keep_last(std::size_t count) {
  if (count == 0) {
    *this = {};
    return;
  }
  if (start_ != nullptr) start_ += size_ - count;
  size_ = count;
}

MutableBytes Backlog::extend(std::size_t most) {
  assert(!loan_ && start_ == own_.get());
  const std::size_t earned = std::max(wire::kCongestionMapSize, size_);
  if (size_ == capacity_ && !move_to_own_memory(size_ + std::min(most, earned))) return {};
  return {&own_[size_], std::min(most, capacity_ - size_)};
}

}  // namespace librds::tcp
