// What the fuzzers share: their list, and ways to take an input apart and to put a seed together.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "rds/base/types.hpp"

// Aborts, which both drivers report as a finding.
#define FUZZ_CHECK(condition) \
  ((condition) ? void() : librds::fuzz::fail(__FILE__, __LINE__, #condition))

namespace librds::fuzz {

[[noreturn]] inline void fail(const char* file, int line, const char* condition) {
  std::fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, condition);
  std::abort();
}

// Past its end it gives zeros.
class Input {
 public:
  explicit Input(Bytes bytes) : bytes_(bytes) {}

  bool empty() const { return bytes_.empty(); }
  Bytes take_bytes(std::size_t most) {
    const Bytes taken = bytes_.first(std::min(most, bytes_.size()));
    bytes_ = bytes_.subspan(taken.size());
    return taken;
  }
  // A copy of exactly its size, so that a sanitizer sees any read past it.
  std::vector<std::byte> take_copy(std::size_t most) {
    const Bytes taken = take_bytes(most);
    return {taken.begin(), taken.end()};
  }
  template <typename Value = std::uint8_t>
  Value take() {
    std::array<std::byte, sizeof(Value)> raw{};
    std::ranges::copy(take_bytes(raw.size()), raw.begin());
    return std::bit_cast<Value>(raw);
  }
  template <typename Enum>
  Enum take_choice() {
    return static_cast<Enum>(take() % static_cast<int>(Enum::kCount));
  }

 private:
  Bytes bytes_;
};

struct Seed {
  Seed& add_bytes(Bytes more) {
    bytes.insert(bytes.end(), more.begin(), more.end());
    return *this;
  }
  Seed& add(const auto&... values) {
    (add_bytes(std::as_bytes(std::span(&values, 1))), ...);
    return *this;
  }

  std::vector<std::byte> bytes;
};

struct Fuzzer {
  void (*run)(Input input);
  std::vector<Seed> (*make_seeds)();
  int seeded_runs;  // About a second's worth under the sanitizers
};

inline std::map<std::string, Fuzzer>& all_fuzzers() {
  static std::map<std::string, Fuzzer> fuzzers;
  return fuzzers;
}

inline bool add_fuzzer(const char* name, const Fuzzer& fuzzer) {
  return all_fuzzers().emplace(name, fuzzer).second;
}

// For any other name it prints the names, one a line, and exits.
inline const Fuzzer& find_fuzzer(const char* name) {
  const auto found = all_fuzzers().find(name != nullptr ? name : "");
  if (found != all_fuzzers().end()) return found->second;
  for (const auto& [known, fuzzer] : all_fuzzers()) std::puts(known.c_str());
  std::exit(name == nullptr ? 0 : 2);
}

}  // namespace librds::fuzz
