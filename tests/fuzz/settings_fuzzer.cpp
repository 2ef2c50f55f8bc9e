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

using Lines = std::vector<std::string>;

Result<Settings> read_lines(const Lines& lines) {
  std::vector<const char*> entries;
  for (const std::string& line : lines) entries.push_back(line.c_str());
  return read_settings(entries);
}

bool is_setting(std::string_view name) {
  static const std::vector<std::string_view> kNames = setting_names();
  if (name.starts_with("LIB")) name.remove_prefix(3);
  return std::ranges::count(kNames, name) != 0;
}

bool is_printable(std::string_view text) {
  return std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; });
}

// One field of each kind.
auto sample_of(const Settings& settings) {
  return std::tuple(settings.transport, settings.log, settings.host, settings.attach_group,
                    settings.allow.size(), settings.linger, settings.spin, settings.ping_enable,
                    settings.max_peers, settings.max_peer_bytes, settings.protocol_version);
}

void check_same(const Result<Settings>& read, const Lines& changed) {
  const Result<Settings> again = read_lines(changed);
  FUZZ_CHECK(again.ok() == read.ok());
  FUZZ_CHECK(!read.ok() || sample_of(*again) == sample_of(*read));
}

// What is not ours changes nothing, and its value is never shown.
void check_other_variables(const Result<Settings>& read, Lines lines) {
  constexpr std::string_view kSecret = "a secret that no input holds";
  for (std::string& line : lines) {
    if (line.find(kSecret) != std::string::npos) return;
    const auto variable = setting::Variable::from(line);
    if (is_setting(variable.name) && !variable.is_foreign()) continue;
    line = std::string(variable.name).append("=").append(kSecret);
  }
  check_same(read, lines);
  const Result<Settings> again = read_lines(lines);
  FUZZ_CHECK(std::string_view(again.status().text()) == read.status().text());
  if (!again.ok()) return;
  for (const std::string& text : again->warnings) FUZZ_CHECK(text.find(kSecret) == text.npos);
}

void check_line_endings(const Result<Settings>& read, Lines lines) {
  for (std::string& line : lines) {
    if (line.find('=') != std::string::npos) line += '\r';
  }
  check_same(read, lines);
}

void run(Input input) {
  const Bytes bytes = input.take_bytes(SIZE_MAX);
  std::istringstream text(std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  Lines lines;
  for (std::string line; std::getline(text, line);)
    lines.push_back(line.substr(0, line.find('\0')));

  const Result<Settings> read = read_lines(lines);
  check_other_variables(read, lines);
  check_line_endings(read, lines);
  if (!read.ok()) {
    const std::string_view words = read.status().text();
    FUZZ_CHECK(read.status().code() == EINVAL);
    FUZZ_CHECK(is_printable(words) && is_setting(words.substr(0, words.find("='"))));
    return;
  }
  FUZZ_CHECK(std::ranges::all_of(read->warnings, is_printable));
  FUZZ_CHECK(read->reconnect_min_delay.count() > 0);
  FUZZ_CHECK(read->reconnect_min_delay <= read->reconnect_max_delay);
  FUZZ_CHECK(read->tcp_port != 0 && read->max_peers != 0 && read->protocol_version >= 0x0301);
  for (const std::string_view name : {"RDS_ALLOW=", "LIBRDS_ALLOW="}) {
    const auto first = std::ranges::find_if(
        lines, [&](const std::string& line) { return (line + "=").starts_with(name); });
    if (first == lines.end() || first->find_first_not_of('\r', name.size()) == name.npos) continue;
    FUZZ_CHECK(!read->allow.empty());
  }
  for (const AddressRange& range : read->allow) {
    FUZZ_CHECK(range.prefix_bits <= 128 && range.contains(range.base));
    FUZZ_CHECK(Address::parse(range.base.to_string()) == range.base);
  }
}

// Each variable with each of some values that it accepts, and some variables that are not ours.
std::vector<Seed> make_seeds() {
  Lines lines{"RDS_HOST=db.example.com\nRDS_PORT=5432\nRDS_PASSWORD=x",
              "RDS_HOST=nevr",
              "RDS_ALOW=10.0.0.0/8",
              "librds_log=debug",
              "RDS_LINGER=5",
              "RDS_ALLOW= "};
  for (const std::string_view name : setting_names()) {
    for (const char* value :
         {"1", "4.1", "16k", "1m", "1.5 MiB", "0.5s", "2min", " Off\r", "\"auto\"", "warn",
          "10.0.0.0/8,fd00::/64", "fe80::1%lo ::ffff:10.0.0.1/128", "fe80::1%2"}) {
      const std::string line = concat(lines.size() % 2 == 0 ? "LIB" : "", name, "=", value);
      if (read_lines({line}).ok()) lines.push_back(line);
    }
  }
  std::vector<Seed> seeds;
  for (std::string& line : lines) {
    line += '\n';
    seeds.emplace_back().add_bytes(std::as_bytes(std::span(line)));
  }
  return seeds;
}

[[maybe_unused]] const bool kAdded = add_fuzzer("settings", {run, make_seeds, 5000});

}  // namespace
}  // namespace librds::fuzz::settings
