// Tells each node when its address leaves this machine or comes back, as a floating address does in
// a failover.
#pragma once

#include "rds/core/context.hpp"
#include "rds/io/reactor.hpp"

namespace librds {

class AddressWatch : Pinned {
 public:
  AddressWatch(Context& context, Reactor& reactor);
  Status start();

 private:
  void handle_changes();
  void check_nodes();

  Context& context_;
  UniqueFd netlink_;
  Watch watch_;
  Timer retry_timer_;
};

}  // namespace librds
