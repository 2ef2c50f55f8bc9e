#include "apps/common/histogram.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace librds::tools {
namespace {

// A binary fraction of a microsecond, so that buckets start at every power of two of microseconds.
using Ticks = std::chrono::duration<std::int64_t, std::ratio<1, 128'000'000>>;

}  // namespace

std::size_t Histogram::bucket_of(Duration time) {
  const auto ticks = static_cast<std::uint64_t>(std::clamp<std::int64_t>(
      std::chrono::floor<Ticks>(time).count(), 0, (std::int64_t{1} << kTickBits) - 1));
  const int shift = std::max(0, static_cast<int>(std::bit_width(ticks)) - kStepBits - 1);
  return (shift << kStepBits) + (ticks >> shift);
}

Duration Histogram::start_of(std::size_t bucket) {
  const std::size_t shift = std::max<std::size_t>(bucket >> kStepBits, 1) - 1;
  return std::chrono::floor<Duration>(Ticks((bucket - (shift << kStepBits)) << shift));
}

void Histogram::add(Duration time) {
  ++buckets_[bucket_of(time)];
  ++count_;
  sum_seconds_ += in_seconds(time);
  least_ = std::min(least_, time);
  most_ = std::max(most_, time);
}

Histogram& Histogram::operator+=(const Histogram& other) {
  std::ranges::transform(buckets_, other.buckets_, buckets_.begin(), std::plus());
  count_ += other.count_;
  sum_seconds_ += other.sum_seconds_;
  least_ = std::min(least_, other.least_);
  most_ = std::max(most_, other.most_);
  return *this;
}

Duration Histogram::mean() const {
  return Duration(count_ == 0 ? 0 : std::llround(sum_seconds_ * 1e9 / count_));
}

Duration Histogram::percentile(double percent) const {
  const double rank = std::max(1.0, percent * count_ / 100);
  std::uint64_t seen = 0;
  for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    seen += buckets_[bucket];
    if (seen >= rank) {
      return std::clamp((start_of(bucket) + start_of(bucket + 1)) / 2, least_, most_);
    }
  }
  return most_;
}

std::uint64_t Histogram::count_below(std::chrono::microseconds limit) const {
  return std::accumulate(buckets_.begin(), buckets_.begin() + bucket_of(limit), std::uint64_t{0});
}

Json Histogram::to_json() const {
  Json json;
  json.real("min", in_microseconds(least()))
      .real("mean", in_microseconds(mean()))
      .real("p50", in_microseconds(percentile(50)))
      .real("p90", in_microseconds(percentile(90)))
      .real("p99", in_microseconds(percentile(99)))
      .real("p99_9", in_microseconds(percentile(99.9)))
      .real("max", in_microseconds(most()));
  return json;
}

}  // namespace librds::tools
