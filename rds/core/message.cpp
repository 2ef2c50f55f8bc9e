#include "rds/core/message.hpp"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

#include "rds/wire/header.hpp"

namespace librds {
namespace {

constexpr std::uint32_t kSmallestCapacity = 64;
// Enough for the messages of a few sockets with the largest buffers.
constexpr std::size_t kMaxCachedBytes = std::size_t{512} << 20;

std::uint8_t size_class_of(std::uint32_t length) {
  return static_cast<std::uint8_t>(std::bit_width((std::max(length, 1U) - 1) / kSmallestCapacity));
}

std::size_t block_size(std::size_t size_class) {
  return sizeof(Message) + std::min(kSmallestCapacity << size_class, wire::kMaxReceivePayload);
}

}  // namespace

std::size_t Message::footprint() const { return block_size(size_class_); }

void Message::own_payload() {
  if (borrowed != nullptr) std::copy_n(std::exchange(borrowed, nullptr), length, storage().data());
}

void Message::recycle() { pool_->recycle(this); }

MessageRef MessagePool::allocate(std::uint32_t length) {
  if (failures_left_ > 0) {
    --failures_left_;
    return nullptr;
  }
  const std::uint8_t size_class = size_class_of(length);
  void* block = free_[size_class];
  if (block != nullptr) {
    ASAN_UNPOISON_MEMORY_REGION(block, block_size(size_class));
    free_[size_class] = free_[size_class]->next;
    if (free_[size_class] != nullptr) prefetch_message(free_[size_class]);
    cached_bytes_ -= block_size(size_class);
  } else {
    block = ::operator new(block_size(size_class), std::nothrow);
    if (block == nullptr) return nullptr;
  }
  ++live_messages_;
  ++allocations_;
  auto* message = new (block) Message;
  message->pool_ = this;
  message->size_class_ = size_class;
  message->length = length;
  message->arrived = *now_;
  return message;
}

void MessagePool::recycle(Message* message) {
  const std::uint8_t size_class = message->size_class_;
  const std::size_t size = block_size(size_class);
  message->~Message();
  --live_messages_;
  if (cached_bytes_ + size > kMaxCachedBytes) return ::operator delete(message);
  cached_bytes_ += size;
  free_[size_class] = new (message) FreeBlock{free_[size_class]};
  // The link stays readable, or the leak checker could not follow it.
  ASAN_POISON_MEMORY_REGION(free_[size_class] + 1, size - sizeof(FreeBlock));
}

void MessagePool::trim() {
  for (FreeBlock*& first : free_) {
    while (first != nullptr) ::operator delete(std::exchange(first, first->next));
  }
  cached_bytes_ = 0;
}

}  // namespace librds
