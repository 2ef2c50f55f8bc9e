// A connection's incoming frames: maps, acks, the duplicate filter, pings and delivery.
#include <algorithm>

#include "rds/core/connection.hpp"
#include "rds/core/node.hpp"

namespace librds {
namespace {

bool is_probe(const wire::Header& header) {
  return header.source_port + header.destination_port == wire::kProbePort;
}

}  // namespace

bool Connection::handle_frame(const wire::Header& header, Bytes payload) {
  return receive(header, payload, nullptr);
}

bool Connection::handle_frame(const wire::Header& header, MessageRef payload) {
  const Bytes bytes = payload ? payload->payload() : Bytes();
  return receive(header, bytes, std::move(payload));
}

bool Connection::receive(const wire::Header& header, Bytes payload, MessageRef message) try {
  if (state_ != State::kUp) {
    if (state_ != State::kGreeting) return true;
    handle_first_frame(header);
  }
  handle_heard();
  const bool uses_acks = per_link_.ack_source == AckSource::kAckField;
  if (uses_acks) handle_ack(header.ack);

  if (header.is_congestion_map()) {
    if (payload.size() == wire::kCongestionMapSize) handle_map(payload);
    return true;
  }
  if (!uses_acks || !header.is_ack_only()) {
    if (!per_link_.paused && held_bytes_ >= context_.settings().max_peer_bytes) {
      per_link_.discarding = true;
    }
    if (!per_link_.discarding && !accept_message(header, payload, std::move(message))) {
      ++context_.counters().recv_no_memory;
      return false;
    }
  }
  if (uses_acks && (header.flags & wire::kAckRequired) != 0) {
    ++context_.counters().recv_ack_required;
    per_link_.ack_due = true;
    request_transmit();
  }
  return true;
} catch (const std::bad_alloc&) {
  ++context_.counters().recv_no_memory;
  return false;
}

RDS_COLD void Connection::handle_map(Bytes map) {
  ++context_.counters().cong_update_received;
  const std::uint64_t folded_before = peer_map_.folded();
  const std::uint64_t freed = peer_map_.decode(map);
  if (peer_map_.any()) await_peer();
  // As in the kernel, only RDMA tells sockets which ports a map has freed.
  node_.handle_peer_map(link_->traits().names_freed_ports ? freed : ~std::uint64_t{0},
                        peer_map_.folded() != folded_before);
}

bool Connection::accept_message(const wire::Header& header, Bytes payload, MessageRef message) {
  if (is_probe(header)) handle_probe(header);
  // A number below the first that we saw is no duplicate, but a peer that has started again at 1.
  const bool is_duplicate = (header.flags & wire::kRetransmitted) != 0 &&
                            header.sequence >= history_.first_rx &&
                            header.sequence < history_.next_rx;
  if (is_duplicate) {
    ++context_.counters().recv_drop_old_seq;
  } else {
    if (!dispatch(header, payload, std::move(message))) return false;
    if (history_.next_rx == 0 || header.sequence < history_.next_rx)
      history_.first_rx = header.sequence;
    history_.next_rx = header.sequence + 1;
  }
  if (per_link_.ack_source == AckSource::kAckField) per_link_.ack_to_send = header.sequence;
  return true;
}

bool Connection::dispatch(const wire::Header& header, Bytes payload, MessageRef message) {
  if (header.destination_port == wire::kPingPort) return answer_ping(header);
  if (is_probe(header)) {
    if (per_link_.ack_source != AckSource::kAckField) handle_probe_pong();
    return true;
  }
  if (!message) {
    message = context_.pool().allocate(static_cast<std::uint32_t>(payload.size()));
    if (!message) return false;
    copy_bytes(payload, message->storage().data());
  }
  message->sequence = header.sequence;
  message->source_port = header.source_port;
  message->destination_port = header.destination_port;
  if (header.extensions[0] != std::byte{}) {
    const wire::Extensions extensions = wire::decode_extensions(header.extensions);
    message->rdma_cookie = extensions.rdma_cookie.value_or(0);
    message->rdma_key = extensions.rdma_key.value_or(0);
  }
  hold(*message);
  node_.deliver(std::move(message));
  pause_if_full();
  return true;
}

RDS_COLD bool Connection::answer_ping(const wire::Header& header) {
  if (header.source_port == wire::kPingPort) return true;
  // A kernel's senders can wait for ever for the answer to a probe, so it is always given.
  const bool wanted =
      is_probe(header) ? link_->traits().kernels_use_probes : context_.settings().ping_enable;
  if (!wanted) return true;
  ++context_.counters().recv_ping;
  if (peer_map_.test(header.source_port)) return true;
  if (control_messages_ >= context_.settings().max_pongs) {
    ++context_.counters().limit_pongs;
    return true;
  }
  MessageRef pong = make_control(wire::kPingPort, header.source_port);
  if (!pong) return false;
  enqueue(std::move(pong));
  return true;
}

RDS_COLD void Connection::handle_probe(const wire::Header& header) {
  const auto generation = wire::decode_extensions(header.extensions).generation.value_or(0);
  if (history_.kind != PeerKind::kPlain || generation == 0) return;
  if (history_.life != 0 && history_.life != generation) report_restart();
  history_.life = generation;
}

void Connection::hold(Message& message) {
  message.connection = this;
  held_bytes_ += message.footprint();
}

void Connection::pause_if_full() {
  if (held_bytes_ < context_.settings().max_peer_bytes || per_link_.paused) return;
  ++context_.counters().limit_peer_bytes;
  context_.log().warning(*this, " is stalled: RDS_MAX_PEER_BYTES of its messages are unread");
  per_link_.paused = link_->pause_receiving(true);
}

void Connection::release(const Message& message) {
  held_bytes_ -= message.footprint();
  if (!per_link_.paused && !per_link_.discarding) return;
  // Waiting for half keeps a slow reader from breaking the link at every message.
  if (held_bytes_ > context_.settings().max_peer_bytes / 2) return;
  if (std::exchange(per_link_.paused, false)) link_->pause_receiving(false);
  if (per_link_.discarding && !drop_due_) {
    drop("reconnected to fetch again what RDS_MAX_PEER_BYTES had turned away");
  }
}

}  // namespace librds
