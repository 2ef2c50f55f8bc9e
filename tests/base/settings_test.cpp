// The settings page is the specification: its defaults and ranges are tried on the parser.
#include "rds/base/settings.hpp"

#include <gtest/gtest.h>

#include <fstream>
#include <list>
#include <map>
#include <set>

namespace librds {
namespace {

using Variables = std::map<std::string, std::string>;

Result<Settings> read_from(const Variables& variables) {
  std::list<std::string> lines;
  std::vector<const char*> entries;
  for (const auto& [name, value] : variables) {
    entries.push_back(lines.emplace_back(name).append("=").append(value).c_str());
  }
  return read_settings(entries);
}

using Warnings = std::vector<std::string>;

Warnings warnings_of(const Variables& variables) {
  const Result<Settings> settings = read_from(variables);
  return settings.ok() ? settings->warnings : Warnings{"failed", settings.status().text()};
}

template <auto kField>
std::uint64_t number_in(const Settings& settings) {
  if constexpr (requires { (settings.*kField).count(); }) {
    return (settings.*kField).count();
  } else {
    return static_cast<std::uint64_t>(settings.*kField);
  }
}

using Fields = std::map<std::string, std::uint64_t (*)(const Settings&)>;

const Fields kWords{
    {"RDS_TRANSPORT", number_in<&Settings::transport>},
    {"RDS_LOG", number_in<&Settings::log>},
    {"RDS_IO", number_in<&Settings::io>},
    {"RDS_HOST", number_in<&Settings::host>},
    {"RDS_DEFAULT_HOST", number_in<&Settings::host>},
};

const Fields kNumbers{
    {"RDS_LINGER_MS", number_in<&Settings::linger>},
    {"RDS_STARTUP_HOLD_MS", number_in<&Settings::startup_hold>},
    {"RDS_PORT_HOLD_MS", number_in<&Settings::port_hold>},
    {"RDS_MAX_SEND_BYTES", number_in<&Settings::max_send_bytes>},
    {"RDS_HOST_WAIT_MS", number_in<&Settings::host_wait>},
    {"RDS_WATCH_PARENT", number_in<&Settings::watch_parent>},
    {"RDS_SPIN_US", number_in<&Settings::spin>},
    {"RDS_PING_ENABLE", number_in<&Settings::ping_enable>},
    {"RDS_RECONNECT_MIN_DELAY_MS", number_in<&Settings::reconnect_min_delay>},
    {"RDS_RECONNECT_MAX_DELAY_MS", number_in<&Settings::reconnect_max_delay>},
    {"RDS_MAX_UNACKED_PACKETS", number_in<&Settings::max_unacked_packets>},
    {"RDS_MAX_UNACKED_BYTES", number_in<&Settings::max_unacked_bytes>},
    {"RDS_TCP_PORT", number_in<&Settings::tcp_port>},
    {"RDS_TCP_SNDBUF", number_in<&Settings::tcp_sndbuf>},
    {"RDS_TCP_RCVBUF", number_in<&Settings::tcp_rcvbuf>},
    {"RDS_RESOLVE_RETRIES", number_in<&Settings::resolve_retries>},
    {"RDS_RESOLVE_TIMEOUT_MS", number_in<&Settings::resolve_timeout>},
    {"RDS_IB_RETRY_COUNT", number_in<&Settings::ib_retry_count>},
    {"RDS_IB_MAX_SEND_WR", number_in<&Settings::ib_max_send_wr>},
    {"RDS_IB_MAX_RECV_WR", number_in<&Settings::ib_max_recv_wr>},
    {"RDS_IB_MAX_UNSIGNALED_WR", number_in<&Settings::ib_max_unsignaled_wr>},
    {"RDS_IB_PACK", number_in<&Settings::ib_pack>},
    {"RDS_IB_ACK_TIMEOUT_MS", number_in<&Settings::ib_ack_timeout>},
    {"RDS_IB_FABRIC_QOS", number_in<&Settings::ib_fabric_qos>},
    {"RDS_IB_REUSE_KEYS", number_in<&Settings::ib_reuse_keys>},
    {"RDS_MAX_BUFFER", number_in<&Settings::max_buffer>},
    {"RDS_MAX_PEERS", number_in<&Settings::max_peers>},
    {"RDS_MAX_HANDSHAKES", number_in<&Settings::max_handshakes>},
    {"RDS_HANDSHAKE_TIMEOUT_MS", number_in<&Settings::handshake_timeout>},
    {"RDS_MAX_PONGS", number_in<&Settings::max_pongs>},
    {"RDS_MAX_PEER_BYTES", number_in<&Settings::max_peer_bytes>},
    {"RDS_MAX_SOCKET_MESSAGES", number_in<&Settings::max_socket_messages>},
    {"RDS_MAX_REGIONS", number_in<&Settings::max_regions>},
    {"RDS_MAX_CLIENT_SOCKETS", number_in<&Settings::max_client_sockets>},
    {"RDS_MAX_CLIENT_BYTES", number_in<&Settings::max_client_bytes>},
    {"RDS_FORGET_MS", number_in<&Settings::forget>},
};

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> pieces;
  std::istringstream stream(text);
  for (std::string piece; std::getline(stream, piece, separator);) pieces.push_back(piece);
  return pieces;
}

std::vector<std::string> code_spans(const std::string& cell) {
  const std::vector<std::string> pieces = split(cell, '`');
  std::vector<std::string> spans;
  for (std::size_t i = 1; i < pieces.size(); i += 2) spans.push_back(pieces[i]);
  return spans;
}

struct Row {
  std::vector<std::string> standard;
  std::vector<std::string> range;
};

std::map<std::string, Row> read_page() {
  std::map<std::string, Row> rows;
  std::ifstream page(SETTINGS_PAGE);
  for (std::string line; std::getline(page, line);) {
    if (!line.starts_with("| `RDS_")) continue;
    const std::vector<std::string> cells = split(line, '|');
    rows[code_spans(cells.at(1)).at(0)] = {code_spans(cells.at(2)), code_spans(cells.at(3))};
  }
  return rows;
}

std::uint64_t documented_number(const std::string& text) {
  const std::size_t suffix = std::string_view("kmg").find(text.back());
  return std::stoull(text) << (suffix == std::string_view::npos ? 0 : 10 * (suffix + 1));
}

void expect_refused(const std::string& name, const std::string& value) {
  const Result<Settings> settings = read_from({{name, value}});
  ASSERT_FALSE(settings.ok()) << name << "=" << value;
  EXPECT_EQ(settings.status().code(), EINVAL);
  EXPECT_TRUE(std::string(settings.status().text()).starts_with(name + "='" + value + "' is"))
      << settings.status().text();
}

void expect_number(const std::string& name, const std::string& value, std::uint64_t expected) {
  const Result<Settings> settings = read_from({{name, value}});
  ASSERT_TRUE(settings.ok()) << settings.status().text();
  const auto field = kWords.contains(name) ? kWords.at(name) : kNumbers.at(name);
  EXPECT_EQ(field(*settings), expected) << name << "=" << value;
  EXPECT_EQ(settings->warnings, Warnings{});
}

TEST(Settings, ThePageAndThisTestListExactlyWhatIsRead) {
  std::set<std::string> read;
  for (const std::string_view name : setting_names()) read.emplace(name);
  std::set<std::string> documented;
  for (const auto& [name, row] : read_page()) documented.insert(name);
  EXPECT_EQ(documented, read);

  std::set<std::string> tested{"RDS_ALLOW", "RDS_ATTACH_GROUP", "RDS_PROTOCOL_VERSION"};
  // tests/tls/settings_test.cpp has these.
  tested.insert({"RDS_TLS_PSK_FILE", "RDS_TLS_CERT_FILE", "RDS_TLS_KEY_FILE", "RDS_TLS_CA_FILE",
                 "RDS_TLS_EXEMPT"});
  for (const Fields* fields : {&kWords, &kNumbers}) {
    for (const auto& [name, field] : *fields) tested.insert(name);
  }
  EXPECT_EQ(tested, read);
}

TEST(Settings, NumbersHaveTheDocumentedDefaultAndRange) {
  const std::map<std::string, Row> page = read_page();
  for (const auto& [name, field] : kNumbers) {
    SCOPED_TRACE(name);
    const Row& row = page.at(name);
    EXPECT_EQ(field(*read_from({})), documented_number(row.standard.at(0)));
    EXPECT_EQ(field(*read_from({{name, ""}})), documented_number(row.standard.at(0)));
    for (const std::string& end : row.range) {
      // Of two entries with one name the first counts.
      const Result<Settings> settings =
          read_from({{name, end}, {"RDS_RECONNECT_MAX_DELAY_MS", "86400000"}});
      ASSERT_TRUE(settings.ok()) << settings.status().text();
      EXPECT_EQ(field(*settings), documented_number(end));
    }
    expect_refused(name, std::to_string(documented_number(row.range.at(0)) - 1));
    expect_refused(name, std::to_string(documented_number(row.range.at(1)) + 1));
    for (const char* bad : {"x", "-1", "+1", "1 1", "1.5", "1.000", "1,000", "0x1", "1e3", "1kk",
                            "k", ".k", "1.k", "1.2.3k", "18446744073709551616", "17179869184g"}) {
      expect_refused(name, bad);
    }
  }
}

TEST(Settings, WordsHaveTheDocumentedDefaultAndChoices) {
  const std::map<std::string, Row> page = read_page();
  for (const auto& [name, field] : kWords) {
    SCOPED_TRACE(name);
    const Row& row = page.at(name);
    EXPECT_EQ(field(*read_from({})), field(*read_from({{name, row.standard.at(0)}})));
    std::string choices = "one of";
    for (std::size_t i = 0; i < row.range.size(); ++i) {
      EXPECT_EQ(field(*read_from({{name, row.range[i]}})), i);
      std::string capitals = row.range[i];
      std::ranges::transform(capitals, capitals.begin(), ::toupper);
      expect_number(name, capitals, i);
      choices += " " + row.range[i];
    }
    expect_refused("LIB" + name, "automatic");
    EXPECT_TRUE(std::string(read_from({{"LIB" + name, "2"}}).status().text()).ends_with(choices));
  }
}

TEST(Settings, SuffixesTakeEitherCase) {
  EXPECT_EQ(read_from({{"RDS_MAX_BUFFER", "8K"}})->max_buffer, 8192U);
  EXPECT_EQ(read_from({{"RDS_MAX_BUFFER", "2M"}})->max_buffer, 2U << 20);
  EXPECT_EQ(read_from({{"RDS_MAX_PEER_BYTES", "5G"}})->max_peer_bytes, std::uint64_t{5} << 30);
}

TEST(Settings, SizesTakeUnitsOfBytes) {
  for (const char* size : {"65536", "65536B", "64k", "64KB", "64kb", "64Ki", "64KiB", "64 KiB"}) {
    expect_number("RDS_MAX_BUFFER", size, 65536);
  }
  expect_number("RDS_MAX_BUFFER", "1MB", 1 << 20);
  expect_number("RDS_MAX_BUFFER", "1.5MiB", 3 << 19);
  expect_number("RDS_MAX_BUFFER", "0.1GB", 107'374'182);
  expect_number("RDS_MAX_PEER_BYTES", "1TB", std::uint64_t{1} << 40);
  for (const char* bad : {"64ms", "64KiBs", "64 K B", "1,5MB", "16777216TB"}) {
    expect_refused("RDS_MAX_BUFFER", bad);
  }
}

TEST(Settings, TimesTakeUnitsOfTime) {
  const std::map<std::string, std::uint64_t> milliseconds{
      {"500", 500},     {"500ms", 500},    {"500 MS", 500},    {"2s", 2000},
      {"2 sec", 2000},  {"0.25s", 250},    {".5s", 500},       {"3000us", 3},
      {"1min", 60'000}, {"1h", 3'600'000}, {"1d", 86'400'000}, {"2k", 2048}};
  for (const auto& [text, expected] : milliseconds) expect_number("RDS_LINGER_MS", text, expected);
  expect_number("RDS_SPIN_US", "50", 50);
  expect_number("RDS_SPIN_US", "50\u00b5s", 50);
  expect_number("RDS_SPIN_US", "1.5ms", 1500);
  // Rounding 500us would turn lingering off.
  for (const char* bad : {"500us", "1.5ms", "1.5m", "1MB", "2d", "1m30s", "18446744073709552s"}) {
    expect_refused("RDS_LINGER_MS", bad);
  }
}

TEST(Settings, CountsTakeNoOtherUnit) {
  expect_number("RDS_MAX_PEERS", "1.5k", 1536);
  for (const char* bad : {"1KB", "1s", "1.1k"}) expect_refused("RDS_MAX_PEERS", bad);
}

TEST(Settings, ATimeInMKeepsItsMeaningAndIsWarnedOf) {
  EXPECT_EQ(read_from({{"RDS_FORGET_MS", "1m"}})->forget.count(), 1 << 20);
  EXPECT_EQ(warnings_of({{"LIBRDS_FORGET_MS", "1M"}}),
            Warnings{"LIBRDS_FORGET_MS='1M' means 1048576 ms; m multiplies by 1048576, so write "
                     "min or ms"});
  EXPECT_TRUE(warnings_of({{"RDS_STARTUP_HOLD_MS", "1m"}}).at(1).ends_with("write min or ms"));
  expect_number("RDS_MAX_PEERS", "1m", 1 << 20);
}

TEST(Settings, SwitchesTakeWords) {
  for (const char* name : {"RDS_PING_ENABLE", "RDS_IB_PACK"}) {
    for (const char* on : {"1", "01", "true", "True", "ON", "yes"}) expect_number(name, on, 1);
    for (const char* off : {"0", "0k", "false", "FALSE", "off", "No"}) expect_number(name, off, 0);
    expect_refused(name, "maybe");
  }
}

TEST(Settings, WordsHaveSynonyms) {
  EXPECT_EQ(read_from({{"LIBRDS_LOG", "WARN"}, {"RDS_LOG", "off"}})->log, LogLevel::kWarning);
  for (const char* off : {"none", "0", "False", "no"}) {
    EXPECT_EQ(read_from({{"RDS_LOG", off}})->log, LogLevel::kOff) << off;
  }
  for (const char* on : {"1", "true", "ON", "yes"}) {
    EXPECT_EQ(read_from({{"RDS_LOG", on}})->log, LogLevel::kInfo) << on;
  }
  for (const char* uring : {"io_uring", "io-uring", "iouring"}) {
    EXPECT_EQ(read_from({{"RDS_IO", uring}})->io, IoMode::kUring) << uring;
  }
  expect_refused("RDS_TRANSPORT", "none");
}

TEST(Settings, SpacesLineEndingsAndQuotesAroundAValueAreDropped) {
  const std::map<std::string, std::string> surroundings{
      {"", "\r"}, {" ", " "}, {"\t", "\r\n"}, {"\"", "\"\r"}, {" ' ", "'"}};
  for (const auto& [before, after] : surroundings) {
    Variables variables{{"RDS_TRANSPORT", "tcp"},
                        {"RDS_HOST", "never"},
                        {"RDS_LINGER_MS", "2s"},
                        {"RDS_ATTACH_GROUP", "Domain Users"},
                        {"RDS_PROTOCOL_VERSION", "3.1"},
                        {"RDS_ALLOW", "10.0.0.0/8"},
                        {"RDS_MAX_PEERS", ""}};
    for (auto& [name, value] : variables) value.insert(0, before).append(after);
    const Result<Settings> settings = read_from(variables);
    ASSERT_TRUE(settings.ok()) << settings.status().text();
    EXPECT_EQ(settings->transport, TransportMode::kTcp);
    EXPECT_EQ(settings->host, HostMode::kNever);
    EXPECT_EQ(settings->linger.count(), 2000);
    EXPECT_EQ(settings->attach_group, "Domain Users");
    EXPECT_EQ(settings->protocol_version, 0x0301);
    EXPECT_EQ(settings->allow.size(), 1U);
    EXPECT_EQ(settings->max_peers, Settings().max_peers);
  }
}

TEST(Settings, AnErrorShowsAnyValueOnOneLine) {
  EXPECT_STREQ(read_from({{"RDS_IO", "a\nb\x1b\xff"}}).status().text(),
               R"(RDS_IO='a\x0ab\x1b\xff' is not valid: expected one of auto uring epoll)");
  const std::string long_list = std::string(5000, ' ') + "10.0.0.0/8,10.0.0.256";
  EXPECT_TRUE(warnings_of({{"RDS_ALLOW", long_list}}).at(1).ends_with(", not '10.0.0.256'"));
}

TEST(Settings, TheLongPrefixWinsUnlessItIsEmpty) {
  const std::map<std::string, Row> page = read_page();
  for (const Fields* fields : {&kWords, &kNumbers}) {
    for (const auto& [name, field] : *fields) {
      SCOPED_TRACE(name);
      const std::string value = page.at(name).range.back();
      const auto read_with = [&, &name = name, field = field](Variables variables) {
        variables.emplace("RDS_RECONNECT_MAX_DELAY_MS", "86400000");
        const Result<Settings> settings = read_from(variables);
        EXPECT_TRUE(settings.ok()) << name << ": " << settings.status().text();
        return settings.ok() ? field(*settings) : 0;
      };
      const std::uint64_t expected = read_with({{name, value}});
      EXPECT_EQ(read_with({{"LIB" + name, value}, {name, "not even valid"}}), expected);
      EXPECT_EQ(read_with({{"LIB" + name, ""}, {name, value}}), expected);
    }
  }
  EXPECT_EQ(read_from({{"LIBRDS_ALLOW", "::1"}, {"RDS_ALLOW", "::2,::3"}})->allow.size(), 1U);
  EXPECT_EQ(read_from({{"LIBRDS_ALLOW", " "}, {"RDS_ALLOW", "::2,::3"}})->allow.size(), 2U);
}

TEST(Settings, AmazonsVariablesAreLeftAlone) {
  Variables amazon{{"RDS_HOSTNAME", "db.example.com"},
                   {"RDS_PORT", "5432"},
                   {"RDS_DB_NAME", "shop"},
                   {"RDS_USERNAME", "admin"},
                   {"RDS_PASSWORD", "auto"},
                   {"RDS_HOST2", "replica.example.com"},
                   {"RDS_IP", "10.0.0.7"},
                   {"RDS_ID", "shop-1"},
                   {"RDS_LOGIN", "admin"},
                   {"RDS_MAX_CONNS", "20"},
                   {"RDS_DB_PORT", "5432"},
                   {"rds_host", "db.example.com"}};
  for (const char* host : {"db.example.com", "db", "server", "localhost", "10.0.0.7", "[::1]:5432",
                           "postgres://admin:secret@db/shop", "/run/postgresql", ""}) {
    amazon["RDS_HOST"] = host;
    ASSERT_EQ(warnings_of(amazon), Warnings{}) << host;
    EXPECT_EQ(read_from(amazon)->host, HostMode::kAuto);
  }
  expect_refused("LIBRDS_HOST", "db.example.com");
}

TEST(Settings, TheDefaultHostModeGivesWayToAChosenOne) {
  const auto mode_with = [](const char* host) {
    return read_from({{"LIBRDS_DEFAULT_HOST", "never"}, {"RDS_HOST", host}})->host;
  };
  EXPECT_EQ(mode_with("db.example.com"), HostMode::kNever);
  EXPECT_EQ(mode_with("auto"), HostMode::kAuto);
}

TEST(Settings, ANearMissIsWarnedOfByNameAlone) {
  const std::map<std::string, std::string> meant{
      {"RDS_ALOW", "RDS_ALLOW"},
      {"RDS_ALLOWED", "RDS_ALLOW"},
      {"RDS_ALLOW_LIST", "RDS_ALLOW"},
      {"RDS_TRANSPORT_TYPE", "RDS_TRANSPORT"},
      {"rds_allow", "RDS_ALLOW"},
      {"RDS_ALLOW ", "RDS_ALLOW"},
      {"LIBRDS_ALOW", "LIBRDS_ALLOW"},
      {"libRDS_ALLOW", "LIBRDS_ALLOW"},
      {"RDS_TRANPSORT", "RDS_TRANSPORT"},
      {"RDS_LINGER", "RDS_LINGER_MS"},
      {"RDS_SPIN_MS", "RDS_SPIN_US"},
      {"RDS_IB_MAX_UNSIGNALLED_WRS", "RDS_IB_MAX_UNSIGNALED_WR"},
      {"RDS_RECONNECT_MAX_DELAY_S", "RDS_RECONNECT_MAX_DELAY_MS"}};
  for (const auto& [typed, name] : meant) {
    EXPECT_EQ(warnings_of({{typed, "secret"}}),
              Warnings{concat(typed, " is ignored: librds has no such setting; did you mean ", name,
                              "?")});
  }
  EXPECT_TRUE(warnings_of({{"RDS_HOTS", "never"}}).at(0).ends_with("did you mean RDS_HOST?"));
  for (const char* name : {"RDS_LOGS", "RDS_LOG_LEVEL", "RDS_LOGLEVEL"}) {
    EXPECT_TRUE(warnings_of({{name, "debug"}}).at(0).ends_with("did you mean RDS_LOG?")) << name;
  }
  EXPECT_EQ(warnings_of({{"LIBRDS_COLOUR\n", "secret"}}),
            Warnings{R"(LIBRDS_COLOUR\x0a is ignored: librds has no such setting)"});
  EXPECT_EQ(warnings_of({{"RDS_HOST", "nevr"}}),
            Warnings{"RDS_HOST is ignored: it is taken for a host name; to choose auto, never or "
                     "only, set LIBRDS_HOST"});
}

TEST(Settings, TheProjectsOtherVariablesAreNoNearMisses) {
  for (const char* name : {"RDS_LAB_ALL", "RDS_LAB_COVERAGE", "RDS_SIM", "RDS_SOAK_INSIDE",
                           "RDS_SANITIZE", "RDS_WERROR", "RDSD_ADDRESSES", "DDS_TRANSPORT"}) {
    EXPECT_EQ(warnings_of({{name, "1"}}), Warnings{}) << name;
  }
}

TEST(Settings, TheFirstBackoffCannotExceedTheLast) {
  expect_refused("RDS_RECONNECT_MIN_DELAY_MS", "1001");
}

TEST(Settings, ProtocolVersion) {
  EXPECT_EQ(read_from({})->protocol_version, 0x0401);
  EXPECT_EQ(read_from({{"RDS_PROTOCOL_VERSION", "3.1"}})->protocol_version, 0x0301);
  EXPECT_EQ(read_from({{"RDS_PROTOCOL_VERSION", "9.9"}})->protocol_version, 0x0909);
  for (const char* bad : {"3.0", "2.9", "4", "4.", "4.x", "4,1", "4.10", "10.0", "a.1"}) {
    expect_refused("RDS_PROTOCOL_VERSION", bad);
  }
}

TEST(Settings, AllowTakesAListOfRanges) {
  EXPECT_TRUE(read_from({})->allow.empty());
  const Result<Settings> settings = read_from({{"RDS_ALLOW", "10.0.0.0/8, fd00::/64 127.0.0.1,"}});
  ASSERT_EQ(settings->allow.size(), 3U);
  EXPECT_EQ(settings->allow[1].base.to_string(), "fd00::");
  EXPECT_EQ(settings->allow[1].prefix_bits, 64U);
}

TEST(Settings, ABadAllowListNeverMeansEveryone) {
  for (const char* bad :
       {",", " ", "all", "10.0.0.0/8,nonsense", "10.0.0.0/33", "10.0.0.0/8;::1"}) {
    expect_refused("RDS_ALLOW", bad);
    expect_refused("LIBRDS_ALLOW", bad);
  }
  EXPECT_TRUE(read_from({{"RDS_ALLOW", "\r"}})->allow.empty());
}

TEST(Settings, AttachGroupIsKeptAsText) {
  EXPECT_EQ(read_from({})->attach_group, "");
  EXPECT_EQ(read_from({{"RDS_ATTACH_GROUP", "rds"}})->attach_group, "rds");
}

}  // namespace
}  // namespace librds
