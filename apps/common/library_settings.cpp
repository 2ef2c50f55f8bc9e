#include "apps/common/library_settings.hpp"

#include "rds/base/settings_environment.hpp"

namespace librds::tools {

bool uses_loop_transport() {
  const auto transport = setting::find(process_environment(), "RDS_TRANSPORT");
  return transport && transport->says("loop");
}

}  // namespace librds::tools
