// What each of the library's counters counts, for Prometheus's help texts and for --verbose.
#pragma once

#include <string_view>

namespace librds::tools::info {

// A sentence on one line. It is empty if the library has no counter of that name.
std::string_view counter_meaning(std::string_view name);

}  // namespace librds::tools::info
