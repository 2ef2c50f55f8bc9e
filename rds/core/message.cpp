#include "rds/core/message.hpp"

#include <malloc.h>
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <bit>
#include <cassert>
#include <new>
#include <utility>

#include "rds/wire/header.hpp"

namespace librds {
namespace {

constexpr std::uint32_t kSmallestCapacity = 64;
// Enough for the messages of a few sockets with the largest buffers.
constexpr std::size_t kMaxCachedBytes = std::size_t{512} << 20;
// The pool gives back the blocks that it has not needed for a whole interval. It does so in steps,
// because freeing a million at once would hold up traffic.
constexpr std::chrono::seconds kTrimInterval{4};
constexpr std::size_t kBytesWorthTrimming = 256 << 10;
constexpr std::size_t kBlocksPerTrimStep = 4096;
constexpr std::chrono::milliseconds kTrimStepPause{1};
constexpr std::size_t kBytesWorthAskingHeap = 4 << 20;

std::uint8_t size_class_of(std::uint32_t length) {
  return static_cast<std::uint8_t>(std::bit_width((std::max(length, 1U) - 1) / kSmallestCapacity));
}

std::size_t block_size(std::size_t size_class) {
  return sizeof(Message) +
         std::min(kSmallestCapacity << size_class % MessagePool::kSizes, wire::kMaxReceivePayload);
}

}  // namespace

void Message::set_length_kept_elsewhere(std::uint32_t kept) {
  length = kept;
  footprint_ = block_size(size_class_of(kept));
}

void Message::own_payload() {
  if (borrowed != nullptr) std::copy_n(std::exchange(borrowed, nullptr), length, storage().data());
}

void Message::recycle() { pool_->recycle(this); }

MessagePool::~MessagePool() {
  for (std::size_t size_class = 0; size_class < free_.size(); ++size_class) {
    while (void* block = take_block(size_class)) ::operator delete(block);
  }
}

// Null if none is cached.
void* MessagePool::take_block(std::size_t size_class) {
  SizeClass& blocks = free_[size_class];
  FreeBlock* block = blocks.first;
  if (block == nullptr) return nullptr;
  ASAN_UNPOISON_MEMORY_REGION(block, block_size(size_class));
  blocks.first = block->next;
  if (blocks.first != nullptr) prefetch_message(blocks.first);
  blocks.fewest = std::min(blocks.fewest, --blocks.count);
  cached_bytes_ -= block_size(size_class);
  return block;
}

MessageRef MessagePool::allocate(std::uint32_t length, std::uint8_t path) {
  assert(length <= wire::kMaxReceivePayload);
  if (failures_left_ > 0) {
    --failures_left_;
    return nullptr;
  }
  const auto size_class = static_cast<std::uint8_t>(path * kSizes + size_class_of(length));
  void* block = take_block(size_class);
  if (block == nullptr) block = ::operator new(block_size(size_class), std::nothrow);
  if (block == nullptr) return nullptr;
  ++live_messages_;
  auto* message = new (block) Message;
  message->pool_ = this;
  message->size_class_ = size_class;
  message->footprint_ = block_size(size_class);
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
  SizeClass& blocks = free_[size_class];
  blocks.first = new (message) FreeBlock{blocks.first};
  ++blocks.count;
  // The pointer to the next block stays readable, or the leak checker could not follow it.
  ASAN_POISON_MEMORY_REGION(blocks.first + 1, size - sizeof(FreeBlock));
  if (cached_bytes_ > kBytesWorthTrimming && trim_timer_ && !trim_timer_->running())
    start_trimming();
}

void MessagePool::use_timers(TimerQueue& timers) {
  now_ = &timers.now();
  trim_timer_.emplace(timers, [this] { trim(); });
}

RDS_COLD void MessagePool::start_trimming() {
  mark_surplus();
  trim_timer_->start(kTrimInterval);
}

void MessagePool::trim() {
  if (!is_releasing_surplus_) mark_surplus();
  is_releasing_surplus_ = release_surplus(kBlocksPerTrimStep);
  if (is_releasing_surplus_) return trim_timer_->start(kTrimStepPause);
  if (cached_bytes_ > kBytesWorthTrimming) trim_timer_->start(kTrimInterval);
}

void MessagePool::mark_surplus() {
  for (std::size_t size_class = 0; size_class < free_.size(); ++size_class) {
    surplus_[size_class] = std::exchange(free_[size_class].fewest, free_[size_class].count);
  }
}

bool MessagePool::release_surplus(std::size_t most) {
  for (std::size_t size_class = 0; size_class < free_.size(); ++size_class) {
    std::uint32_t& surplus = surplus_[size_class];
    for (surplus = std::min(surplus, free_[size_class].count); surplus > 0; --surplus) {
      if (most-- == 0) return true;
      ::operator delete(take_block(size_class));
      released_bytes_ += block_size(size_class);
    }
  }
  // glibc keeps freed pages in the middle of its heap until it is asked to return them.
  if (released_bytes_ >= kBytesWorthAskingHeap) {
    released_bytes_ = 0;
    ::malloc_trim(0);
  }
  return false;
}

}  // namespace librds
