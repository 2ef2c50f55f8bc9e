// Delivery inside a process: to a node's own address, and with RDS_TRANSPORT=loop between all
// nodes. The frames are the same as on a wire, so the core behaves as it does over a network.
#pragma once

#include <set>
#include <utility>

#include "rds/core/context.hpp"

namespace librds {

class LoopTransport final : public Transport {
 public:
  explicit LoopTransport(Context& context) : context_(context) {}

  Result<std::unique_ptr<Listener>> listen(Node& node) override;

  // The faults of <rds/testing.h>.
  void set_held(const Address& a, const Address& b, bool held);
  bool is_held(const Address& a, const Address& b) const {
    return !held_.empty() && held_.contains(std::minmax(a, b));
  }
  void set_crashed(const Address& address, bool crashed);
  bool is_crashed(const Address& address) const { return crashed_.contains(address); }

 private:
  // Returns whether any connection leads to the address.
  bool wake_connections_to(const Address& address);

  Context& context_;
  std::set<std::pair<Address, Address>> held_;
  std::set<Address> crashed_;
};

}  // namespace librds
