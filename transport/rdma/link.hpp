// The RDMA half of one connection: which attempt carries it, and which version to propose.
#pragma once

#include <memory>

#include "rds/core/connection.hpp"
#include "transport/rdma/attempt.hpp"

namespace librds::rdma {

class RdmaLink final : public Link {
 public:
  RdmaLink(RdmaListener& listener, Connection& connection)
      : listener_(listener), connection_(connection) {}
  ~RdmaLink() override { abandon_attempts(); }

  Connection& connection() const { return connection_; }
  const Attempt* current() const { return current_; }

  void connect() override;
  void disconnect() override;
  void transmit() override;
  LinkTraits traits() const override;
  LinkInfo info() const override;

  // Accepts or rejects a peer's request, by what the link is doing. It is in cm_handler.cpp.
  void handle_request(std::unique_ptr<CmId> request, std::uint16_t version);

  // Attempts call these.
  void handle_established(Attempt& attempt);
  void handle_ended(Attempt& attempt, std::string_view reason);
  // Proposes 3.1 until the next connection is established.
  void downgrade();
  // From now until the link is up, or the peer is silent, requests wait longer for their answers.
  void set_peer_is_slow(bool is_slow) { peer_is_slow_ = is_slow; }
  bool peer_is_slow() const { return peer_is_slow_; }

 private:
  void abandon_attempts();

  RdmaListener& listener_;
  Connection& connection_;
  Attempt* current_ = nullptr;
  // A request that was accepted beside the current attempt, which it replaces if it is established.
  Attempt* challenger_ = nullptr;
  bool downgraded_ = false;
  bool peer_is_slow_ = false;
};

}  // namespace librds::rdma
