// Bytes that have been read from a socket and not parsed yet. Keeping them cannot fail: a kernel
// peer has already forgotten the messages in them.
#pragma once

#include <array>
#include <memory>

#include "transport/tcp/batch.hpp"

namespace librds::tcp {

class Backlog {
 public:
  Bytes bytes() const { return {start_ != nullptr ? start_ : &tiny_[kTinyRead - size_], size_}; }

  // The backlog has to be empty, and `input` at most kTinyRead bytes or inside `buffer`. For a
  // longer input the backlog borrows the buffer, which slows every other read.
  void keep(Bytes input, const std::shared_ptr<std::byte[]>& buffer);
  // Moves borrowed bytes to memory of their own. Returns false if there is none; try again later.
  bool return_loan();
  // Forgets all but the last `count` bytes.
  void keep_last(std::size_t count);

  // Room for at least one more byte and at most `most`, or none if there is no memory. The room
  // grows only with the bytes that really come. After filling some of it, call `advance`.
  MutableBytes extend(std::size_t most);
  void advance(std::size_t count) { size_ += count; }

 private:
  bool move_to_own_memory(std::size_t capacity);

  const std::byte* start_ = nullptr;  // Null for bytes at the end of `tiny_`.
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;  // The size of `own_`
  std::unique_ptr<std::byte[]> own_;
  std::shared_ptr<std::byte[]> loan_;
  std::array<std::byte, kTinyRead + 1> tiny_;
};

}  // namespace librds::tcp
