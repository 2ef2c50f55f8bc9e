// A run from start to end: set-up, warm-up, a row each second, and the verdict.
#pragma once

#include "apps/rds-stress/options.hpp"

namespace librds::tools::stress {

// Throws if a check failed or nothing moved, after printing the summary.
void run(Options options);

}  // namespace librds::tools::stress
