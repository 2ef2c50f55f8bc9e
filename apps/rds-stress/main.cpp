#include "apps/common/failure.hpp"
#include "apps/rds-stress/run.hpp"

int main(int argc, char** argv) {
  using namespace librds::tools;
  return run_tool("rds-stress", [&] {
    if (const auto options = stress::parse_options(arguments_of(argc, argv))) stress::run(*options);
    return 0;
  });
}
