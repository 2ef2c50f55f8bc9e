#include "tests/traffic/stream.hpp"

#include <algorithm>
#include <cstring>

namespace traffic {
namespace {

struct Label {
  std::uint64_t run;
  std::uint64_t number;
};

std::uint64_t scramble(std::uint64_t value) {
  value = (value ^ value >> 31) * 0x9e3779b97f4a7c15;
  return value ^ value >> 29;
}

}  // namespace

// Every size that matters comes in the first 16 messages. One too small for a label always
// follows one that has a label.
std::size_t Stream::size_of(std::uint64_t number) const {
  const std::uint64_t random = scramble(scramble(number + 1) + index_);
  const auto wanted = [&]() -> std::size_t {
    if (number % 1024 == 14 && index_ == 0) return 1 << 20;
    if (number % 256 == 12 && index_ % 4 == 1) return 8193 + random % (256 << 10);
    switch (number % 32) {
      case 1: return 0;
      case 3: return 1;
      case 4: return 4095;
      case 6: return 4096;
      case 8: return 4097;
      case 10: return 8192;
      default: return sizeof(Label) + random % 300;
    }
  };
  return std::min(wanted(), max_size_);
}

void Stream::compose(std::uint64_t number, std::vector<std::byte>& message) const {
  const std::size_t size = size_of(number);
  message.resize(size + sizeof(std::uint64_t));
  std::uint64_t word = scramble(run_ + number) + index_;
  for (std::size_t offset = 0; offset < size; offset += sizeof word) {
    word = scramble(word + offset);
    std::memcpy(&message[offset], &word, sizeof word);
  }
  message.resize(size);
  const Label label{run_, number};
  if (size >= sizeof label) std::memcpy(message.data(), &label, sizeof label);
}

void Stream::verify(std::span<const std::byte> message, Tally& tally) {
  Label label{run_, latest_ + 1};
  if (message.size() >= sizeof label) {
    std::memcpy(&label, message.data(), sizeof label);
  } else if (message.size() <= 1) {
    while (size_of(label.number) != message.size()) ++label.number;
  }
  const bool from_earlier_run = label.run != run_ || message.size() < sizeof label;
  if (seen_.empty() && from_earlier_run) return;

  compose(label.number, expected_);
  if (message.size() != expected_.size() ||
      (!message.empty() && std::memcmp(message.data(), expected_.data(), message.size()) != 0)) {
    // A single byte cannot say which message it is, so one out of place is not called damaged.
    ++(message.size() == 1 ? tally.out_of_order : tally.corrupt);
    return;
  }
  latest_ = label.number;
  if (label.number >= seen_.size()) {
    seen_.resize(label.number + 1);
  } else if (seen_[label.number]) {
    ++tally.repeated;
    return;
  } else {
    ++tally.out_of_order;
  }
  seen_[label.number] = true;
  ++tally.received;
  tally.bytes += message.size();
}

}  // namespace traffic
