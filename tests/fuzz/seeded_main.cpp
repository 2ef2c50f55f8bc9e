// usage: fuzzers NAME [RUNS]
// Runs a fuzzer on its seeds, and on mutations of them that are the same every time.
#include <random>

#include "tests/fuzz/fuzzer.hpp"

namespace librds::fuzz {
namespace {

void mutate(std::vector<std::byte>& bytes, Bytes other, std::mt19937& random) {
  static constexpr std::array<std::uint8_t, 8> kEdges{0, 1, 2, 0x10, 0x20, 0x7f, 0x80, 0xff};
  if (bytes.empty()) return;
  // Seeds are mostly payload, and their structure tends to come first.
  const std::size_t reach = random() % 2 == 0 ? bytes.size() : 256;
  const std::size_t offset = random() % std::min(reach, bytes.size());
  const auto at = bytes.begin() + offset;
  const std::size_t length = std::min<std::size_t>(1 + random() % 8, bytes.size() - offset);
  switch (random() % 8) {
    case 0: *at = static_cast<std::byte>(random()); break;
    case 1: std::fill_n(at, length, std::byte{kEdges[random() % kEdges.size()]}); break;
    case 2: bytes.erase(at, at + length); break;
    case 3: bytes.resize(random() % bytes.size()); break;
    case 4: {
      const Bytes tail = other.subspan(random() % (other.size() + 1));
      bytes.insert(at, tail.begin(), tail.end());
      break;
    }
    default: *at ^= std::byte{1} << (random() % 8);
  }
}

}  // namespace
}  // namespace librds::fuzz

int main(int argc, char** argv) {
  using namespace librds::fuzz;
  const Fuzzer& fuzzer = find_fuzzer(argv[1]);
  const std::vector<Seed> seeds = fuzzer.make_seeds();
  for (const Seed& seed : seeds) fuzzer.run(Input(seed.bytes));

  const int runs = argc > 2 ? std::atoi(argv[2]) : fuzzer.seeded_runs;
  std::mt19937 random(1);
  for (int run = 0; run < runs; ++run) {
    std::vector<std::byte> bytes = seeds[random() % seeds.size()].bytes;
    for (auto count = 1 + random() % 6; count > 0; --count) {
      mutate(bytes, seeds[random() % seeds.size()].bytes, random);
    }
    bytes.shrink_to_fit();
    fuzzer.run(Input(bytes));
  }
  std::printf("%zu seeds and %d mutations passed\n", seeds.size(), runs);
}
