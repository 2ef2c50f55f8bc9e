// The further paths beside one connection, which is their first path.
//
// A socket with RDS_OWN_PATH has an index from 1 to 7, and sends on the connection whose key has
// that index. The first path is in charge: it alone finds out who the peer is, reports peer events,
// and carries the control frames by which the two ends agree on each link of a further path. So
// nothing of a further path ever reaches a kernel, or a librds that has not offered it.
//
// Invariants:
// - A further path exists only beside its first path, and carries frames only to the life of the
//   peer that the first path has met.
// - All sockets with one index use the same connection. They move at once, and only while none of
//   their messages has a number. That keeps their order, and it lets one bit in the ledger tell the
//   next host which connection has numbered a message. Numbers are taken back only if NAT has made
//   them worthless.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>

#include "rds/base/status.hpp"
#include "rds/core/timer.hpp"
#include "rds/wire/control.hpp"
#include "rds/wire/extensions.hpp"

namespace librds {

class Connection;

class Paths : Pinned {
 public:
  using Set = std::bitset<wire::kMaxPaths>;

  // Every connection has one, but only that of a first path is ever asked.
  Paths(Connection& first, TimerQueue& timers);

  bool has_further() const { return existing_.any(); }
  // Visits the first path too.
  void for_each(auto visit) const {
    for (Connection* path : all_) {
      if (path != nullptr) visit(*path);
    }
  }
  // The connection for a socket with this index, which is about to send.
  Connection& choose(std::uint8_t index);
  // Finds or creates the further path with this index.
  Result<Connection*> open(std::uint8_t index);
  // The indexes whose sockets are on their own paths.
  Set in_use() const { return in_use_; }
  void set_in_use(Set in_use);
  // Whether a closed socket of the port still has messages on another path than `except`.
  bool has_last_words(std::uint16_t port, const Connection& except) const;

  // ---- For the first path ----

  // Whether a further path needs a link that has yet to be agreed on over the first.
  bool need_first() const;
  void handle_first_up(bool is_another_node);
  void handle_first_down(bool was_closed_idle);
  bool has_frames() const { return has_frames_; }
  wire::Control take_frame();
  void handle_frame(const wire::Control& control);

  // ---- For a further path ----

  void add(Connection& path);
  void remove(const Connection& path);
  // Whether the first path is up, to a peer that knows of paths.
  bool can_be_asked_for() const;
  bool are_offered() const;
  // Tells the peer that the path needs a link.
  void ask_for(const Connection& path);
  void handle_up(const Connection& path);
  void handle_failed_attempt(Connection& path);
  void handle_black_hole();
  // Moves the path's sockets to the first path. False if they have to stay, or there are none.
  bool vacate(Connection& path);

 private:
  void spread();
  void give_up(Connection& path, std::string_view reason);
  void send(wire::Control::Type type, std::uint8_t index);
  void check_black_holes();

  Connection& first_;
  std::array<Connection*, wire::kMaxPaths> all_{};
  Set existing_;  // The further paths only
  Set in_use_;
  bool has_frames_ = false;
  std::array<wire::Control::Type, wire::kMaxPaths> frames_due_{};
  // Since when a path has been asked for in vain, over the present link of the first path.
  std::array<Time, wire::kMaxPaths> asked_since_;
  Timer black_hole_timer_;
};

}  // namespace librds
