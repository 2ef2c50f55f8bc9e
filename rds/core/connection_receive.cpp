// A connection's incoming frames: maps, acks, the duplicate filter, pings and delivery.
#include <algorithm>
#include <cassert>

#include "rds/base/allocation.hpp"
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

bool Connection::receive(const wire::Header& header, Bytes payload, MessageRef message) {
  if (state_ == State::kGreeting && !per_link_.is_untrusted) handle_first_frame(header);
  if (state_ != State::kUp || per_link_.is_untrusted) return true;
  if (per_link_.has_heard_greeting && has_feature(wire::Feature::kControlFrames) &&
      header.check != wire::frame_check(per_link_.frames_received, payload)) [[unlikely]] {
    ++context_.counters().recv_hole;
    distrust_link("bytes were missing from the peer's stream, so its messages are fetched again");
    context_.log().warning(*this, ": ", last_error_);
    return true;
  }
  if (!take_frame(header, payload, std::move(message))) {
    ++context_.counters().recv_no_memory;
    return false;
  }
  per_link_.has_heard_greeting = true;
  ++per_link_.frames_received;
  return true;
}

// If this fails for lack of memory, all that it has done can safely be done again.
bool Connection::take_frame(const wire::Header& header, Bytes payload, MessageRef message) {
  watch_.handle_heard();
  if (!is_first_path()) [[unlikely]]
    first_.watch_.handle_heard_on_other_path();
  const bool has_acks = uses_acks();
  if (has_acks) handle_ack(header.ack);

  if (header.is_congestion_map()) {
    return payload.size() != wire::kCongestionMapSize || handle_map(payload);
  }
  if (header.is_control() && has_feature(wire::Feature::kControlFrames)) {
    return handle_control(wire::decode_control(header));
  }
  if (!has_acks || !header.is_ack_only()) {
    if (!per_link_.paused && held_bytes_ >= context_.settings().max_peer_bytes) {
      per_link_.discarding = true;
    }
    if (!per_link_.discarding && !accept_message(header, payload, std::move(message))) return false;
  }
  if (has_acks && (header.flags & wire::kAckRequired) != 0) {
    ++context_.counters().recv_ack_required;
    per_link_.ack_due = true;
    request_transmit();
  }
  return true;
}

[[gnu::noinline]] bool Connection::handle_control(const wire::Control& control) {
  using enum wire::Control::Type;
  switch (control.type) {
    case kOwnAddress:
    case kPeerAddress: nat_check_.handle_frame(control); break;
    case kPortCongested:
    case kPortClear: {
      const bool is_congested = control.type == kPortCongested;
      const std::uint64_t before = peer_map_.folded();
      if (!try_allocating([&] { peer_map_.set(control.port, is_congested); })) return false;
      ++context_.counters().cong_update_received;
      handle_peer_map_change(before, is_congested ? 0 : wire::folded_bit(control.port));
      break;
    }
    case kSilentWrite:
      note_write(
          wire::decode_extensions(std::bit_cast<wire::ExtensionArea>(control.address.bytes)));
      break;
    case kClosingIdle:
      was_closed_idle_ = true;
      drop("the peer closed it while idle, to save a descriptor");
      break;
    case kWatchBoundPort:
    case kWatchClosedPort:
    case kUnwatchPort: return port_watchers_.handle_frame(control);
    case kPathWanted:
    case kPathReady:
    case kPathRefused:
      if (is_first_path()) paths_.handle_frame(control);
      break;
    default: break;
  }
  return true;
}

void Connection::hear_own_notices() {
  assert(peer() == node_.address());
  while (state_ == State::kUp && notices_.has_changes()) {
    // Without memory for the change, a whole map brings it later.
    if (!handle_control(notices_.take_change())) test_link();
  }
}

RDS_COLD bool Connection::handle_map(Bytes map) {
  const std::uint64_t before = peer_map_.folded();
  std::uint64_t freed = 0;
  if (!try_allocating([&] { freed = peer_map_.decode(map); })) return false;
  ++context_.counters().cong_update_received;
  handle_peer_map_change(before, freed);
  return true;
}

void Connection::list_as_refused(Flow& flow) {
  if (!flow.ListHook<Refused>::is_linked()) refused_flows_.push_back(flow);
}

void Connection::handle_peer_map_change(std::uint64_t folded_before, std::uint64_t freed) {
  if (peer_map_.any()) await_peer();
  node_.handle_folded_change(folded_before, peer_map_.folded());
  if (link_ && !link_->traits().names_freed_ports) freed = ~std::uint64_t{0};
  refused_flows_.remove_if(
      [&](const Flow& flow) { return !flow.socket.handle_ports_freed(freed) || !peer_map_.any(); });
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
    history_.note_received(header.sequence);
    if (record_ != nullptr) record_->save_received(history_);
  }
  if (uses_acks()) {
    per_link_.ack_to_send = header.sequence;
    if (!ListHook<OwesAck>::is_linked()) node_.list_as_owing_ack(*this);
  }
  return true;
}

bool Connection::dispatch(const wire::Header& header, Bytes payload, MessageRef message) {
  if (header.destination_port == wire::kPingPort) return answer_ping(header);
  if (is_probe(header)) {
    if (!uses_acks()) handle_probe_pong();
    return true;
  }
  if (header.destination_port == wire::kProbePort && header.source_port == wire::kProbePort &&
      !payload.empty()) [[unlikely]] {
    return port_watch_.handle_event(payload);
  }
  if (!message) {
    message = context_.pool().allocate(static_cast<std::uint32_t>(payload.size()), key_.path);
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
    note_write(extensions);
  }
  message->connection = this;
  if (!node_.deliver(std::move(message))) return false;
  per_link_.has_moved_message = true;
  pause_if_full();
  return true;
}

void Connection::note_write(const wire::Extensions& extensions) {
  if (!extensions.rdma_key || !extensions.written) return;
  node_.regions().handle_write(*extensions.rdma_key, extensions.written->address,
                               extensions.written->size);
}

RDS_COLD bool Connection::answer_ping(const wire::Header& header) {
  const bool is_heartbeat = header.source_port == wire::kPingPort;
  // RDS_PING_ENABLE does not stop the answers to heartbeats and probes. Without them Oracle's
  // kernel would drop the link, and any kernel's senders could wait for ever.
  const bool wanted = is_heartbeat       ? uses_acks() && (header.flags & wire::kHeartbeatPing) != 0
                      : is_probe(header) ? link_->traits().kernels_use_probes
                                         : context_.settings().ping_enable;
  if (!wanted) return true;
  ++context_.counters().recv_ping;
  if (peer_map_.test(header.source_port)) return true;
  if (own_messages_ >= context_.settings().max_pongs) {
    ++context_.counters().limit_pongs;
    return true;
  }
  MessageRef pong = make_ping_or_pong(wire::kPingPort, header.source_port);
  if (!pong) return false;
  pong->wants_ack = is_heartbeat;
  enqueue(std::move(pong));
  return true;
}

RDS_COLD void Connection::handle_probe(const wire::Header& header) {
  const auto generation = wire::decode_extensions(header.extensions).generation.value_or(0);
  if (history_.kind != PeerKind::kPlain || generation == 0) return;
  if (history_.life != 0 && history_.life != generation) report_restart();
  history_.life = generation;
  save_history();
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
  assert(held_bytes_ >= message.footprint());
  held_bytes_ -= message.footprint();
  if (!is_stalled()) return;
  // Waiting for half keeps a slow reader from breaking the link at every message.
  if (held_bytes_ > context_.settings().max_peer_bytes / 2) return;
  if (std::exchange(per_link_.paused, false)) link_->pause_receiving(false);
  if (per_link_.discarding && !drop_due_) {
    drop("reconnected to fetch again what RDS_MAX_PEER_BYTES had turned away");
  }
}

}  // namespace librds
