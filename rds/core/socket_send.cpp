// A socket's sending side: flows, the send budget, congestion and completions.
#include <cstring>

#include "rds/core/node.hpp"
#include "rds/core/socket.hpp"

namespace librds {

Flow& Socket::add_flow(Connection& connection) {
  Flow& flow = flows_.try_emplace(connection.peer(), *this, connection).first->second;
  flow.unlink();
  flow.connection = &connection;
  connection.add_flow(flow);
  watch(flow);
  return flow;
}

Result<Flow*> Socket::flow_to(const Address& peer) {
  if (last_flow_ != nullptr && last_flow_->connection->peer() == peer) return last_flow_;
  const auto found = flows_.find(peer);
  if (found != flows_.end() && found->second.has_sent) return last_flow_ = &found->second;

  // A flow that has only received may be on another transport or TOS, and is moved.
  const bool in_memory =
      peer == local_.address || context_.settings().transport == TransportMode::kLoop;
  const Result<Connection*> connection =
      node_.open_connection({peer, in_memory ? TransportKind::kLoop : transport_, options_.tos});
  if (!connection.ok()) return connection.status();
  last_flow_ = &add_flow(**connection);
  last_flow_->has_sent = true;
  return last_flow_;
}

void Socket::forget(Flow& flow) {
  last_flow_ = nullptr;
  flows_.erase(Address(flow.connection->peer()));
}

bool Socket::has_room(std::uint64_t slack) const {
  return queued_.bytes < options_.send_limit + slack &&
         charged_messages() < context_.settings().max_socket_messages + slack / sizeof(Message);
}

Status Socket::check_peer_has_room(Flow& flow, const Outgoing& outgoing) {
  const bool at_limit =
      options_.peer_send_limit != 0 && flow.unacked.bytes >= options_.peer_send_limit;
  if (!at_limit && !flow.connection->peer_map().test(outgoing.to.port)) return {};

  flow.hit_peer_limit |= at_limit;
  if (outgoing.will_wait) {
    if (!std::exchange(sender_waits_, true)) ++context_.counters().cong_send_blocked;
  } else {
    ++context_.counters().cong_send_error;
    met_congestion_ = true;
    if (options_.monitors_congestion != 0)
      armed_ports_ |= std::uint64_t{1} << outgoing.to.port % 64;
  }
  if (at_limit) return {ENOBUFS, "RDS_PEER_SNDBUF bytes are unacknowledged towards this address"};
  return {ENOBUFS, "the destination port is congested: its receiver has to read first"};
}

RDS_HOT Status Socket::queue(const Outgoing& outgoing, bool check_peer) {
  const Result<Flow*> found = flow_to(outgoing.to.address);
  if (!found.ok()) return found.status();
  Flow& flow = **found;
  if (outgoing.rdma_cookie != 0 &&
      !node_.regions().owns(*this, static_cast<std::uint32_t>(outgoing.rdma_cookie))) {
    return {EINVAL, "the cookie in RDS_CMSG_RDMA_DEST is not that of a region of this socket"};
  }
  if (outgoing.transfer != nullptr && transport_ != TransportKind::kRdma) {
    return {EOPNOTSUPP, "RDMA transfers and atomics need a socket on the RDMA transport"};
  }
  if (check_peer) {
    if (Status room = check_peer_has_room(flow, outgoing); !room.ok()) return room;
  }
  // Two processes that share the socket can each have been promised the same room.
  if (!has_room(check_peer ? 0 : 2 * wire::kMaxSendPayload)) {
    ++context_.counters().send_queue_full;
    return send_buffer_full();
  }

  MessageRef message = context_.pool().allocate(outgoing.length);
  if (!message) return {ENOMEM, "there is no memory for the message"};
  if (outgoing.transfer != nullptr) {
    auto transfer = std::make_unique<PendingTransfer>(*outgoing.transfer, *this, *flow.connection);
    transfer->reports_errors = options_.reports_errors != 0;
    message->transfer = transfer.get();
    transfers_.emplace(message->transfer, std::move(transfer));
    ++context_.counters().send_rdma;
    context_.counters().send_rdma_bytes += outgoing.transfer->size();
  }
  if (outgoing.zerocopy_cookie) {
    message->is_zerocopy = message->wants_ack = true;
    message->zerocopy_cookie = *outgoing.zerocopy_cookie;
    ++borrowing_messages_;
  }
  if (outgoing.may_borrow && outgoing.pieces.size() == 1) {
    message->borrowed = static_cast<const std::byte*>(outgoing.pieces[0].iov_base);
  } else {
    outgoing.copy_to(message->storage().data());
    context_.counters().copy_from_user += outgoing.length;
  }
  message->flow = &flow;
  message->source_port = local_.port;
  message->destination_port = outgoing.to.port;
  message->rdma_cookie = outgoing.rdma_cookie;

  for (Unacked* account : {&queued_, &flow.unacked}) {
    account->bytes += outgoing.length;
    ++account->messages;
  }
  queued_footprint_ += message->footprint();
  if (outgoing.to.port != wire::kPingPort) ++lingering_messages_;
  // Past half of a budget the acks are needed soon.
  message->wants_ack |=
      queued_.bytes >= options_.send_limit / 2 ||
      queued_.messages >= context_.settings().max_socket_messages / 2 ||
      (options_.peer_send_limit != 0 && flow.unacked.bytes >= options_.peer_send_limit / 2);
  flow.connection->enqueue(std::move(message));
  return {};
}

void Socket::handle_message_done(Message& message, TransferStatus status) {
  Flow& flow = *std::exchange(message.flow, nullptr);
  for (Unacked* account : {&queued_, &flow.unacked}) {
    account->bytes -= message.length;
    --account->messages;
  }
  queued_footprint_ -= message.footprint();
  if (message.destination_port != wire::kPingPort) --lingering_messages_;
  if (queued_.messages == 0) ++context_.counters().send_queue_empty;
  if (flow.hit_peer_limit && flow.unacked.bytes < options_.peer_send_limit) {
    flow.hit_peer_limit = false;
    lift_congestion(~std::uint64_t{0});
  }
  if (message.is_zerocopy) {
    // The link is in the middle of it, and the caller is about to get its buffer back.
    if (message.is_shared()) message.own_payload();
    --borrowing_messages_;
    zerocopy_cookies_.push_back(message.zerocopy_cookie);
  }
  if (PendingTransfer* transfer = std::exchange(message.transfer, nullptr)) {
    transfer->message_done = true;
    if (!transfer->is_linked()) handle_transfer_done(*transfer, status);
  }
  context_.schedule(*this);
}

void Socket::handle_transfer_done(PendingTransfer& transfer, TransferStatus status) {
  if (!std::exchange(transfer.reported, true)) {
    if (const auto shown = transfer.status_to_report(status, transfer.reports_errors)) {
      transfer_notices_.push_back({transfer.token, *shown});
    }
    if (status == TransferStatus::kSuccess && transfer.kind == Transfer::Kind::kRead) {
      context_.counters().recv_rdma_bytes += transfer.size();
    }
  }
  if (transfer.message_done) transfers_.erase(&transfer);
  context_.schedule(*this);
}

void Socket::handle_peer_map(std::uint64_t freed_ports, bool folded_changed) {
  if (met_congestion_ || sender_waits_ || armed_ports_ != 0) lift_congestion(freed_ports);
  if (folded_changed) context_.schedule(*this);
}

void Socket::lift_congestion(std::uint64_t ports) {
  fired_ports_ |= armed_ports_ & ports;
  armed_ports_ &= ~ports;
  congestion_lifted_ |= met_congestion_ && options_.monitors_congestion == 0;
  // A map that leaves ports congested is not the last that this socket wants to hear of.
  met_congestion_ = met_congestion_ && node_.congested_at_peers() != 0;
  sender_waits_ = false;
  context_.schedule(*this);
}

Status Socket::cancel(const Endpoint& to) {
  const auto found = flows_.find(to.address);
  if (found != flows_.end()) found->second.connection->cancel(found->second, to.port);
  return {};
}

void Socket::cancel_all() {
  for (auto& [peer, flow] : flows_) {
    if (flow.unacked.messages > 0) flow.connection->cancel(flow, std::nullopt);
  }
}

void Socket::request_acks() {
  for (auto& [peer, flow] : flows_) {
    if (flow.unacked.messages > 0) flow.connection->request_ack();
  }
}

Result<Unacked> Socket::unacked(const Address& peer) {
  const auto found = flows_.find(peer);
  return found == flows_.end() ? Unacked{} : found->second.unacked;
}

}  // namespace librds
