// Notices NAT between two librds peers, and keeps apart the nodes behind one gateway.
//
// A peer is known by the address that its stream comes from. Behind NAT several nodes share that
// address, and would get each other's replies. So each greeting carries a digest of the address
// that its sender believes it has, which tells the nodes apart before a new stream may change
// anything. Once the link is up, control frames carry both addresses in full, for the warning.
//
// Nodes on separate private networks can believe in the same address. One of those looks like a
// restart of the other, until the two incarnations have been seen to live at the same time.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "rds/base/types.hpp"
#include "rds/wire/control.hpp"
#include "rds/wire/extensions.hpp"

namespace librds {

class Connection;
struct PeerHistory;

class NatCheck {
 public:
  explicit NatCheck(Connection& connection) : connection_(connection) {}

  // Whether a first frame with these extensions is from another node than the last link's was.
  bool is_another_node(const wire::Extensions& greeting) const;
  // Whether it is from a new incarnation behind NAT, which may be a restart or another node.
  bool may_be_another_node(const wire::Extensions& greeting) const;
  // These two go by what the peer has said last, because NAT can come and go.
  bool has_seen_nat() const;
  bool is_seen_at_another_address() const { return is_seen_at_another_address_; }
  void note_refusal(const wire::Extensions& greeting);
  // Keeps the duplicate filter of the present peer, which this greeting displaces, in case it comes
  // back. False if there is no memory.
  [[nodiscard]] bool set_aside_peer(const wire::Extensions& greeting);
  // Gives an incarnation that has come back its duplicate filter.
  void restore(PeerHistory& history);
  void start_link(const wire::Extensions& greeting, bool has_control_frames);
  // The next control frame that the link has to carry, if any.
  std::optional<wire::Control> take_frame();
  bool has_frames() const { return frames_due_ > 0; }
  // Takes kOwnAddress, kPeerAddress and kAddressTaken.
  void handle_frame(const wire::Control& control);

 private:
  // An incarnation at the peer's address that does not have the connection.
  struct Outsider {
    std::uint64_t life = 0;
    std::optional<Time> first_refused;  // Nothing if it has had the connection.
    std::uint64_t first_rx = 0;
    std::uint64_t next_rx = 0;
  };

  const Outsider* find_outsider(const wire::Extensions& greeting) const;
  bool add_outsider(const Outsider& outsider);
  bool has_another_claim(const wire::Extensions& greeting) const;
  std::uint16_t claim_of(const wire::Extensions& greeting) const;

  Connection& connection_;
  std::optional<std::uint16_t> claim_;  // The address digest of the last link's peer
  std::vector<Outsider> outsiders_;     // Oldest first
  std::uint8_t frames_due_ = 0;
  bool is_seen_at_another_address_ = false;
  bool peer_has_another_address_ = false;
  bool has_warned_of_mismatch_ = false;
  bool has_warned_of_refusal_ = false;
};

}  // namespace librds
