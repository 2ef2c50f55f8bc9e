// A distribution of times in fixed memory. Percentiles are within 2%; the rest is exact.
#pragma once

#include <array>
#include <cstdint>

#include "apps/common/json.hpp"
#include "apps/common/numbers.hpp"

namespace librds::tools {

class Histogram {
 public:
  void add(Duration time);
  Histogram& operator+=(const Histogram& other);

  std::uint64_t count() const { return count_; }
  // These four are 0 while the histogram is empty.
  Duration least() const { return count_ == 0 ? Duration() : least_; }
  Duration most() const { return most_; }
  Duration mean() const;
  Duration percentile(double percent) const;
  // Exact if the limit is a power of two.
  std::uint64_t count_below(std::chrono::microseconds limit) const;

  // min, mean, p50, p90, p99, p99_9 and max, in microseconds.
  Json to_json() const;

 private:
  // Each power of two is cut into 2^kStepBits equal buckets.
  static constexpr int kStepBits = 5;
  static constexpr int kTickBits = 40;

  static std::size_t bucket_of(Duration time);
  static Duration start_of(std::size_t bucket);

  std::array<std::uint64_t, (kTickBits - kStepBits + 1) << kStepBits> buckets_{};
  std::uint64_t count_ = 0;
  double sum_seconds_ = 0;
  Duration least_ = Duration::max();
  Duration most_{};
};

}  // namespace librds::tools
