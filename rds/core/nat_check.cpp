#include "rds/core/nat_check.hpp"

#include <algorithm>

#include "rds/base/allocation.hpp"
#include "rds/core/node.hpp"

namespace librds {
namespace {

constexpr std::size_t kMostOutsiders = 64;
// What a process sent before it died can still be read for this long after its successor calls.
constexpr std::chrono::milliseconds kLastWordsTake{250};

}  // namespace

// A claim is the digest of the address that a peer believes it has. A peer that makes none is taken
// to have the address that it is seen at.
std::uint16_t NatCheck::claim_of(const wire::Extensions& greeting) const {
  return greeting.origin.value_or(wire::origin_of(connection_.peer()));
}

bool NatCheck::has_another_claim(const wire::Extensions& greeting) const {
  return claim_ && claim_ != claim_of(greeting);
}

bool NatCheck::is_another_node(const wire::Extensions& greeting) const {
  if (has_another_claim(greeting)) return true;
  const Outsider* known = find_outsider(greeting);
  return known != nullptr && (!known->first_refused || connection_.watch().last_heard() >
                                                           *known->first_refused + kLastWordsTake);
}

bool NatCheck::may_be_another_node(const wire::Extensions& greeting) const {
  return has_seen_nat() && greeting.greeting &&
         greeting.greeting->incarnation != connection_.history().life;
}

const NatCheck::Outsider* NatCheck::find_outsider(const wire::Extensions& greeting) const {
  if (!greeting.greeting) return nullptr;
  const auto found = std::ranges::find(outsiders_, greeting.greeting->incarnation, &Outsider::life);
  return found == outsiders_.end() ? nullptr : &*found;
}

bool NatCheck::add_outsider(const Outsider& outsider) {
  if (outsiders_.size() == kMostOutsiders) {
    // An outsider without a duplicate filter is the smaller loss.
    auto leaving = std::ranges::find(outsiders_, 0U, &Outsider::next_rx);
    if (leaving == outsiders_.end() && outsider.next_rx == 0) return true;
    outsiders_.erase(leaving != outsiders_.end() ? leaving : outsiders_.begin());
  }
  return try_allocating([&] { outsiders_.push_back(outsider); });
}

// If there is no memory, the next refusal is noted instead.
void NatCheck::note_refusal(const wire::Extensions& greeting) {
  if (!may_be_another_node(greeting) || find_outsider(greeting) != nullptr) return;
  add_outsider({greeting.greeting->incarnation, connection_.context().now()});
}

bool NatCheck::set_aside_peer(const wire::Extensions& greeting) {
  const PeerHistory& peer = connection_.history();
  if (peer.kind != PeerKind::kLibrds || !(has_seen_nat() || has_another_claim(greeting))) {
    return true;
  }
  return add_outsider({peer.life, std::nullopt, peer.first_rx, peer.next_rx});
}

void NatCheck::restore(PeerHistory& history) {
  const auto found = std::ranges::find(outsiders_, history.life, &Outsider::life);
  if (found == outsiders_.end()) return;
  history.first_rx = found->first_rx;
  history.next_rx = found->next_rx;
  outsiders_.erase(found);
}

// The digest shows a peer behind NAT at once, and only the control frames show this node behind it.
bool NatCheck::has_seen_nat() const {
  return is_seen_at_another_address_ || peer_has_another_address_ ||
         (claim_ && claim_ != wire::origin_of(connection_.peer()));
}

void NatCheck::start_link(const wire::Extensions& greeting, bool has_control_frames) {
  if (has_another_claim(greeting)) {
    is_seen_at_another_address_ = peer_has_another_address_ = has_warned_of_mismatch_ = false;
  }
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
  bool& differs = is_about_peer ? peer_has_another_address_ : is_seen_at_another_address_;
  differs = control.address.bytes != believed.bytes;
  if (!differs || std::exchange(has_warned_of_mismatch_, true)) return;
  ++connection_.context().counters().conn_nat_seen;
  log.warning(connection_, " passes through NAT: the peer ",
              is_about_peer ? "believes that it is " : "sees this node as ", control.address,
              "; only one node behind a gateway can have a connection to any one peer");
}

}  // namespace librds
