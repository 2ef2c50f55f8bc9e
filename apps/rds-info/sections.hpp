// The sections and their columns. A section that Oracle's rds-tools also has keeps its title and
// its columns' order and widths. What librds adds comes after those, so that scripts which count
// columns still work.
#pragma once

#include <string>

#include "apps/rds-info/snapshot.hpp"

namespace librds::tools::info {

std::string as_text(const Snapshot& snapshot, const Options& options);
std::string as_json(const Snapshot& snapshot, const Options& options);

}  // namespace librds::tools::info
