// Gathers the facts for --check. It hosts no address and sends nothing.
#pragma once

#include "apps/rds-info/machine.hpp"

namespace librds::tools::info {

Machine examine_machine();

}  // namespace librds::tools::info
