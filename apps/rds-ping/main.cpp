#include "apps/common/failure.hpp"
#include "apps/rds-ping/pinger.hpp"

int main(int argc, char** argv) {
  using namespace librds::tools;
  return run_tool("rds-ping", [&] {
    const std::optional<ping::Options> options = ping::parse_options(arguments_of(argc, argv));
    if (!options) return 0;
    ping::Report report(*options);
    ping::Pinger pinger(*options, report);
    exit_if_stuck_after_signal("rds-ping");
    pinger.run(StopSignal());
    return report.any_reply() ? 0 : 1;
  });
}
