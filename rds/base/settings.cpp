#include "rds/base/settings.hpp"

#include <filesystem>

#include "rds/base/settings_spelling.hpp"

namespace librds {
namespace setting {
namespace {

constexpr std::uint64_t kDayMs = 86'400'000;
constexpr std::uint64_t kGiB = 1 << 30;

// Text from the environment, made safe for one line of a log.
struct Escaped {
  std::string_view text;

  Text to_string() const {
    constexpr std::size_t kLongest = 64;
    constexpr std::string_view kHex = "0123456789abcdef";
    Text shown;
    for (const char& letter : text.substr(0, kLongest)) {
      const auto code = static_cast<unsigned char>(letter);
      if (code >= ' ' && code <= '~') {
        shown += std::string_view(&letter, 1);
      } else {
        shown += concat("\\x", kHex.substr(code >> 4, 1), kHex.substr(code & 15, 1));
      }
    }
    if (text.size() > kLongest) shown += "...";
    return shown;
  }
};

// Use this only on a variable that is known to be ours: any other may hold a password.
Text quoted(const Variable& variable) {
  return concat(variable.name, "='", Escaped{variable.value}, "'");
}

Status invalid(const Variable& variable, const auto&... expected) {
  return {EINVAL, concat(quoted(variable), " is not valid: expected ", expected...)};
}

struct Range {
  std::uint64_t least;
  std::uint64_t most;

  bool holds(std::optional<std::uint64_t> number) const {
    return number && *number >= least && *number <= most;
  }
  Text to_string() const { return concat("from ", least, " to ", most); }
};

Result<std::uint64_t> count_in(const Variable& variable, Range range) {
  const std::optional<std::uint64_t> count = parse_count(variable.text());
  if (range.holds(count)) return *count;
  return invalid(variable, "a whole number ", range);
}

Result<std::uint64_t> bytes_in(const Variable& variable, Range range) {
  const std::optional<std::uint64_t> bytes = parse_bytes(variable.text());
  if (range.holds(bytes)) return *bytes;
  return invalid(variable, "a size ", range, " bytes, such as 64KiB or 8MB");
}

Result<std::uint64_t> ticks_in(const Variable& variable, Range range,
                               std::chrono::microseconds tick, Settings& settings) {
  const std::string_view unit = tick.count() == 1 ? "us" : "ms";
  const std::string_view about_m =
      has_unit_m(variable.text()) ? "; m multiplies by 1048576, so write min or ms" : "";
  const std::optional<std::uint64_t> ticks = parse_time(variable.text(), tick);
  if (!range.holds(ticks)) {
    return invalid(variable, "a time ", range, " whole ", unit, ", such as 500ms or 1s", about_m);
  }
  if (!about_m.empty()) {
    settings.warnings.emplace_back(
        concat(quoted(variable), " means ", *ticks, " ", unit, about_m).c_str());
  }
  return *ticks;
}

Result<std::uint64_t> switch_in(const Variable& variable) {
  const auto says = [&](std::string_view word) { return variable.says(word); };
  if (std::ranges::any_of(std::array{"true", "on", "yes"}, says)) return 1;
  if (std::ranges::any_of(std::array{"false", "off", "no"}, says)) return 0;
  const std::optional<std::uint64_t> number = parse_count(variable.text());
  if (Range{0, 1}.holds(number)) return *number;
  return invalid(variable, "one of 1 true on yes 0 false off no");
}

// The position of the word that the variable says.
Result<std::uint64_t> word_in(const Variable& variable, std::span<const std::string_view> words) {
  constexpr std::array<std::string_view, 2> kSynonyms[] = {
      {"warning", "warn"}, {"off", "none"},       {"off", "0"},          {"off", "false"},
      {"off", "no"},       {"info", "1"},         {"info", "true"},      {"info", "on"},
      {"info", "yes"},     {"uring", "io_uring"}, {"uring", "io-uring"}, {"uring", "iouring"}};
  Text choices;
  for (std::size_t index = 0; index < words.size(); ++index) {
    if (variable.says(words[index])) return index;
    for (const auto& [word, synonym] : kSynonyms) {
      if (word == words[index] && variable.says(synonym)) return index;
    }
    choices += concat(" ", words[index]);
  }
  return invalid(variable, "one of", choices);
}

template <typename Field>
Status store(const Result<std::uint64_t>& number, Field& field) {
  if (number.ok()) field = static_cast<Field>(*number);
  return number.status();
}

// The kinds of setting. Each reads a variable into its field.

template <auto kField, std::uint64_t kLeast, std::uint64_t kMost>
Status as_count(const Variable& variable, Settings& to) {
  return store(count_in(variable, {kLeast, kMost}), to.*kField);
}

template <auto kField, std::uint64_t kLeast, std::uint64_t kMost>
Status as_bytes(const Variable& variable, Settings& to) {
  return store(bytes_in(variable, {kLeast, kMost}), to.*kField);
}

// The range is in the field's own unit.
template <auto kField, std::uint64_t kLeast, std::uint64_t kMost>
Status as_time(const Variable& variable, Settings& to) {
  const std::remove_reference_t<decltype(to.*kField)> tick{1};
  return store(ticks_in(variable, {kLeast, kMost}, tick, to), to.*kField);
}

template <auto kField>
Status as_switch(const Variable& variable, Settings& to) {
  return store(switch_in(variable), to.*kField);
}

// The words are in the order of the field's enumeration.
template <auto kField, const auto& kWords>
Status as_word(const Variable& variable, Settings& to) {
  return store(word_in(variable, kWords), to.*kField);
}

template <auto kField>
Status as_text(const Variable& variable, Settings& to) {
  to.*kField = variable.text();
  return {};
}

Status as_protocol_version(const Variable& variable, Settings& to) {
  const std::string_view text = variable.text();
  if (text.size() != 3 || text[1] != '.' || text[2] < '0' || text[2] > '9' || text < "3.1" ||
      text > "9.9") {
    return invalid(variable, "a version from 3.1 to 9.9, such as 4.1");
  }
  to.protocol_version = static_cast<std::uint16_t>((text[0] - '0') << 8 | (text[2] - '0'));
  return {};
}

constexpr std::string_view kRangesExpected = "CIDR ranges such as 10.0.0.0/8,fd00::/64";

template <auto kField>
Status as_ranges(const Variable& variable, Settings& to) {
  constexpr std::string_view kSeparators = ", \t\r\n";
  const std::string_view text = variable.text();
  for (std::size_t start = text.find_first_not_of(kSeparators); start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(kSeparators, start), text.size());
    const std::string_view item = text.substr(start, end - start);
    const std::optional<AddressRange> range = AddressRange::parse(item);
    if (!range) return invalid(variable, kRangesExpected, ", not '", Escaped{item}, "'");
    (to.*kField).push_back(*range);
    start = text.find_first_not_of(kSeparators, end);
  }
  return (to.*kField).empty() ? invalid(variable, kRangesExpected) : Status();
}

struct Entry {
  std::string_view name;
  Status (*read)(const Variable& variable, Settings& to);
};

constexpr std::array<std::string_view, 4> kTransportWords{"auto", "rdma", "tcp", "loop"};
constexpr std::array<std::string_view, 5> kLogWords{"off", "error", "warning", "info", "debug"};
constexpr std::array<std::string_view, 3> kIoWords{"auto", "uring", "epoll"};

// Every setting. They are read in this order, so RDS_HOST overrules RDS_DEFAULT_HOST.
constexpr Entry kTable[] = {
    {"RDS_TRANSPORT", as_word<&Settings::transport, kTransportWords>},
    {"RDS_LOG", as_word<&Settings::log, kLogWords>},
    {"RDS_LINGER_MS", as_time<&Settings::linger, 0, kDayMs>},
    {"RDS_STARTUP_HOLD_MS", as_time<&Settings::startup_hold, 0, 60'000>},
    {"RDS_PORT_HOLD_MS", as_time<&Settings::port_hold, 0, 60'000>},
    {"RDS_HOST_WAIT_MS", as_time<&Settings::host_wait, 0, kDayMs>},
    {"RDS_WATCH_PARENT", as_switch<&Settings::watch_parent>},
    {"RDS_SPIN_US", as_time<&Settings::spin, 0, 1'000'000>},
    {"RDS_PING_ENABLE", as_switch<&Settings::ping_enable>},
    {"RDS_RECONNECT_MIN_DELAY_MS", as_time<&Settings::reconnect_min_delay, 1, kDayMs>},
    {"RDS_RECONNECT_MAX_DELAY_MS", as_time<&Settings::reconnect_max_delay, 1, kDayMs>},
    {"RDS_MAX_UNACKED_PACKETS", as_count<&Settings::max_unacked_packets, 0, kGiB>},
    {"RDS_MAX_UNACKED_BYTES", as_bytes<&Settings::max_unacked_bytes, 0, kGiB>},

    {"RDS_DEFAULT_HOST", as_word<&Settings::host, kHostWords>},
    {"RDS_HOST", as_word<&Settings::host, kHostWords>},
    {"RDS_ATTACH_GROUP", as_text<&Settings::attach_group>},

    {"RDS_TCP_PORT", as_count<&Settings::tcp_port, 1, 65535>},
    {"RDS_IO", as_word<&Settings::io, kIoWords>},
    {"RDS_TCP_SNDBUF", as_bytes<&Settings::tcp_sndbuf, 0, kGiB>},
    {"RDS_TCP_RCVBUF", as_bytes<&Settings::tcp_rcvbuf, 0, kGiB>},

    {kTlsPskFile.variable, as_text<kTlsPskFile.path>},
    {kTlsCertFile.variable, as_text<kTlsCertFile.path>},
    {kTlsKeyFile.variable, as_text<kTlsKeyFile.path>},
    {kTlsCaFile.variable, as_text<kTlsCaFile.path>},
    {"RDS_TLS_EXEMPT", as_ranges<&Settings::tls_exempt>},

    {"RDS_PROTOCOL_VERSION", as_protocol_version},
    {"RDS_RESOLVE_RETRIES", as_count<&Settings::resolve_retries, 0, 100>},
    {"RDS_RESOLVE_TIMEOUT_MS", as_time<&Settings::resolve_timeout, 1, kDayMs>},
    {"RDS_IB_RETRY_COUNT", as_count<&Settings::ib_retry_count, 0, 7>},
    {"RDS_IB_MAX_SEND_WR", as_count<&Settings::ib_max_send_wr, 4, 16384>},
    {"RDS_IB_MAX_RECV_WR", as_count<&Settings::ib_max_recv_wr, 2, 16384>},
    {"RDS_IB_MAX_UNSIGNALED_WR", as_count<&Settings::ib_max_unsignaled_wr, 1, 64>},
    {"RDS_IB_PACK", as_switch<&Settings::ib_pack>},
    {"RDS_IB_ACK_TIMEOUT_MS", as_time<&Settings::ib_ack_timeout, 0, 60'000>},
    {"RDS_IB_FABRIC_QOS", as_switch<&Settings::ib_fabric_qos>},
    {"RDS_IB_REUSE_KEYS", as_switch<&Settings::ib_reuse_keys>},

    {"RDS_ALLOW", as_ranges<&Settings::allow>},
    {"RDS_MAX_PEERS", as_count<&Settings::max_peers, 1, kGiB>},
    {"RDS_FORGET_MS", as_time<&Settings::forget, 1, 365 * kDayMs>},
    {"RDS_MAX_HANDSHAKES", as_count<&Settings::max_handshakes, 1, kGiB>},
    {"RDS_HANDSHAKE_TIMEOUT_MS", as_time<&Settings::handshake_timeout, 1, kDayMs>},
    {"RDS_MAX_PONGS", as_count<&Settings::max_pongs, 1, kGiB>},
    {"RDS_MAX_PEER_BYTES", as_bytes<&Settings::max_peer_bytes, 4096, 1024 * kGiB>},
    {"RDS_MAX_BUFFER", as_bytes<&Settings::max_buffer, 4096, kGiB - 1>},
    {"RDS_MAX_SEND_BYTES", as_bytes<&Settings::max_send_bytes, 1 << 20, (1 << 20) + 4096>},
    {"RDS_MAX_SOCKET_MESSAGES", as_count<&Settings::max_socket_messages, 1, kGiB>},
    {"RDS_MAX_REGIONS", as_count<&Settings::max_regions, 1, kGiB>},
    {"RDS_MAX_CLIENT_SOCKETS", as_count<&Settings::max_client_sockets, 1, kGiB>},
    {"RDS_MAX_CLIENT_BYTES", as_bytes<&Settings::max_client_bytes, 4 << 20, 1024 * kGiB>},
};

Status check_backoff(Environment environment, const Settings& settings) {
  if (settings.reconnect_min_delay <= settings.reconnect_max_delay) return {};
  // The least delay cannot be too long unless it was set.
  return invalid(*find(environment, "RDS_RECONNECT_MIN_DELAY_MS"),
                 "no more than RDS_RECONNECT_MAX_DELAY_MS, which is ",
                 settings.reconnect_max_delay.count(), " ms");
}

// RDS_ALLOW="$A $B" with neither set has to fail, and not admit everyone. A bare line ending is
// only an empty value in a file from Windows.
Status check_blank_allow_list(Environment environment, const Settings& settings) {
  if (!settings.allow.empty()) return {};
  for (const std::string_view prefix : {kLongPrefix, std::string_view()}) {
    const std::optional<Variable> blank = find_entry(environment, prefix, "RDS_ALLOW");
    if (blank && blank->value.find_first_not_of("\r\n") != std::string_view::npos) {
      return invalid(*blank, kRangesExpected);
    }
  }
  return {};
}

// Whether the name is a setting's with a word added that says nothing new, as in RDS_LOG_LEVEL.
bool adds_filler(std::string_view typed, std::string_view meant) {
  if (!same_word(typed.substr(0, meant.size()), meant)) return false;
  std::string_view added = typed.substr(meant.size());
  if (added.starts_with('_')) added.remove_prefix(1);
  return std::ranges::any_of(std::array{"LEVEL", "LIST", "MODE", "SIZE", "TYPE"},
                             [&](std::string_view filler) { return same_word(added, filler); });
}

// Other software has RDS_ variables too, so a name has to be close, and the closer the shorter it
// is: RDS_MAX_CONNS is not RDS_MAX_PONGS. With the shortest names even one letter is too much, as
// in RDS_IP or RDS_HOST2, so there the value has to fit as well.
bool is_near_miss(const Variable& variable, const Entry& meant, unsigned slips) {
  constexpr std::size_t kLongName = 16;
  constexpr std::size_t kShortName = 8;
  const std::string_view typed = variable.name;
  if (meant.name.ends_with("_MS") || meant.name.ends_with("_US")) {
    if (same_word(typed, meant.name.substr(0, meant.name.size() - 3))) return true;
  }
  const bool only_adds = same_word(typed.substr(0, meant.name.size()), meant.name);
  if (slips > 1 && meant.name.size() < kLongName && !only_adds) return false;
  if (!is_within_slips(typed, meant.name, slips) && !adds_filler(typed, meant.name)) return false;
  Settings unused;
  return meant.name.size() > kShortName || meant.read(variable, unused).ok();
}

const Entry* closest_entry(const Variable& variable) {
  for (unsigned slips = 0; slips <= 2; ++slips) {
    for (const Entry& entry : kTable) {
      if (is_near_miss(variable, entry, slips)) return &entry;
    }
  }
  return nullptr;
}

// These warnings name a variable but never show its value, because it may not be ours.
void warn_of_slips(const Variable& variable, std::vector<std::string>& warnings) {
  const bool is_long = same_word(variable.name.substr(0, kLongPrefix.size()), kLongPrefix);
  const std::string_view prefix = is_long ? kLongPrefix : "";
  const Variable shortened{variable.name.substr(prefix.size()), variable.value};
  if (!same_word(shortened.name.substr(0, 4), "RDS_")) return;
  const auto warn = [&](const auto&... why) {
    warnings.emplace_back(concat(Escaped{variable.name}, " is ignored: ", why...).c_str());
  };

  if (variable.is_foreign()) {
    for (const std::string_view word : kHostWords) {
      if (is_within_slips(variable.text(), word, 1)) {
        warn("it is taken for a host name; to choose auto, never or only, set LIBRDS_HOST");
      }
    }
  } else if (variable.name.starts_with(prefix) &&
             std::ranges::count(kTable, shortened.name, &Entry::name) != 0) {
    return;
  } else if (const Entry* meant = closest_entry(shortened)) {
    warn("librds has no such setting; did you mean ", prefix, meant->name, "?");
  } else if (is_long) {
    warn("librds has no such setting");
  }
}

Result<Settings> read_all(Environment environment) {
  Settings settings;
  for (const Entry& entry : kTable) {
    const std::optional<Variable> variable = find(environment, entry.name);
    if (!variable) continue;
    if (Status status = entry.read(*variable, settings); !status.ok()) return status;
  }
  settings.host_is_default = !find(environment, "RDS_HOST");
  const auto is_named = [&](const TlsFile& file) { return file.is_named_in(settings); };
  if (std::error_code ignored; std::ranges::any_of(kTlsFiles, is_named)) {
    settings.tls_directory = std::filesystem::current_path(ignored);
  }
  for (const auto check : {check_backoff, check_blank_allow_list}) {
    if (Status status = check(environment, settings); !status.ok()) return status;
  }
  for (const char* entry : environment) warn_of_slips(Variable::from(entry), settings.warnings);
  return settings;
}

}  // namespace
}  // namespace setting

Result<Settings> read_settings(Environment environment) { return setting::read_all(environment); }

std::vector<std::string_view> setting_names() {
  std::vector<std::string_view> names;
  for (const setting::Entry& entry : setting::kTable) names.push_back(entry.name);
  return names;
}

}  // namespace librds
