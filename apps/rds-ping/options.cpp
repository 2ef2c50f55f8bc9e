#include "apps/rds-ping/options.hpp"

#include "apps/common/failure.hpp"

namespace librds::tools::ping {

std::optional<Options> parse_options(Arguments arguments) {
  using namespace std::chrono_literals;
  Options options;
  std::string source;
  std::string destination;
  bool ipv4 = false;
  bool ipv6 = false;

  CommandLine line("rds-ping", "Tests whether a host answers over RDS, and how fast.",
                   "  rds-ping -c 3 db2                  three pings to the host db2\n"
                   "  rds-ping -i 10ms -Q 37 192.0.2.2   100 a second with TOS 37, until Ctrl-C\n"
                   "  rds-ping -c 1 -q --json fd00::2    for a health check");
  line.text({"destination", "HOST", "A host name, or an IPv4 or IPv6 address"}, destination);
  line.number({"-c,--count", "N", "Pings to send; 0, the default, is endless"}, options.count);
  line.duration({"-i,--interval", "TIME", "Between pings, such as 0.2 or 50ms (default 1 s)"},
                options.interval, 0s);
  line.duration({"-W,--timeout", "TIME", "Until a ping counts as lost (default 3 s)"},
                options.timeout, 1ms);
  line.text({"-I,--source", "HOST", "The local address (default: by routing)"}, source);
  line.number({"-Q,--tos", "N", "Type of service, 0 to 255"}, options.tos);
  line.number({"-n,--sockets", "N", "Pings that may be unanswered at once (default 8)"},
              options.sockets, {1, 32});
  line.flag("-4,--ipv4", "Resolve names to IPv4 addresses only", ipv4);
  line.flag("-6,--ipv6", "Resolve names to IPv6 addresses only", ipv6);
  line.flag("-q,--quiet", "Print only the summary", options.quiet);
  line.flag("--json", "Print one JSON object on each line", options.json);
  if (!line.parse(arguments)) return std::nullopt;

  if (ipv4 && ipv6) throw UsageError("-4 and -6 exclude each other");
  const int family = ipv4 ? AF_INET : ipv6 ? AF_INET6 : AF_UNSPEC;
  options.destination = Endpoint::resolve(destination, family);
  options.source = source.empty() ? Endpoint::route_to(options.destination)
                                  : Endpoint::resolve(source, options.destination.family());
  if (options.count != 0 && options.count < options.sockets) options.sockets = options.count;
  return options;
}

}  // namespace librds::tools::ping
