#include "apps/rds-stress/perfdata.hpp"

#include <fmt/core.h>

#include "apps/common/info.hpp"

namespace librds::tools::stress {

void Perfdata::begin() {
  counters_ = read_info<rds_info_counter>(socket_, RDS_INFO_COUNTERS);
  std::string heading =
      "::nr_tasks:count,req_size:bytes,ack_size:bytes,rdma_size:bytes,req_sent:count,thruput:kB/s,"
      "thruput_rdma_in:kB/s,thruput_rdma_out:kB/s,tx_delay:microseconds,rtt:microseconds,"
      "cpu:percent";
  for (const rds_info_counter& counter : counters_) {
    const std::string name = printable(counter.name);
    heading += fmt::format(",{}:{}", name, name.find("_bytes") == name.npos ? "count" : "bytes");
  }
  fmt::print("{}\n", heading);
}

void Perfdata::print_row(const Period& period) {
  const Tally& tally = period.tally;
  std::string row =
      fmt::format("::{},{},{},{},{},{:f},{:f},{:f},{:f},{:f},{:f}", parameters_.tasks,
                  parameters_.request_size, parameters_.ack_size, parameters_.rdma.size,
                  tally.requests_sent, period.kibibytes_per_second(tally.message_bytes),
                  period.kibibytes_per_second(tally.rdma_bytes_in),
                  period.kibibytes_per_second(tally.rdma_bytes_out), period.send_microseconds(),
                  period.round_trip_microseconds(), period.cpu_percent.value_or(0));
  const auto latest = read_info<rds_info_counter>(socket_, RDS_INFO_COUNTERS);
  for (rds_info_counter& counter : counters_) {
    const auto found = std::ranges::find_if(latest, [&](const rds_info_counter& other) {
      return std::memcmp(other.name, counter.name, sizeof counter.name) == 0;
    });
    // A counter is summed over the machine's hosts, so it falls when one of them ends.
    const std::uint64_t value = found == latest.end() ? 0 : found->value;
    row +=
        fmt::format(",{:f}", period.per_second(value > counter.value ? value - counter.value : 0));
    counter.value = value;
  }
  fmt::print("{}\n", row);
}

}  // namespace librds::tools::stress
