// Exchanges mixed messages with a peer that runs the same program, and verifies that each arrives
// once, intact and in order.
#include <cstdio>
#include <future>
#include <stdexcept>

#include "tests/traffic/exchange.hpp"

int main(int count, char** words) try {
  const traffic::Options options = traffic::parse_options(count, words);
  traffic::Exchange near(options);
  if (!options.both_ends) return near.run() ? 0 : 1;

  traffic::Options mirrored = options;
  std::swap(mirrored.local, mirrored.peer);
  mirrored.second = mirrored.info = false;
  mirrored.drops = 0;
  traffic::Exchange far(mirrored);
  std::future<bool> far_passed = std::async(std::launch::async, [&] { return far.run(); });
  const bool near_passed = near.run();
  return far_passed.get() && near_passed ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "traffic: %s\n", error.what());
  return 1;
}
