#include "tests/traffic/options.hpp"

#include <getopt.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <variant>
#include <vector>

namespace traffic {
namespace {

struct Flag {
  const char* name;
  std::variant<std::uint64_t Options::*, std::string Options::*, bool Options::*> field;
  const char* help;
};

const Flag kFlags[] = {
    {"port", &Options::port, "N: the control port; data ports follow it (4000)"},
    {"sockets", &Options::sockets, "N: data sockets, the same on both ends (4)"},
    {"count", &Options::count, "N: messages to send, over all sockets (2000)"},
    {"seconds", &Options::seconds, "N: send for this long instead"},
    {"until", &Options::until, "FILE: send until it exists instead"},
    {"started", &Options::started, "FILE: create it when the first data has arrived"},
    {"max-size", &Options::max_size, "BYTES: the same on both ends (1048576)"},
    {"window", &Options::window, "N: messages in flight; 0 is as many as fit (256)"},
    {"tos", &Options::tos, "N: the same on both ends"},
    {"own-paths", &Options::own_paths, "set RDS_OWN_PATH on the data sockets (librds only)"},
    {"transport", &Options::transport, "rdma|tcp: set SO_RDS_TRANSPORT"},
    {"second", &Options::second, "stay silent until the peer has sent"},
    {"pings", &Options::pings, "N: pings to have answered before the data"},
    {"ping-only", &Options::ping_only, "only ping; the peer need not run this program"},
    {"slow-reader", &Options::slow_reader, "congest a port; the peer checks that it alone blocks"},
    {"drops", &Options::drops, "N: break the connection this often (librds only)"},
    {"timeout", &Options::timeout, "SECONDS: give up after this long without progress (60)"},
    {"max-stall", &Options::max_stall, "MS: fail if progress ever paused for longer"},
    {"allow-loss", &Options::allow_loss, "report lost, repeated and reordered without failing"},
    {"both-ends", &Options::both_ends, "also be the peer, in a second thread"},
    {"info", &Options::info, "print counters and connections at the end"},
};

[[noreturn]] void usage(const std::string& complaint) {
  std::fprintf(stderr, "%s\nusage: traffic [OPTION]... LOCAL PEER\n", complaint.c_str());
  for (const Flag& flag : kFlags) std::fprintf(stderr, "  --%-12s %s\n", flag.name, flag.help);
  std::exit(2);
}

void store(bool& field, const char* /*text*/) { field = true; }
void store(std::string& field, const char* text) { field = text; }
void store(std::uint64_t& field, const char* text) {
  const char* end = text + std::strlen(text);
  const auto [stop, error] = std::from_chars(text, end, field);
  if (error != std::errc{} || stop != end) usage(std::string(text) + " is not a number");
}

}  // namespace

Options parse_options(int count, char** words) {
  std::vector<option> table;
  for (const Flag& flag : kFlags) {
    const bool is_switch = std::holds_alternative<bool Options::*>(flag.field);
    table.push_back({flag.name, is_switch ? no_argument : required_argument, nullptr, 0});
  }
  table.emplace_back();

  Options options;
  for (int index = 0, found = 0;
       (found = getopt_long(count, words, "", table.data(), &index)) >= 0;) {
    if (found != 0) usage("Exchanges mixed messages with its peer, and verifies them.");
    std::visit([&](auto field) { store(options.*field, optarg); }, kFlags[index].field);
  }
  if (count - optind != 2) usage("two addresses are needed");
  options.local = words[optind];
  options.peer = words[optind + 1];
  if (options.sockets == 0 || options.port + options.sockets > 65535)
    usage("too few or many ports");
  if (options.max_size < 64 || options.max_size > 1 << 20) usage("--max-size is 64 to 1048576");
  if (options.slow_reader && options.sockets < 2) usage("--slow-reader needs two sockets");
  if (options.tos > 255) usage("--tos is 0 to 255");
  if (!options.transport.empty() && options.transport != "rdma" && options.transport != "tcp") {
    usage("--transport is rdma or tcp");
  }
  if (options.ping_only && options.pings == 0) options.pings = 3;
  return options;
}

}  // namespace traffic
