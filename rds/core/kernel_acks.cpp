#include "rds/core/kernel_acks.hpp"

#include <cassert>

namespace librds {
namespace {

// How long a pong may take once its probe has reached a kernel that has never answered one, and one
// that has. A pong queues behind all that the kernel has to send.
constexpr std::chrono::milliseconds kFirstPongPatience{500};
constexpr std::chrono::milliseconds kPongPatience{10'000};

}  // namespace

bool KernelAcks::end_link() {
  probe_reached_peer_ = kNever;
  if (std::exchange(source_, AckSource::kAckField) != AckSource::kStream) return false;
  probes_in_flight_ = 0;
  return true;
}

void KernelAcks::handle_peer_restart() {
  probes_in_flight_ = 0;
  is_introduced_ = peer_answers_ = false;
}

void KernelAcks::handle_probe_queued(std::uint64_t sequence) {
  assert(source_ != AckSource::kAckField);
  probe_sequence_ = sequence;
  probe_reached_peer_ = kNever;
  ++probes_in_flight_;
}

std::optional<std::uint64_t> KernelAcks::handle_pong() {
  peer_answers_ = true;
  if (probes_in_flight_ == 0 || --probes_in_flight_ > 0) return std::nullopt;
  source_ = AckSource::kPongs;
  return probe_sequence_;
}

bool KernelAcks::give_up_if_overdue(Time now, std::uint64_t sequence_reached_peer) {
  assert(awaits_pong());
  if (probe_reached_peer_ == kNever) {
    if (sequence_reached_peer >= probe_sequence_) probe_reached_peer_ = now;
    return false;
  }
  if (now - probe_reached_peer_ < (peer_answers_ ? kPongPatience : kFirstPongPatience))
    return false;
  source_ = AckSource::kStream;
  peer_answers_ = false;
  return true;
}

}  // namespace librds
