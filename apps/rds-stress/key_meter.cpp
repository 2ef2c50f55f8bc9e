#include "apps/rds-stress/key_meter.hpp"

#include <utility>

namespace librds::tools::stress {

void KeyMeter::add(std::uint32_t key, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  ++reading_.issued;
  const auto [entry, is_new] = issued_at_.try_emplace(key, now);
  if (!is_new) reading_.reuses.add(now - std::exchange(entry->second, now));
}

KeyMeter::Reading KeyMeter::take(Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  std::erase_if(issued_at_,
                [now](const auto& entry) { return now - entry.second > std::chrono::seconds(10); });
  return std::exchange(reading_, {});
}

}  // namespace librds::tools::stress
