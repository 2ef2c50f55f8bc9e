// What --check learns about the machine, before anything is judged.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace librds::tools::info {

struct DevicePort {
  unsigned number = 0;
  std::string state;       // Such as "ACTIVE" or "DOWN"
  std::string link_layer;  // "InfiniBand" or "Ethernet"
  std::string rate;
  std::vector<std::string> interfaces;
  std::vector<std::string> addresses;  // The interfaces' addresses. A link-local one has a '%'.
};

struct Device {
  std::string name;
  std::string driver;
  std::string firmware;
  std::string board;
  bool is_iwarp = false;
  std::vector<DevicePort> ports;
  std::string file;           // Its file in /dev/infiniband; empty without the module ib_uverbs
  int file_error = 0;         // The errno of opening `file` to read and write
  bool has_provider = false;  // Whether libibverbs can open it
  std::vector<std::pair<std::string, std::uint64_t>> limits;
};

// What the library makes of the RDS_TLS_* settings and their files.
struct Tls {
  enum class Mode : std::uint8_t {
    kOff,
    kDemandedOfHost,  // A process that never hosts reads no key.
    kSharedKey,
    kCertificates,
  };

  Mode mode = Mode::kOff;
  bool has_exempt_ranges = false;
  std::string error;
  std::vector<std::string> warnings;
  std::int64_t certificate_expiry = 0;  // In seconds since 1970
  std::chrono::seconds certificate_time_left{};
};

struct Machine {
  std::string kernel;
  std::string architecture;
  std::string libc;
  std::uint64_t page_size = 0;

  // The variables that set one of librds's settings, and what the library makes of them.
  std::vector<std::pair<std::string, std::string>> settings;
  std::string settings_error;
  std::vector<std::string> settings_warnings;
  bool allows_rdma = true;
  bool allows_tcp = true;
  bool allows_uring = true;
  bool requires_uring = false;
  std::uint16_t tcp_port = 0;
  Tls tls;

  bool is_built_with_rdma = false;
  std::vector<Device> devices;
  int cm_file_error = 0;  // The errno of opening /dev/infiniband/rdma_cm to read and write
  bool has_rds_rdma_module = false;
  std::optional<std::uint64_t> lockable_bytes;  // Empty if there is no limit.

  bool has_rds_tcp_module = false;
  int tcp_port_error = 0;  // The errno of binding the port on an address that nobody uses
  std::uint64_t descriptor_limit = 0;
  std::string uring_refusal;  // Empty if io_uring works.
};

}  // namespace librds::tools::info
