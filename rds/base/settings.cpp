#include "rds/base/settings.hpp"

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <optional>
#include <string_view>

namespace librds {
namespace {

constexpr std::uint64_t kDayMs = 86'400'000;
constexpr std::uint64_t kGiB = 1 << 30;

// A decimal number, with k, m or g for powers of 1024.
std::optional<std::uint64_t> parse_size(std::string_view text) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{}) return std::nullopt;
  const std::string_view suffix = text.substr(end - text.data());
  if (suffix.empty()) return number;
  const std::size_t place = std::string_view("kKmMgG").find(suffix[0]);
  if (suffix.size() != 1 || place == std::string_view::npos) return std::nullopt;
  const std::size_t shift = 10 * (place / 2 + 1);
  if (number > (UINT64_MAX >> shift)) return std::nullopt;
  return number << shift;
}

// Reads variables into fields, and keeps the first complaint.
class Reader {
 public:
  explicit Reader(const Environment& environment) : environment_(environment) {}

  template <typename Field>
  void number(const char* name, Field& field, std::uint64_t least, std::uint64_t most) {
    const std::string_view text = value_of(name);
    if (text.empty()) return;
    const std::optional<std::uint64_t> number = parse_size(text);
    if (!number || *number < least || *number > most) {
      return complain(name, concat("a whole number from ", least, " to ", most));
    }
    field = static_cast<Field>(*number);
  }

  // `words` are in the order of the enumeration.
  template <typename Enum>
  void word(const char* name, Enum& field, std::initializer_list<std::string_view> words) {
    const std::string_view text = value_of(name);
    if (text.empty()) return;
    const auto* found = std::find(words.begin(), words.end(), text);
    if (found != words.end()) {
      field = static_cast<Enum>(found - words.begin());
      return;
    }
    std::string expected = "one of";
    for (const std::string_view word : words) expected += concat(" ", word);
    complain(name, expected);
  }

  void version(const char* name, std::uint16_t& field) {
    const std::string_view text = value_of(name);
    if (text.empty()) return;
    if (text.size() != 3 || text[1] != '.' || text[2] < '0' || text[2] > '9' || text < "3.1" ||
        text > "9.9") {
      return complain(name, "a version from 3.1 to 9.9, such as 4.1");
    }
    field = static_cast<std::uint16_t>((text[0] - '0') << 8 | (text[2] - '0'));
  }

  void ranges(const char* name, std::vector<AddressRange>& field) {
    const std::string_view text = value_of(name);
    constexpr std::string_view kSeparators = ", ";
    for (std::size_t start = text.find_first_not_of(kSeparators); start < text.size();) {
      const std::size_t end = std::min(text.find_first_of(kSeparators, start), text.size());
      const std::optional<AddressRange> range =
          AddressRange::parse(text.substr(start, end - start));
      if (!range) {
        field.clear();
        break;
      }
      field.push_back(*range);
      start = text.find_first_not_of(kSeparators, end);
    }
    if (!text.empty() && field.empty()) complain(name, "CIDR ranges such as 10.0.0.0/8,fd00::/64");
  }

  std::string_view value_of(const char* name) const {
    const char* value = environment_(name);
    return value == nullptr ? "" : value;
  }

  void complain(const char* name, std::string_view expected) {
    if (!status_.ok()) return;
    status_ = {EINVAL, concat(name, "=", value_of(name), " is not valid: expected ", expected)};
  }

  const Status& status() const { return status_; }

 private:
  const Environment& environment_;
  Status status_;
};

void read_behaviour(Reader& read, Settings& to) {
  read.word("RDS_TRANSPORT", to.transport, {"auto", "rdma", "tcp", "loop"});
  read.word("RDS_LOG", to.log, {"off", "error", "warning", "info", "debug"});
  read.word("RDS_IO", to.io, {"auto", "uring", "epoll"});
  read.word("RDS_HOST", to.host, {"auto", "never", "only"});
  to.attach_group = read.value_of("RDS_ATTACH_GROUP");
  read.ranges("RDS_ALLOW", to.allow);
  read.number("RDS_LINGER_MS", to.linger, 0, kDayMs);
  read.number("RDS_STARTUP_HOLD_MS", to.startup_hold, 0, 60'000);
  read.number("RDS_SPIN_US", to.spin, 0, 1'000'000);
  read.number("RDS_PING_ENABLE", to.ping_enable, 0, 1);
  read.number("RDS_RECONNECT_MIN_DELAY_MS", to.reconnect_min_delay, 1, kDayMs);
  read.number("RDS_RECONNECT_MAX_DELAY_MS", to.reconnect_max_delay, 1, kDayMs);
  if (to.reconnect_min_delay > to.reconnect_max_delay) {
    read.complain("RDS_RECONNECT_MIN_DELAY_MS", "no more than RDS_RECONNECT_MAX_DELAY_MS");
  }
  read.number("RDS_MAX_UNACKED_PACKETS", to.max_unacked_packets, 0, kGiB);
  read.number("RDS_MAX_UNACKED_BYTES", to.max_unacked_bytes, 0, kGiB);
}

void read_transports(Reader& read, Settings& to) {
  read.number("RDS_TCP_PORT", to.tcp_port, 1, 65535);
  read.number("RDS_TCP_SNDBUF", to.tcp_sndbuf, 0, kGiB);
  read.number("RDS_TCP_RCVBUF", to.tcp_rcvbuf, 0, kGiB);
  read.version("RDS_PROTOCOL_VERSION", to.protocol_version);
  read.number("RDS_RESOLVE_RETRIES", to.resolve_retries, 0, 100);
  read.number("RDS_RESOLVE_TIMEOUT_MS", to.resolve_timeout, 1, kDayMs);
  read.number("RDS_IB_RETRY_COUNT", to.ib_retry_count, 0, 7);
  read.number("RDS_IB_MAX_SEND_WR", to.ib_max_send_wr, 4, 16384);
  read.number("RDS_IB_MAX_RECV_WR", to.ib_max_recv_wr, 2, 16384);
  read.number("RDS_IB_MAX_UNSIGNALED_WR", to.ib_max_unsignaled_wr, 1, 64);
  read.number("RDS_IB_PACK", to.ib_pack, 0, 1);
}

void read_limits(Reader& read, Settings& to) {
  read.number("RDS_MAX_BUFFER", to.max_buffer, 4096, kGiB - 1);
  read.number("RDS_MAX_PEERS", to.max_peers, 1, kGiB);
  read.number("RDS_MAX_HANDSHAKES", to.max_handshakes, 1, kGiB);
  read.number("RDS_HANDSHAKE_TIMEOUT_MS", to.handshake_timeout, 1, kDayMs);
  read.number("RDS_MAX_PONGS", to.max_pongs, 1, kGiB);
  read.number("RDS_MAX_PEER_BYTES", to.max_peer_bytes, 4096, 1024 * kGiB);
  read.number("RDS_MAX_SOCKET_MESSAGES", to.max_socket_messages, 1, kGiB);
  read.number("RDS_MAX_REGIONS", to.max_regions, 1, kGiB);
  read.number("RDS_MAX_CLIENT_SOCKETS", to.max_client_sockets, 1, kGiB);
  read.number("RDS_MAX_CLIENT_BYTES", to.max_client_bytes, 4 << 20, 1024 * kGiB);
  read.number("RDS_FORGET_MS", to.forget, 1, 365 * kDayMs);
}

}  // namespace

Result<Settings> read_settings(const Environment& environment) {
  Settings settings;
  Reader reader(environment);
  read_behaviour(reader, settings);
  read_transports(reader, settings);
  read_limits(reader, settings);
  if (!reader.status().ok()) return reader.status();
  return settings;
}

}  // namespace librds
