// What the two sides of a run agree on. The active side chooses, and sends it to the passive side.
#pragma once

#include <cstdint>

#include "apps/common/endpoint.hpp"

namespace librds::tools::stress {

inline constexpr std::uint32_t kMaxMessage = 1 << 20;
inline constexpr std::uint32_t kMaxTasks = 4096;
inline constexpr std::uint32_t kMaxDepth = 65535;
inline constexpr std::uint32_t kMaxVectors = 512;
inline constexpr std::uint32_t kMaxAlignment = 4096;

enum class RdmaMode : std::uint8_t { kAlternate, kRead, kWrite };

struct RdmaParameters {
  std::uint32_t size = 0;  // The size of one vector; 0 means no RDMA.
  std::uint32_t vectors = 1;
  std::uint32_t alignment = 0;
  RdmaMode mode = RdmaMode::kAlternate;
  bool use_once = false;
  bool use_get_mr = false;
  bool use_fence = true;
  bool cache_regions = false;
  bool key_meter = false;

  std::uint64_t buffer_size() const { return std::uint64_t{size} * vectors; }
};

struct Parameters {
  Endpoint active;
  Endpoint passive;
  std::uint16_t base_port = 4000;
  std::uint16_t tasks = 1;
  std::uint32_t depth = 1;
  std::uint32_t request_size = 1024;
  std::uint32_t ack_size = 0;
  std::uint32_t run_seconds = 0;  // 0 is endless.
  std::uint32_t connect_retries = 0;
  std::uint8_t tos = 0;
  bool one_way = false;
  bool verify = false;
  bool confirms_sends = false;  // --async
  bool congestion_monitor = true;
  bool summary_only = false;
  bool realtime = false;
  bool trace = false;
  bool show_parameters = false;
  bool show_perfdata = false;
  RdmaParameters rdma;

  std::uint32_t header_size() const { return active.is_ipv6() ? 96 : 63; }
  std::uint16_t port_of(std::size_t task) const { return base_port + 1 + task; }
};

// Throws a UsageError that names the flag, unless a run can be made with these.
void validate(const Parameters& parameters);

}  // namespace librds::tools::stress
