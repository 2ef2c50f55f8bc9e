// The choice between librds and libc.
#pragma once

#include "apps/rds-run/preload/descriptors.hpp"
#include "apps/rds-run/preload/wrap.hpp"

namespace librds::preload {

auto route(auto& ours, auto& original, int fd, auto... arguments) {
  return is_rds(fd) ? ours(fd, arguments...) : original(fd, arguments...);
}

}  // namespace librds::preload
