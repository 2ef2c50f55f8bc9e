#include "rds/core/nat_check.hpp"

#include "rds/core/node.hpp"

namespace librds {

// A peer that makes no claim is taken to have the address that it is seen at.
std::uint16_t NatCheck::claim_of(const wire::Extensions& greeting) const {
  return greeting.origin.value_or(wire::origin_of(connection_.peer()));
}

bool NatCheck::is_another_node(const wire::Extensions& greeting) const {
  return claim_ && claim_ != claim_of(greeting);
}

// The digest shows a peer behind NAT at once, and only the control frames show this node behind it.
bool NatCheck::has_seen_nat() const {
  return has_warned_of_mismatch_ || (claim_ && claim_ != wire::origin_of(connection_.peer()));
}

void NatCheck::start_link(const wire::Extensions& greeting, bool has_control_frames) {
  if (is_another_node(greeting)) has_warned_of_mismatch_ = false;
  claim_ = claim_of(greeting);
  frames_due_ = has_control_frames ? 2 : 0;
  has_warned_of_refusal_ = false;
}

std::optional<wire::Control> NatCheck::take_frame() {
  using enum wire::Control::Type;
  if (!has_frames()) return std::nullopt;
  if (--frames_due_ > 0) return wire::Control{kOwnAddress, 0, connection_.node().address()};
  return wire::Control{kPeerAddress, 0, connection_.peer()};
}

void NatCheck::handle_frame(const wire::Control& control) {
  using enum wire::Control::Type;
  Log& log = connection_.context().log();
  if (control.type == kAddressTaken) {
    const Text reason =
        concat("the peer refuses this node: NAT makes it appear as ", control.address,
               ", which another node is using; give each node an address that the peer can see");
    if (!std::exchange(has_warned_of_refusal_, true)) log.warning(connection_, ": ", reason);
    return connection_.drop(reason);
  }
  const bool is_about_peer = control.type == kOwnAddress;
  const Address& believed = is_about_peer ? connection_.peer() : connection_.node().address();
  if (control.address.bytes == believed.bytes || std::exchange(has_warned_of_mismatch_, true))
    return;
  ++connection_.context().counters().conn_nat_seen;
  log.warning(connection_, " passes through NAT: the peer ",
              is_about_peer ? "believes that it is " : "sees this node as ", control.address,
              "; only one node behind a gateway can have a connection to any one peer");
}

}  // namespace librds
