// The messages from one socket to its twin. Each follows from its number, so the receiver can
// tell what is missing, repeated or damaged.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace traffic {

struct Tally {
  std::uint64_t received = 0;  // Intact, and for the first time
  std::uint64_t bytes = 0;
  std::uint64_t repeated = 0;
  std::uint64_t out_of_order = 0;
  std::uint64_t corrupt = 0;
};

class Stream {
 public:
  // `run` tells this pair of processes from earlier ones on the same ports.
  Stream(std::uint64_t run, std::uint64_t index, std::size_t max_size)
      : run_(run), index_(index), max_size_(max_size) {}

  void compose(std::uint64_t number, std::vector<std::byte>& message) const;
  void verify(std::span<const std::byte> message, Tally& tally);

 private:
  std::size_t size_of(std::uint64_t number) const;

  std::uint64_t run_;
  std::uint64_t index_;
  std::size_t max_size_;
  std::vector<bool> seen_;
  std::uint64_t latest_ = 0;
  std::vector<std::byte> expected_;
};

}  // namespace traffic
