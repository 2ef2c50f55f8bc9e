#include <csignal>
#include <vector>

#include "apps/common/command_line.hpp"
#include "apps/common/failure.hpp"
#include "apps/common/transient_host.hpp"
#include "apps/rdsd/hosting.hpp"
#include "apps/rdsd/keeper.hpp"

int main(int argc, char** argv) {
  using namespace librds::tools;
  std::signal(SIGPIPE, SIG_IGN);
  return run_tool("rdsd", [&] {
    if (argc == 2 && argv[1] == kTransientOption) return rdsd::keep_transient_host();
    CommandLine line("rdsd",
                     "Hosts RDS addresses, so that they outlive the programs that use them.",
                     "  rdsd\n"
                     "  rdsd 192.0.2.1 2001:db8::1\n"
                     "  RDS_ATTACH_GROUP=rds rdsd");
    std::vector<std::string> names;
    line.operands("ADDRESS", "Local addresses; without any, it hosts whichever a program binds",
                  names);
    if (!line.parse(arguments_of(argc, argv))) return 0;
    std::vector<Endpoint> addresses;
    addresses.reserve(names.size());
    for (const std::string& name : names) addresses.push_back(Endpoint::resolve(name));
    rdsd::serve(addresses);
    return 0;
  });
}
