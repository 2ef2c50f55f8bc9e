// The settings page is the specification: its defaults and ranges are tried on the parser.
#include "rds/base/settings.hpp"

#include <gtest/gtest.h>

#include <fstream>
#include <map>
#include <set>

namespace librds {
namespace {

using Variables = std::map<std::string, std::string>;

Result<Settings> read_from(const Variables& variables) {
  return read_settings([&](const char* name) -> const char* {
    const auto found = variables.find(name);
    return found == variables.end() ? nullptr : found->second.c_str();
  });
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
};

const Fields kNumbers{
    {"RDS_LINGER_MS", number_in<&Settings::linger>},
    {"RDS_STARTUP_HOLD_MS", number_in<&Settings::startup_hold>},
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
  EXPECT_TRUE(std::string(settings.status().text()).starts_with(name + "=" + value))
      << settings.status().text();
}

TEST(Settings, ThePageAndThisTestListExactlyWhatIsRead) {
  std::set<std::string> read;
  ASSERT_TRUE(read_settings([&](const char* name) -> const char* {
                read.insert(name);
                return nullptr;
              }).ok());
  std::set<std::string> documented;
  for (const auto& [name, row] : read_page()) documented.insert(name);
  EXPECT_EQ(documented, read);

  std::set<std::string> tested{"RDS_ALLOW", "RDS_ATTACH_GROUP", "RDS_PROTOCOL_VERSION"};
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
    for (const char* bad : {"x", "-1", "+1", " 1", "1 ", "1.5", "0x1", "1kb", "k", "1t",
                            "18446744073709551616", "17179869184g"}) {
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
      choices += " " + row.range[i];
    }
    expect_refused(name, "AUTO");
    EXPECT_TRUE(std::string(read_from({{name, "1"}}).status().text()).ends_with(choices));
  }
}

TEST(Settings, SuffixesTakeEitherCase) {
  EXPECT_EQ(read_from({{"RDS_MAX_BUFFER", "8K"}})->max_buffer, 8192U);
  EXPECT_EQ(read_from({{"RDS_MAX_BUFFER", "2M"}})->max_buffer, 2U << 20);
  EXPECT_EQ(read_from({{"RDS_MAX_PEER_BYTES", "5G"}})->max_peer_bytes, std::uint64_t{5} << 30);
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
  }
}

TEST(Settings, AttachGroupIsKeptAsText) {
  EXPECT_EQ(read_from({})->attach_group, "");
  EXPECT_EQ(read_from({{"RDS_ATTACH_GROUP", "rds"}})->attach_group, "rds");
}

}  // namespace
}  // namespace librds
