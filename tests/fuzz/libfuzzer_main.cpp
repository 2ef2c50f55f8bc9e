// libFuzzer's entry points. FUZZER names the fuzzer, and its seeds are written to FUZZER_CORPUS.
#include <fstream>

#include "tests/fuzz/fuzzer.hpp"

namespace {

const librds::fuzz::Fuzzer* chosen = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  chosen = &librds::fuzz::find_fuzzer(std::getenv("FUZZER"));
  const char* corpus = std::getenv("FUZZER_CORPUS");
  if (corpus == nullptr) return 0;
  int number = 0;
  for (const librds::fuzz::Seed& seed : chosen->make_seeds()) {
    std::ofstream file(std::string(corpus) + "/seed-" + std::to_string(number++));
    file.write(reinterpret_cast<const char*>(seed.bytes.data()), std::ssize(seed.bytes));
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen->run(librds::fuzz::Input(std::as_bytes(std::span(data, size))));
  return 0;
}
