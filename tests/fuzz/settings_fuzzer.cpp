// The settings, from lines of NAME=value, and the addresses and ranges in them.
#include <net/if.h>

#include <sstream>

#include "rds/base/settings.hpp"
#include "tests/fuzz/fuzzer.hpp"

// In place of libc's, which for root has the kernel look for a module of any unknown name.
extern "C" unsigned if_nametoindex(const char* name) noexcept {
  return std::strcmp(name, "lo") == 0 ? 1 : 0;
}

namespace librds::fuzz::settings {
namespace {

void run(Input input) {
  const Bytes bytes = input.take_bytes(SIZE_MAX);
  std::istringstream lines(std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  std::map<std::string, std::string> variables;
  for (std::string name; std::getline(lines, name, '=');) std::getline(lines, variables[name]);

  const Result<Settings> read = read_settings([&](const char* name) {
    return variables.contains(name) ? variables[name].c_str() : nullptr;
  });
  if (!read.ok()) {
    FUZZ_CHECK(read.status().code() == EINVAL);
    FUZZ_CHECK(std::string_view(read.status().text()).starts_with("RDS_"));
    return;
  }
  FUZZ_CHECK(read->reconnect_min_delay.count() > 0);
  FUZZ_CHECK(read->reconnect_min_delay <= read->reconnect_max_delay);
  FUZZ_CHECK(read->tcp_port != 0 && read->max_peers != 0 && read->protocol_version >= 0x0301);
  FUZZ_CHECK(read->allow.empty() == (*variables["RDS_ALLOW"].c_str() == '\0'));
  for (const AddressRange& range : read->allow) {
    FUZZ_CHECK(range.prefix_bits <= 128 && range.contains(range.base));
    FUZZ_CHECK(Address::parse(range.base.to_string()) == range.base);
  }
}

// Each variable, with each of some values that it accepts.
std::vector<Seed> make_seeds() {
  std::vector<std::string> names;
  static_cast<void>(read_settings([&](const char* name) {
    names.emplace_back(name);
    return "";
  }));
  std::vector<Seed> seeds;
  for (const std::string& name : names) {
    for (const char* value : {"1", "4.1", "16k", "1g", "auto", "debug", "10.0.0.0/8,fd00::/64",
                              "fe80::1%lo ::ffff:10.0.0.1/128", "fe80::1%2"}) {
      if (!read_settings([&](const char* asked) { return asked == name ? value : ""; }).ok())
        continue;
      const std::string line = concat(name, "=", value, "\n");
      seeds.emplace_back().add_bytes(std::as_bytes(std::span(line)));
    }
  }
  return seeds;
}

[[maybe_unused]] const bool kAdded = add_fuzzer("settings", {run, make_seeds, 5000});

}  // namespace
}  // namespace librds::fuzz::settings
