// The RDS_* settings. docs/settings.md describes each.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "rds/base/address.hpp"
#include "rds/base/log.hpp"
#include "rds/base/settings_environment.hpp"
#include "rds/base/status.hpp"

namespace librds {

enum class TransportMode : std::uint8_t { kAuto, kRdma, kTcp, kLoop };
enum class IoMode : std::uint8_t { kAuto, kUring, kEpoll };
enum class HostMode : std::uint8_t { kAuto, kNever, kOnly };

struct Settings {
  using Milliseconds = std::chrono::milliseconds;

  TransportMode transport = TransportMode::kAuto;
  LogLevel log = LogLevel::kWarning;
  IoMode io = IoMode::kAuto;
  HostMode host = HostMode::kAuto;
  bool host_is_default = true;  // RDS_HOST itself is not set.
  std::string attach_group;
  std::vector<AddressRange> allow;  // Empty allows every peer.

  Milliseconds linger{1000};
  Milliseconds startup_hold{1000};
  Milliseconds port_hold{0};
  Milliseconds host_wait{30'000};
  bool watch_parent = true;
  std::chrono::microseconds spin{100};
  bool ping_enable = true;
  Milliseconds reconnect_min_delay{1};
  Milliseconds reconnect_max_delay{1000};
  std::uint32_t max_unacked_packets = 8;
  std::uint32_t max_unacked_bytes = 16 << 20;

  std::uint16_t tcp_port = 16385;
  std::uint32_t tcp_sndbuf = 0;  // 0 leaves it to the kernel.
  std::uint32_t tcp_rcvbuf = 0;

  std::string tls_psk_file;
  std::string tls_cert_file;
  std::string tls_key_file;
  std::string tls_ca_file;
  std::string tls_directory;  // Where those of the four paths start that are relative.
  std::vector<AddressRange> tls_exempt;
  bool uses_tls() const { return !tls_psk_file.empty() || !tls_cert_file.empty(); }
  // A process that never hosts only demands TLS of its host, and must not be given a key.
  bool needs_tls_files() const { return uses_tls() && host != HostMode::kNever; }

  std::uint16_t protocol_version = 0x0401;  // Major in the high byte.
  std::uint32_t resolve_retries = 2;
  Milliseconds resolve_timeout{5000};
  std::uint8_t ib_retry_count = 7;
  std::uint32_t ib_max_send_wr = 256;
  std::uint32_t ib_max_recv_wr = 1024;
  std::uint32_t ib_max_unsignaled_wr = 16;
  bool ib_pack = true;
  Milliseconds ib_ack_timeout{0};  // 0 leaves it to the transport.
  bool ib_fabric_qos = false;
  bool ib_reuse_keys = false;

  std::uint32_t max_buffer = 64 << 20;
  std::uint32_t max_send_bytes = 1 << 20;
  std::uint32_t max_peers = 65536;
  std::uint32_t max_handshakes = 4096;
  Milliseconds handshake_timeout{5000};
  std::uint32_t max_pongs = 4096;
  std::uint64_t max_peer_bytes = 512 << 20;
  std::uint32_t max_socket_messages = 1 << 20;
  std::uint32_t max_regions = 65536;
  std::uint32_t max_client_sockets = 1024;
  std::uint64_t max_client_bytes = std::uint64_t{4} << 30;
  Milliseconds forget{600'000};

  // Warnings about variables that look mistyped. Whoever opens the log writes these to it.
  std::vector<std::string> warnings;
};

// A setting that names one of TLS's files.
struct TlsFile {
  const char* variable;
  std::string Settings::*path;

  bool is_named_in(const Settings& settings) const { return !(settings.*path).empty(); }
};

inline constexpr TlsFile kTlsPskFile{"RDS_TLS_PSK_FILE", &Settings::tls_psk_file};
inline constexpr TlsFile kTlsCertFile{"RDS_TLS_CERT_FILE", &Settings::tls_cert_file};
inline constexpr TlsFile kTlsKeyFile{"RDS_TLS_KEY_FILE", &Settings::tls_key_file};
inline constexpr TlsFile kTlsCaFile{"RDS_TLS_CA_FILE", &Settings::tls_ca_file};
inline constexpr std::array kTlsFiles{kTlsPskFile, kTlsCertFile, kTlsKeyFile, kTlsCaFile};

// A bad value gives EINVAL, with words that name the variable and quote the value.
Result<Settings> read_settings(Environment environment = process_environment());

// The short spelling of each setting's name.
std::vector<std::string_view> setting_names();

}  // namespace librds
