// What --check prints.
#pragma once

#include "apps/rds-info/readiness.hpp"

namespace librds::tools::info {

std::string check_as_text(const Readiness& readiness);

// The JSON form adds all that is known about the machine, for a bug report.
std::string check_as_json(const Readiness& readiness, const Machine& machine);

}  // namespace librds::tools::info
