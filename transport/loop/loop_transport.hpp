// Delivery inside a process: to a node's own address, and with RDS_TRANSPORT=loop between all
// nodes. The frames are the same as on a wire, so the core behaves as it does over a network.
#pragma once

#include <map>
#include <set>
#include <utility>

#include "rds/core/context.hpp"
#include "transport/loop/loop_faults.hpp"

namespace librds {

class LoopTransport final : public Transport {
 public:
  explicit LoopTransport(Context& context) : context_(context) {}

  Result<std::unique_ptr<Listener>> listen(Node& node) override;

  // The faults of <rds/testing.h>.
  LoopFaults faults(const Address& from, const Address& to) const;
  void set_faults(const Address& from, const Address& to, const LoopFaults& faults);
  bool has_faults() const { return !faults_.empty(); }
  void set_crashed(const Address& address, bool crashed);
  bool is_crashed(const Address& address) const { return crashed_.contains(address); }

 private:
  // Returns whether any connection leads to the address.
  bool wake_connections_to(const Address& address);

  Context& context_;
  std::map<std::pair<Address, Address>, LoopFaults> faults_;
  std::set<Address> crashed_;
};

}  // namespace librds
