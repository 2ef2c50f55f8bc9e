#include "apps/common/failure.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

namespace librds::tools {

void fail_system_call(std::string_view action) {
  throw Failure(fmt::format("{}: {}", action, std::generic_category().message(errno)));
}

int run_tool(std::string_view name, const std::function<int()>& main) {
  // Line buffering lets a reader at the end of a pipe see each line at once.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    const int status = main();
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw Failure("cannot write to standard output");
    }
    return status;
  } catch (const UsageError& error) {
    fmt::print(stderr, "{0}: {1}\nRun '{0} --help' for the options and examples.\n", name,
               error.what());
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", name, error.what());
  }
  return 1;
}

}  // namespace librds::tools
