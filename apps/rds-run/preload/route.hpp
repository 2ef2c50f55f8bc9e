// The choice between librds and libc.
#pragma once

#include "apps/rds-run/preload/descriptors.hpp"
#include "apps/rds-run/preload/wrap.hpp"

namespace librds::preload {

// A signal handler that has interrupted the library would wait for its own thread for ever.
auto enter(auto& call, auto... arguments) -> decltype(call(arguments...)) {
  return is_inside_library() ? fail_with(EDEADLK) : call(arguments...);
}

auto route(auto& ours, auto& original, int fd, auto... arguments) {
  return is_rds(fd) ? enter(ours, fd, arguments...) : original(fd, arguments...);
}

}  // namespace librds::preload
