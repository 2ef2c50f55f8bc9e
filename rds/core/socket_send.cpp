// A socket's sending side: flows, the send budget, congestion and completions.
#include <cassert>
#include <cstring>

#include "rds/base/allocation.hpp"
#include "rds/core/node.hpp"
#include "rds/core/socket.hpp"

namespace librds {
namespace {

// A batch takes at most this part of a send buffer. The peer can then read and acknowledge one part
// while the sender fills the next.
constexpr std::size_t kBatchesInSendBuffer = 3;

// Makes room for the completions of `in_flight` sends and one more.
void reserve_completion(auto& completions, std::size_t in_flight) {
  const std::size_t needed = completions.size() + in_flight + 1;
  // Room that a burst has left behind is given up.
  const bool is_wasteful = completions.capacity() > 1024 && completions.capacity() > 8 * needed;
  if (needed > completions.capacity() || is_wasteful) completions.set_capacity(2 * needed);
}

}  // namespace

Flow& Socket::add_flow(Connection& connection) {
  Flow& flow = flows_.try_emplace(connection.peer(), *this, connection).first->second;
  flow.ListHook<>::unlink();
  flow.ListHook<PeerWatch>::unlink();
  flow.connection = &connection;
  connection.add_flow(flow);
  watch(flow);
  return flow;
}

void Socket::move_flow(Flow& flow, Connection& connection) {
  flow.connection->port_watch().pass_watcher(local_.port, connection.port_watch());
  add_flow(connection);
  // A sender that the old connection's congestion has refused would never hear from the new one.
  if (!flow.ListHook<Refused>::is_linked()) return;
  flow.ListHook<Refused>::unlink();
  lift_congestion(~std::uint64_t{0});
}

Result<Connection*> Socket::connection_to(const Address& peer) {
  if (peer == local_.address || context_.settings().transport == TransportMode::kLoop) {
    return node_.open_connection({peer, TransportKind::kLoop, options_.tos});
  }
  if (may_fall_back() && node_.needs_tls(peer)) {
    return node_.open_connection({peer, TransportKind::kTcp});
  }
  Result<Connection*> own = node_.open_connection({peer, transport_, options_.tos});
  if (!own.ok() || !may_fall_back()) return own;
  return &(*own)->fallback().choose();
}

void Socket::fix_path(std::uint8_t path) {
  if (std::exchange(is_path_fixed_, true)) return;
  path_ = path;
  node_.count_socket_on_path(path, 1);
}

void Socket::change_path(std::uint8_t path) {
  node_.count_socket_on_path(std::exchange(path_, path), -1);
  node_.count_socket_on_path(path, 1);
}

Result<Flow*> Socket::flow_to(const Address& peer) {
  if (last_flow_ != nullptr && last_flow_->connection->peer() == peer) return last_flow_;
  const auto found = flows_.find(peer);
  if (found != flows_.end() && found->second.has_sent) return last_flow_ = &found->second;

  // A flow that has only received may be on another transport or TOS, and is moved.
  const Result<Connection*> connection = connection_to(peer);
  if (!connection.ok()) return connection.status();
  if (!is_path_fixed_) fix_path(node_.choose_path(local_.port, options_.owns_path != 0));
  Connection& path = (*connection)->paths().choose(path_);
  if (!try_allocating([&] { last_flow_ = &add_flow(path); })) {
    return Status(ENOMEM, "there is no memory for a new destination");
  }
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
  flow.connection->list_as_refused(flow);
  if (outgoing.will_wait) {
    if (!std::exchange(sender_waits_, true)) ++context_.counters().cong_send_blocked;
  } else {
    ++context_.counters().cong_send_error;
    met_congestion_ = true;
    if (options_.monitors_congestion != 0) armed_ports_ |= wire::folded_bit(outgoing.to.port);
  }
  if (at_limit) return {ENOBUFS, "RDS_PEER_SNDBUF bytes are unacknowledged towards this address"};
  return {ENOBUFS, "the destination port is congested: its receiver has to read first"};
}

// All that can throw comes before any change.
[[gnu::noinline]] void Socket::prepare_completion(const Outgoing& outgoing, Flow& flow,
                                                  Message& message) {
  if (outgoing.zerocopy_cookie) reserve_completion(zerocopy_cookies_, borrowing_messages_);
  if (outgoing.transfer != nullptr) {
    reserve_completion(transfer_notices_, transfers_.size());
    auto owned = std::make_unique<PendingTransfer>(*outgoing.transfer, flow);
    PendingTransfer* transfer = owned.get();
    transfers_.emplace(transfer, std::move(owned));
    transfer->reports_errors = options_.reports_errors != 0;
    message.transfer = transfer;
    ++flow.transfers;
    message.wants_ack = !outgoing.has_one_sided_operation();
    if (outgoing.has_one_sided_operation()) ++context_.counters().send_rdma;
    context_.counters().send_rdma_bytes += outgoing.transfer->size();
  }
  if (outgoing.zerocopy_cookie) {
    message.is_zerocopy = message.wants_ack = true;
    message.zerocopy_cookie = *outgoing.zerocopy_cookie;
    ++borrowing_messages_;
  }
}

Result<Flow*> Socket::check_destination(const Outgoing& outgoing) {
  Result<Flow*> found = flow_to(outgoing.to.address);
  if (!found.ok()) return found;
  if (Status usable = check_flow(**found, outgoing); !usable.ok()) return usable;
  return found;
}

Status Socket::check_send(const Outgoing& outgoing) {
  if (Status usable = check_destination(outgoing).status(); !usable.ok()) return usable;
  return has_room() ? Status() : send_buffer_full();
}

inline Status Socket::check_flow(Flow& flow, const Outgoing& outgoing) {
  if (outgoing.rdma_cookie != 0 &&
      !node_.regions().owns(*this, static_cast<std::uint32_t>(outgoing.rdma_cookie))) {
    return {EINVAL, "the cookie in RDS_CMSG_RDMA_DEST is not that of a region of this socket"};
  }
  if (outgoing.has_one_sided_operation() && !has_one_sided_operations(transport_)) {
    return {EOPNOTSUPP, "RDMA transfers and atomics need a socket on the RDMA transport"};
  }
  if (outgoing.has_one_sided_operation() &&
      flow.connection->key().transport == TransportKind::kTcp) {
    return {EOPNOTSUPP, node_.needs_tls(outgoing.to.address)
                            ? "transfers and atomics need RDMA, which TLS rules out for this peer; "
                              "see RDS_TLS_EXEMPT"
                            : "transfers and atomics need RDMA, which has not reached this peer, "
                              "so the socket has fallen back to TCP"};
  }
  return check_peer_has_room(flow, outgoing);
}

RDS_HOT Status Socket::queue(const Outgoing& outgoing, Checks checks, std::uint64_t sequence,
                             Message* copy) {
  const Result<Flow*> found = flow_to(outgoing.to.address);
  if (!found.ok()) return found.status();
  Flow& flow = **found;
  if (checks == Checks::kAll) {
    if (Status usable = check_flow(flow, outgoing); !usable.ok()) return usable;
  } else if (sequence >= flow.connection->next_tx()) {
    return {EPROTO, "no host has given a message that number"};
  }
  // The mailbox and a transfer that bypasses it can each have been promised the same room.
  if (checks != Checks::kNone &&
      !has_room(checks == Checks::kAll ? 0 : 2 * wire::kMaxSendPayload)) {
    ++context_.counters().send_queue_full;
    return send_buffer_full();
  }

  MessageRef message =
      copy != nullptr ? MessageRef(copy) : context_.pool().allocate(outgoing.length, path_);
  MessagesByPort::Messages* to_port = nullptr;
  const auto prepare = [&] {
    if (options_.watches_ports != 0 && outgoing.to.port > wire::kProbePort) [[unlikely]] {
      flow.connection->port_watch().add({local_.port, outgoing.to.port}, has_had_other_host);
    }
    to_port = &flow.messages.to(outgoing.to.port);
    if (outgoing.transfer != nullptr || outgoing.zerocopy_cookie) {
      prepare_completion(outgoing, flow, *message);
    }
  };
  if (!message || !try_allocating(prepare)) return {ENOMEM, "there is no memory for the message"};
  if (outgoing.may_borrow && outgoing.pieces.size() == 1) {
    message->borrowed = static_cast<const std::byte*>(outgoing.pieces[0].iov_base);
  } else {
    if (copy == nullptr) outgoing.copy_to(message->storage().data());
    context_.counters().copy_from_user += outgoing.length;
  }
  to_port->push_back(*message);
  message->flow = &flow;
  message->place = outgoing.place;
  message->sequence = sequence;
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
      outgoing.wants_ack || queued_.bytes >= options_.send_limit / 2 ||
      queued_.messages >= context_.settings().max_socket_messages / 2 ||
      (options_.peer_send_limit != 0 && flow.unacked.bytes >= options_.peer_send_limit / 2);
  flow.connection->enqueue(std::move(message));
  Context::Batch& batch = context_.batch();
  batch.is_urgent |= batch.bytes * kBatchesInSendBuffer >= options_.send_limit;
  return {};
}

bool Socket::send_quietly(const Outgoing& outgoing) {
  if (last_flow_ == nullptr || last_flow_->unacked.messages == 0) return false;
  const Connection& connection = *last_flow_->connection;
  const std::size_t batched = context_.batch().bytes + wire::kHeaderSize + outgoing.length;
  // Messages to the node's own address have to be counted, for the sake of rings.
  return connection.peer() == outgoing.to.address &&
         connection.key().transport != TransportKind::kLoop &&
         connection.state() == Connection::State::kUp && !connection.peer_map().any() &&
         options_.peer_send_limit == 0 && options_.watches_ports == 0 &&
         batched * kBatchesInSendBuffer < options_.send_limit &&
         queued_.bytes + outgoing.length < options_.send_limit &&
         charged_messages() + 1 < context_.settings().max_socket_messages &&
         queue(outgoing, Checks::kNone).ok();
}

void Socket::handle_message_done(Message& message, TransferStatus status) {
  Flow& flow = *std::exchange(message.flow, nullptr);
  assert(flow.unacked.messages > 0 && flow.unacked.bytes >= message.length);
  MessagesByPort::remove(message);
  // The link is in the middle of sending the message, and the lender is about to get its bytes
  // back.
  if (message.borrowed != nullptr && message.is_shared()) message.own_payload();
  if (message.place != 0 && keeper_ != nullptr) keeper_->handle_done(message);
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
    --borrowing_messages_;
    assert(!zerocopy_cookies_.full());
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
      assert(!transfer_notices_.full());
      transfer_notices_.push_back({transfer.token, *shown});
    }
    if (status == TransferStatus::kSuccess && transfer.kind == Transfer::Kind::kRead) {
      context_.counters().recv_rdma_bytes += transfer.size();
    }
  }
  if (transfer.message_done) {
    --transfer.flow.transfers;
    transfers_.erase(&transfer);
  }
  context_.schedule(*this);
}

bool Socket::handle_ports_freed(std::uint64_t ports) {
  const auto is_interested = [this] {
    return met_congestion_ || sender_waits_ || armed_ports_ != 0;
  };
  if (is_interested()) lift_congestion(ports);
  return is_interested();
}

void Socket::set_keeper(Keeper* keeper) {
  keeper_ = keeper;
  if (keeper == nullptr) return;
  zerocopy_cookies_.clear();
  for_each_sent([this](Message& message) {
    if (message.place == 0 || !std::exchange(message.is_zerocopy, false)) return;
    message.own_payload();
    --borrowing_messages_;
  });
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
  if (found == flows_.end()) return {};
  Flow& flow = found->second;
  const auto listed = flow.messages.lists().find(to.port);
  if (listed != flow.messages.lists().end()) flow.connection->cancel(listed->second);
  return {};
}

Status Socket::reset_connections(const std::optional<Address>& peer, std::uint8_t tos) {
  const Node::Connections& all = node_.connections();
  for (auto next = peer ? all.lower_bound({*peer, {}}) : all.begin();
       next != all.end() && (!peer || next->first.peer == *peer); ++next) {
    // On TCP one connection carries every TOS.
    if (!peer || next->first.tos == tos || next->first.transport == TransportKind::kTcp) {
      next->second->drop("a program asked for that, with RDS_CONN_RESET");
    }
  }
  return {};
}

void Socket::cancel_all() {
  for (auto& [peer, flow] : flows_) {
    for (auto& [port, messages] : flow.messages.lists()) flow.connection->cancel(messages);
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
