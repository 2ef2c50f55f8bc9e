// A set of descriptor numbers that needs no lock and no allocation, so it is safe after a fork.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace librds {

class DescriptorSet {
 public:
  void insert(int fd) {
    if (!fits(fd)) return;
    int used = used_words_.load();
    while (used <= fd / 64 && !used_words_.compare_exchange_weak(used, fd / 64 + 1)) {
    }
    words_[fd / 64].fetch_or(bit_of(fd));
  }
  void erase(int fd) {
    if (contains(fd)) words_[fd / 64].fetch_and(~bit_of(fd));
  }
  bool contains(int fd) const { return fits(fd) && (words_[fd / 64].load() & bit_of(fd)) != 0; }

  // The smallest member from `first` to `last`, or -1. `first` is not negative.
  int next(int first, int last) const {
    for (int word = first / 64; word <= last / 64 && word < used_words_; ++word) {
      std::uint64_t bits = words_[word].load();
      if (word == first / 64) bits &= ~(bit_of(first) - 1);
      if (bits == 0) continue;
      const int fd = word * 64 + std::countr_zero(bits);
      return fd <= last ? fd : -1;
    }
    return -1;
  }

  // -1 if the set is empty.
  int largest() const {
    for (int word = used_words_; word-- > 0;) {
      const std::uint64_t bits = words_[word].load();
      if (bits != 0) return word * 64 + 63 - std::countl_zero(bits);
    }
    return -1;
  }

  // Empties the set, and hands each member to `take`.
  void drain(auto take) {
    for (int word = 0; word < used_words_; ++word) {
      if (words_[word].load() == 0) continue;
      for (std::uint64_t bits = words_[word].exchange(0); bits != 0; bits &= bits - 1) {
        take(word * 64 + std::countr_zero(bits));
      }
    }
  }

 private:
  // Up to Linux's default ceiling on descriptor numbers. Untouched pages cost nothing.
  static constexpr int kWords = (1 << 20) / 64;

  static bool fits(int fd) { return fd >= 0 && fd < kWords * 64; }
  static std::uint64_t bit_of(int fd) { return std::uint64_t{1} << (fd % 64); }

  std::array<std::atomic<std::uint64_t>, kWords> words_{};
  std::atomic<int> used_words_ = 0;  // No later word has ever had a member.
};

}  // namespace librds
