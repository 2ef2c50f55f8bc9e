#include "rds/lane/spin_policy.hpp"

#include <gtest/gtest.h>

namespace librds::test {
namespace {

using namespace std::chrono_literals;

// Runs waits of 20 us for ten seconds. Each `period`th spin loses `loss`. Returns the share of the
// time that was lost, and the share of the waits that spun.
std::pair<double, double> run_spins(int period, Duration loss) {
  SpinPolicy policy;
  const Time start = Time() + 1h;
  Duration lost{};
  int waits = 0;
  int spins = 0;
  for (Time now = start; now < start + 10s; now += 20us, ++waits) {
    if (!policy.allows_spin(now)) continue;
    const Duration gap = ++spins % period == 0 ? loss : 1us;
    policy.handle_look(now += gap, gap);
    lost += gap == loss ? loss : 0s;
  }
  return {std::chrono::duration<double>(lost) / 10s, 1.0 * spins / waits};
}

TEST(SpinPolicy, BusyNeighboursCostLittleOfAllTime) { EXPECT_LT(run_spins(1, 3ms).first, 0.05); }

TEST(SpinPolicy, SoDoesAQuota) { EXPECT_LT(run_spins(2500, 50ms).first, 0.05); }

TEST(SpinPolicy, AQuietMachinesHiccupsEndNoSpin) { EXPECT_EQ(run_spins(10'000, 4ms).second, 1.0); }

TEST(SpinPolicy, LongWaitsEndItUntilOneIsShort) {
  SpinPolicy policy;
  for (int i = 0; i < 4; ++i) {
    EXPECT_TRUE(policy.allows_spin(Time() + 1h));
    policy.handle_wait(true);
  }
  EXPECT_FALSE(policy.allows_spin(Time() + 1h));
  policy.handle_wait(false);
  EXPECT_TRUE(policy.allows_spin(Time() + 1h));
}

}  // namespace
}  // namespace librds::test
