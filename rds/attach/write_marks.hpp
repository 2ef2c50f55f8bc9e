// One bit for each byte of a shadow (client/shadows.hpp), in the same file and after it. The host
// sets the bits of the bytes that a peer says it has written, and the client takes them. A
// comparison alone would miss a write that repeats the bytes which were there.
#pragma once

#include <algorithm>
#include <atomic>

#include "rds/base/types.hpp"

namespace librds::attach {

class WriteMarks {
 public:
  // One 64-bit word holds the marks of this many bytes.
  static constexpr std::size_t kBlock = 64;

  // A shadow's size is a multiple of kBlock.
  static constexpr std::size_t file_size_for(std::size_t shadow) { return shadow + shadow / 8; }
  static MutableBytes shadow_in(MutableBytes file) { return file.first(file.size() / 9 * 8); }

  explicit WriteMarks(MutableBytes file)
      : words_(reinterpret_cast<std::uint64_t*>(file.data() + shadow_in(file).size())) {}

  void mark(std::size_t offset, std::size_t size) const {
    for (const std::size_t end = offset + size; offset < end;) {
      const std::size_t count = std::min(end - offset, kBlock - offset % kBlock);
      const std::uint64_t bits = ~std::uint64_t{0} >> (kBlock - count) << offset % kBlock;
      std::atomic_ref(words_[offset / kBlock]).fetch_or(bits);
      offset += count;
    }
  }

  std::uint64_t take(std::size_t block) const {
    const std::atomic_ref word(words_[block]);
    return word.load(std::memory_order_relaxed) != 0 ? word.exchange(0) : 0;
  }

 private:
  std::uint64_t* words_;
};

}  // namespace librds::attach
