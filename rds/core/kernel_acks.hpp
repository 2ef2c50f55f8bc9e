// Learns which messages a kernel on TCP has received, although it sends no acks.
//
// librds sends a probe after its messages, and takes the pong as proof that all of them arrived. If
// the kernel answers no pings either, TCP's own acknowledgement has to do.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "rds/base/types.hpp"

namespace librds {

// How the peer confirms messages on the present link.
enum class AckSource : std::uint8_t { kAckField, kPongs, kStream };

class KernelAcks {
 public:
  AckSource source() const { return source_; }

  // A link to a kernel is up.
  void start_link() { source_ = AckSource::kPongs; }
  // Each life of a kernel is told once that this node has only one path.
  bool needs_introduction() const { return source_ != AckSource::kAckField && !is_introduced_; }
  void handle_introduced() { is_introduced_ = true; }
  // Returns whether the link's probes were given up, so that they must not be sent again.
  bool end_link();
  void handle_peer_restart();

  // A pong does not name its ping, so it proves something only while one probe is in flight.
  bool awaits_pong() const { return source_ == AckSource::kPongs && probes_in_flight_ > 0; }
  void handle_probe_queued(std::uint64_t sequence);
  // Returns the number up to which the pong proves that messages have arrived, if it does.
  std::optional<std::uint64_t> handle_pong();
  // Falls back on TCP's acknowledgement, and returns true, if the pong is long overdue.
  bool give_up_if_overdue(Time now, std::uint64_t sequence_reached_peer);
  // True only once, so that the fallback is warned of once.
  bool take_warning() { return !std::exchange(has_warned_, true); }

 private:
  AckSource source_ = AckSource::kAckField;
  bool peer_answers_ = false;
  bool is_introduced_ = false;
  bool has_warned_ = false;
  std::uint32_t probes_in_flight_ = 0;
  std::uint64_t probe_sequence_ = 0;
  Time probe_reached_peer_ = kNever;
};

}  // namespace librds
