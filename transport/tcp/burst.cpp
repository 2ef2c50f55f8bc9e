#include "transport/tcp/burst.hpp"

#include <algorithm>

namespace librds::tcp {

std::span<iovec> Burst::unsent_pieces() {
  std::size_t count = 0;
  std::size_t to_skip = sent_size_;
  const auto add = [&](Bytes bytes) {
    const std::size_t skipped = std::min(to_skip, bytes.size());
    to_skip -= skipped;
    if (skipped == bytes.size()) return;
    pieces_[count++] = {const_cast<std::byte*>(bytes.data()) + skipped, bytes.size() - skipped};
  };

  std::size_t staged_done = 0;
  for (const Reference& reference : std::span(references_).first(reference_count_)) {
    add(Bytes(staged_).subspan(staged_done, reference.staged_before - staged_done));
    add(reference.message->payload());
    staged_done = reference.staged_before;
  }
  add(Bytes(staged_).subspan(staged_done, staged_size_ - staged_done));
  return std::span(pieces_).first(count);
}

void Burst::clear() {
  for (Reference& reference : std::span(references_).first(reference_count_)) {
    reference.message.reset();
  }
  staged_size_ = referenced_size_ = sent_size_ = reference_count_ = 0;
  has_borrowed_payload_ = false;
}

}  // namespace librds::tcp
