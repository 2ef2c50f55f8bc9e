// What a crowded lane does so that its threads make their system calls side by side.
#include "rds/base/allocation.hpp"
#include "rds/core/node.hpp"
#include "rds/io/clock.hpp"
#include "rds/lane/lane.hpp"

namespace librds {
namespace {

// Other threads keep leaving work for one that is on an errand, and its own call has to end.
constexpr int kMostErrandsInRound = 8;
// A thread may have been stopped on its errand.
constexpr std::chrono::milliseconds kPatienceForErrands{500};
constexpr std::chrono::microseconds kPauseForErrands{20};

}  // namespace

Lane::Settled::Settled(Lane& lane) : lane_(lane) {
  ++lane.settlers_;
  if (!lane.has_run_errands_) return;
  const Time end = clock_now() + kPatienceForErrands;
  while (lane.errands_under_way_ > 0 && !lane.is_abandoned() && clock_now() < end) {
    const Unlocked unlocked(lane.mutex_);
    std::this_thread::sleep_for(kPauseForErrands);
  }
  for (const auto& [address, node] : lane.context_.nodes()) {
    for (const auto& [key, connection] : node->connections()) connection->hold_messages(false);
  }
}

[[gnu::noinline]] bool Lane::review_crowding() {
  crowding_.review(context_.now(), mutex_.take_contention());
  const bool spins = crowding_.is_crowded() && settings().spin > Duration::zero();
  mutex_.allow_spinners(spins ? most_spinners_ : 0);
  return crowding_.is_crowded();
}

[[gnu::noinline]] bool Lane::run_errands(std::uint8_t path, unsigned retries) {
  Transport& tcp = *tcp_.transport;
  bool worked = false;
  for (int count = 0; count < kMostErrandsInRound && !is_abandoned() && settlers_ == 0; ++count) {
    Errand* errand = tcp.take_errand(path);
    if (errand == nullptr) break;
    tcp.leave_errands(false);
    has_run_errands_ = true;
    ++errands_under_way_;
    {
      const SteppedAside aside(mutex_);
      errand->run(worked ? 0 : retries);
    }
    --errands_under_way_;
    if (is_abandoned()) return worked;
    update_time();
    if (!try_allocating([&] { worked |= errand->finish(); })) note_shortage();
    // Another thread has opened that batch meanwhile, and its end will do all else that is due.
    if (batch_is_open_ && !worked) continue;
    tcp.leave_errands(true);
    flush();
  }
  tcp.leave_errands(false);
  if (is_abandoned()) return worked;
  if (tcp.has_errands()) {
    if (!try_allocating([&] { tcp.finish_transmit(); })) note_shortage();
    worked |= reactor_.poll_sources();
    flush();
  }
  if (worked) ensure_round();
  return worked;
}

}  // namespace librds
