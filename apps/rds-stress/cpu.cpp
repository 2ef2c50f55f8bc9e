#include "apps/rds-stress/cpu.hpp"

#include <algorithm>
#include <fstream>
#include <string>

#include "apps/common/failure.hpp"

namespace librds::tools::stress {

CpuTimes CpuTimes::now() {
  std::ifstream file("/proc/stat");
  std::string name;
  std::int64_t user, nice, system, idle, io_wait, irq, soft_irq;
  if (!(file >> name >> user >> nice >> system >> idle >> io_wait >> irq >> soft_irq)) {
    throw Failure("cannot read /proc/stat, which -c needs");
  }
  return {user + nice + system + irq + soft_irq, idle + io_wait};
}

double CpuTimes::busy_percent_since(const CpuTimes& earlier) const {
  const std::int64_t worked = busy - earlier.busy;
  // The time spent waiting for I/O can step back.
  const std::int64_t all = worked + std::max<std::int64_t>(idle - earlier.idle, 0);
  return all <= 0 ? 0 : 100.0 * worked / all;
}

}  // namespace librds::tools::stress
