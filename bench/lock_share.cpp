// Linked with rds-bench and the library's insides, this finds the share of the time for which the
// lane's lock is held. Its thread takes a processor from the others for each sample, so no other
// figure is taken from such a run.
#include <chrono>
#include <cstdio>
#include <thread>

#include "rds/api/library.hpp"

namespace {

constexpr std::chrono::microseconds kTimeBetweenSamples{200};

void sample(const std::stop_token& stop) {
  double samples = 0;
  double held = 0;
  do {
    std::this_thread::sleep_for(kTimeBetweenSamples);
    ++samples;
    held += librds::Library::mutex().is_held() ? 1 : 0;
  } while (!stop.stop_requested());
  std::printf("{\"lock_share\":%f}\n", held / samples);
}

const std::jthread sampler(sample);

}  // namespace
