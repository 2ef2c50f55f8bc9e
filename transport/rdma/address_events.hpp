// Hears of addresses that leave an interface. A listener is tied to the interface that had its
// address, and the connection manager reports only a bond's failover.
#pragma once

#include "rds/base/unique_fd.hpp"
#include "rds/io/reactor.hpp"
#include "transport/rdma/fabric.hpp"

namespace librds::rdma {

class AddressEvents : Pinned {
 public:
  explicit AddressEvents(Reactor& reactor)
      : watch_(reactor, [this](std::uint32_t) { is_readable_ = true; }) {}

  // Does nothing if it is open.
  Status open();

  // These work like Fabric's functions of the same names.
  bool has_events() const { return is_readable_; }
  bool next_event(Event& event);

 private:
  UniqueFd socket_;
  Watch watch_;
  bool is_readable_ = false;
};

}  // namespace librds::rdma
