// What one connection's peer is told about this node's congested ports.
//
// A peer is told that a port is congested when one of its messages finds the port so, and is told
// again when the port clears. Peers that do not send to the port hear of neither, so a change costs
// the same however many peers the node has.
//
// Invariant: a notice exists while the port is congested or the peer may believe that it is. It is
// due while those two differ. A change that a link loses does no harm, because every link opens
// with a whole map.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "rds/base/list.hpp"
#include "rds/base/types.hpp"
#include "rds/wire/control.hpp"

namespace librds {

class Connection;
class Socket;

class CongestionNotices : Pinned {
 public:
  struct Notice;
  // The notices of one congested port, one for each connection that has been told.
  using Audience = List<Notice, Socket>;

  struct Notice : ListHook<Socket>, ListHook<CongestionNotices> {
    CongestionNotices* owner = nullptr;
    Audience* audience = nullptr;  // Null once the port has cleared.
    std::uint16_t port = 0;
  };

  explicit CongestionNotices(Connection& connection) : connection_(connection) {}

  // Returns false if there is no memory, and the peer's next message then tries again.
  bool tell_congested(std::uint16_t port, Audience& audience);
  static void tell_clear(Audience& audience);
  // Also tells this peer all that `other` tells its own. False if there is no memory.
  [[nodiscard]] bool copy_from(CongestionNotices& other);

  bool empty() const { return notices_.empty(); }
  bool has_changes() const { return !due_.empty(); }
  // The oldest change, which from now on counts as told.
  wire::Control take_change();
  // Sets the bits of the congested ports, and counts every change as told.
  void take_map(MutableBytes map);

 private:
  using Notices = std::map<std::uint16_t, Notice>;

  void handle_change(Notice& notice);
  void erase_if_clear(Notice& notice);

  Connection& connection_;
  Notices notices_;
  List<Notice, CongestionNotices> due_;
  Notices::node_type spare_;  // Keeps a port that congests and clears in turn off the heap.
};

}  // namespace librds
