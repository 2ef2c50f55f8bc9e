// What tasks did over some time.
#pragma once

#include <cstdint>

#include "apps/common/histogram.hpp"

namespace librds::tools::stress {

struct Tally {
  std::uint64_t requests_sent = 0;
  std::uint64_t requests_received = 0;
  std::uint64_t message_bytes = 0;  // Requests and acks, both ways
  // As in Oracle's tool, a transfer counts the size of one vector.
  std::uint64_t rdma_bytes_in = 0;
  std::uint64_t rdma_bytes_out = 0;
  std::uint64_t congested_sends = 0;
  std::uint64_t confirmed_sends = 0;  // With --async
  Duration request_send_time{};
  Histogram round_trips;  // One for each ack

  bool anything_arrived() const { return requests_received + round_trips.count() > 0; }

  Tally& operator+=(const Tally& other) {
    requests_sent += other.requests_sent;
    requests_received += other.requests_received;
    message_bytes += other.message_bytes;
    rdma_bytes_in += other.rdma_bytes_in;
    rdma_bytes_out += other.rdma_bytes_out;
    congested_sends += other.congested_sends;
    confirmed_sends += other.confirmed_sends;
    request_send_time += other.request_send_time;
    round_trips += other.round_trips;
    return *this;
  }
};

}  // namespace librds::tools::stress
