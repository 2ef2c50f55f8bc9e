// Notices NAT between two librds peers, and keeps apart the nodes behind one gateway.
//
// A peer is known by the address that its stream comes from. Behind NAT several nodes share that
// address, and would get each other's replies. So each greeting carries a digest of the address
// that its sender believes it has, which tells the nodes apart before a new stream may change
// anything. Once the link is up, control frames carry both addresses in full, for the warning.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "rds/wire/control.hpp"
#include "rds/wire/extensions.hpp"

namespace librds {

class Connection;

class NatCheck {
 public:
  explicit NatCheck(Connection& connection) : connection_(connection) {}

  // Whether a first frame with these extensions is from another node than the last link's was.
  bool is_another_node(const wire::Extensions& greeting) const;
  bool has_seen_nat() const;
  void start_link(const wire::Extensions& greeting, bool has_control_frames);
  // The next control frame that the link has to carry, if any.
  std::optional<wire::Control> take_frame();
  bool has_frames() const { return frames_due_ > 0; }
  // Takes kOwnAddress, kPeerAddress and kAddressTaken.
  void handle_frame(const wire::Control& control);

 private:
  std::uint16_t claim_of(const wire::Extensions& greeting) const;

  Connection& connection_;
  std::optional<std::uint16_t> claim_;  // That of the last link's peer
  std::uint8_t frames_due_ = 0;
  bool has_warned_of_mismatch_ = false;
  bool has_warned_of_refusal_ = false;
};

}  // namespace librds
