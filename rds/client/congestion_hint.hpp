// The POLLIN which says that congestion may have ended. The kernel shows it until one poll has
// reported it, and so does rds_poll. What the system's poll reports is unknown here, so the
// descriptor stops showing it at a sign that the program has seen it.
#pragma once

#include <optional>

#include "rds/core/port.hpp"

namespace librds {

class CongestionHint {
 public:
  void handle_refusal(const Endpoint& to) {
    refused_several_ |= refused_ && *refused_ != to;
    refused_ = to;
  }
  // A retry is such a sign only if no other destination could be waiting for the hint.
  // Returns whether it has taken the hint off the descriptor.
  bool handle_send(Port& port, const Endpoint& to) {
    return refused_ && !refused_several_ && *refused_ == to && take_off_descriptor(port);
  }
  void handle_receive(Port& port) { take_off_descriptor(port); }

  bool has_refusal() const { return refused_.has_value(); }
  bool is_kept_for_poll() const { return kept_for_poll_; }
  void handle_reported(Port& port) {
    take_off_descriptor(port);
    kept_for_poll_ = false;
  }

 private:
  bool take_off_descriptor(Port& port) {
    if (!port.take_congestion_lifted()) return false;
    *this = {};
    kept_for_poll_ = true;
    return true;
  }

  std::optional<Endpoint> refused_;
  bool refused_several_ = false;
  bool kept_for_poll_ = false;
};

}  // namespace librds
