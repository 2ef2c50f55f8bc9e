#include "transport/rdma/link.hpp"

#include <utility>

#include "transport/rdma/conduit.hpp"
#include "transport/rdma/connect_data.hpp"
#include "transport/rdma/listener.hpp"
#include "transport/rdma/shortage.hpp"

namespace librds::rdma {

void RdmaLink::connect() {
  if (current_ != nullptr) return;
  if (!listener_.status().ok()) return connection_.handle_link_down(listener_.status().text());
  current_ = listener_.add_attempt(*this);
  if (current_ == nullptr) return connection_.handle_link_down(kNoMemory.text());
  current_->connect(downgraded_ ? kVersion31 : connection_.context().settings().protocol_version);
}

void RdmaLink::disconnect() {
  abandon_attempts();
  connection_.handle_link_down({});
}

void RdmaLink::abandon_attempts() {
  if (challenger_ != nullptr) std::exchange(challenger_, nullptr)->abandon();
  if (current_ != nullptr) std::exchange(current_, nullptr)->abandon();
}

void RdmaLink::transmit() {
  if (current_ != nullptr && current_->conduit() != nullptr) current_->conduit()->transmit();
}

LinkTraits RdmaLink::traits() const {
  return {.has_keepalive = false,
          .packs_frames = connection_.context().settings().ib_pack,
          .names_freed_ports = true,
          .has_paths = true};
}

LinkInfo RdmaLink::info() const {
  const bool is_up = current_ != nullptr && current_->state() == Attempt::State::kEstablished;
  return is_up ? current_->info() : LinkInfo{};
}

void RdmaLink::handle_established(Attempt& attempt) {
  if (&attempt == challenger_) {
    ++connection_.context().counters().ib_listen_closed_stale;
    current_->drop("the peer has opened a new connection");
  }
  downgraded_ = false;
  peer_is_slow_ = false;
  attempt.conduit()->start(connection_, listener_);
  connection_.handle_link_up();
}

void RdmaLink::handle_ended(Attempt& attempt, std::string_view reason) {
  if (&attempt == challenger_) {
    challenger_ = nullptr;
    return;
  }
  current_ = std::exchange(challenger_, nullptr);
  connection_.handle_link_down(reason);
  if (current_ != nullptr) connection_.handle_link_connecting();
}

void RdmaLink::downgrade() {
  Context& context = connection_.context();
  if (context.settings().protocol_version == kVersion31 || std::exchange(downgraded_, true)) return;
  ++context.counters().ib_version_downgrade;
  context.log().info(connection_, ": proposing version 3.1 next");
}

}  // namespace librds::rdma
