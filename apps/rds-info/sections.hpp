// The sections and their columns. Those that rds-tools has keep its titles, order and widths, and
// librds's own come after them, so that scripts which count columns still work.
#pragma once

#include <string>

#include "apps/rds-info/snapshot.hpp"

namespace librds::tools::info {

std::string as_text(const Snapshot& snapshot, const Options& options);
std::string as_json(const Snapshot& snapshot, const Options& options);

}  // namespace librds::tools::info
