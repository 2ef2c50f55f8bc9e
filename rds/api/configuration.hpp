// What a program sets from code: the library's settings, and where its log goes.
#pragma once

#include "rds/base/settings.hpp"

namespace librds {

// Reads the settings, and leaves the TLS files that they name to the processes that are forked
// later. It opens none of them. With several threads it needs the library's lock.
Result<Settings> read_inheritable_settings(Environment environment = process_environment());

// The settings of the environment, overruled by those of rds_set_setting. It needs the library's
// lock.
Result<Settings> read_configured_settings();

// The next library of this process gets the TLS files of the present one, as a forked child's
// would.
void pass_on_tls_settings();

}  // namespace librds
