// What a program sets from code: the library's settings, and where its log goes.
#pragma once

#include "rds/base/settings.hpp"

namespace librds {

// The settings of the environment, overruled by those of rds_set_setting. It needs the library's
// lock.
Result<Settings> read_configured_settings();

}  // namespace librds
