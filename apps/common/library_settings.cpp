#include "apps/common/library_settings.hpp"

#include <cstdlib>

#include "apps/common/failure.hpp"
#include "rds/base/settings_environment.hpp"

namespace librds::tools {

bool uses_loop_transport() {
  const auto transport = setting::find(process_environment(), "RDS_TRANSPORT");
  return transport && transport->says("loop");
}

bool has_host_mode() {
  const Environment environment = process_environment();
  return setting::find(environment, "RDS_HOST") || setting::find(environment, "RDS_DEFAULT_HOST");
}

void only_attach_by_default() {
  if (::setenv("LIBRDS_DEFAULT_HOST", "never", 1) != 0) {
    fail_system_call("cannot set LIBRDS_DEFAULT_HOST");
  }
}

}  // namespace librds::tools
