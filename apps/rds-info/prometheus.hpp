// A snapshot in Prometheus's text exposition format.
#pragma once

#include <string>

#include "apps/rds-info/snapshot.hpp"

namespace librds::tools::info {

std::string as_prometheus(const Snapshot& snapshot, const Selection& show);

}  // namespace librds::tools::info
