// One node's presence on the fabric: its listening id, its attempts and its registered memory.
// When its device goes or its address moves, it listens again on the device that has the address.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "rds/core/node.hpp"
#include "transport/rdma/adapter.hpp"
#include "transport/rdma/attempt.hpp"

namespace librds::rdma {

class RdmaTransport;

class RdmaListener final : public Listener, public EventTarget, public ListHook<> {
 public:
  RdmaListener(RdmaTransport& transport, Node& node);
  ~RdmaListener() override;
  Status start();

  RdmaTransport& transport() const { return transport_; }
  Node& node() const { return node_; }
  // Why it is not listening, if it is not.
  const Status& status() const { return status_; }
  // Not null while it is listening.
  Adapter* adapter() const { return adapter_.get(); }

  std::unique_ptr<Link> make_link(Connection& connection) override;
  Result<std::unique_ptr<Registration>> register_memory(MutableBytes memory,
                                                        std::uint32_t offset) override;

  // Handles the listening id's events. It is in cm_handler.cpp.
  void handle_event(Event& event) override;
  void handle_address_change(const std::optional<Address>& removed);
  void handle_device_lost(std::string_view reason);

  // The key of a live region that holds all of `memory`, with RDS_IB_REUSE_KEYS.
  std::optional<LocalKey> find_local_key(MutableBytes memory) const;

  // Links and attempts call these.
  Attempt* add_attempt(RdmaLink& link);  // Null if there is no memory.
  void remove_attempt(Attempt& attempt);
  void handle_disconnecting(Attempt& attempt);

 private:
  class Region;

  void handle_request(Event& event);
  void stop_listening(std::string_view reason);
  void release_adapter();
  void listen_again();
  void check_port();

  RdmaTransport& transport_;
  Node& node_;
  Status status_;
  std::shared_ptr<Adapter> adapter_;
  DevicePort port_;
  std::unique_ptr<CmId> id_;
  List<Attempt> attempts_;                      // Owns its members.
  List<Attempt, Disconnecting> disconnecting_;  // Oldest first
  std::map<std::uint32_t, Region*> regions_;
  // Filled only with RDS_IB_REUSE_KEYS.
  std::set<std::pair<const std::byte*, std::uint32_t>> keys_by_start_;
  Timer listen_timer_;  // Until the next try at listening, or else the next check of the port
};

}  // namespace librds::rdma
