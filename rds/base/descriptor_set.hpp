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
    if (fits(fd)) words_[fd / 64].fetch_or(bit_of(fd));
  }
  void erase(int fd) {
    if (contains(fd)) words_[fd / 64].fetch_and(~bit_of(fd));
  }
  bool contains(int fd) const { return fits(fd) && (words_[fd / 64].load() & bit_of(fd)) != 0; }

  // The smallest member from `first` to `last`, or -1. `first` is not negative.
  int next(int first, int last) const {
    for (int word = first / 64; word <= last / 64 && word < kWords; ++word) {
      std::uint64_t bits = words_[word].load();
      if (word == first / 64) bits &= ~(bit_of(first) - 1);
      if (bits == 0) continue;
      const int fd = word * 64 + std::countr_zero(bits);
      return fd <= last ? fd : -1;
    }
    return -1;
  }

  // Empties the set, and hands each member to `take`.
  void drain(auto take) {
    for (int word = 0; word < kWords; ++word) {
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
};

}  // namespace librds
