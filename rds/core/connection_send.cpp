// A connection's outgoing frames, and the acks that free them.
#include <algorithm>
#include <cassert>

#include "rds/core/connection.hpp"
#include "rds/core/node.hpp"
#include "rds/core/socket.hpp"

namespace librds {
namespace {

using std::chrono::milliseconds;

// A connection that has sent nothing for one tick asks for the ack of its last messages.
constexpr milliseconds kAckTick{10};
// TCP does not tell when it has an acknowledgement, so that is polled.
constexpr milliseconds kStreamAckTick{1};

bool is_probe(const Message& message) {
  return message.flow == nullptr && (message.source_port == wire::kProbePort) !=
                                        (message.destination_port == wire::kProbePort);
}

// No socket has port 0, so no other message goes from port 0 to port 0.
bool answers_heartbeat(const Message& message) {
  return message.source_port == wire::kPingPort && message.destination_port == wire::kPingPort;
}

}  // namespace

void Connection::enqueue(MessageRef message) {
  const bool was_idle = unsent_.empty() && unacked_.empty();
  ++context_.counters().send_queued;
  Context::Batch& batch = context_.batch();
  batch.bytes += wire::kHeaderSize + message->length;
  batch.last_path = key_.path;
  batch.is_urgent |= was_idle || has_one_sided_operation(*message);
  const bool first_to_wait = state_ != State::kUp && !has_user_messages();
  unsent_.push(std::move(message));
  if (first_to_wait) connect_soon();
  request_transmit();
}

void Connection::pass_on_messages() {
  unsent_.rearrange().extract_if(
      [&](const Message& message) {
        return message.flow != nullptr && message.flow->connection != this;
      },
      [&](MessageRef message) {
        Connection& other = *message->flow->connection;
        if (has_one_sided_operation(*message) && !has_one_sided_operations(other.key_.transport)) {
          return finish(std::move(message), TransferStatus::kOtherError);
        }
        // Only a mailbox that was written over can have given it a number.
        message->sequence = 0;
        other.unsent_.push(std::move(message));
        other.state_ == State::kDown ? other.connect_soon() : other.request_transmit();
      });
}

MessageRef Connection::make_ping_or_pong(std::uint16_t source_port,
                                         std::uint16_t destination_port) {
  MessageRef message = context_.pool().allocate(0);
  if (!message) return nullptr;
  message->source_port = source_port;
  message->destination_port = destination_port;
  ++own_messages_;
  ++context_.counters().send_pong;
  return message;
}

bool Connection::send_port_event(const wire::PortEvent& event) {
  if (own_messages_ >= context_.settings().max_pongs) return false;
  MessageRef message = context_.pool().allocate(wire::PortEvent::kSize);
  if (!message) return false;
  message->source_port = message->destination_port = wire::kProbePort;
  event.encode(message->storage());
  ++own_messages_;
  enqueue(std::move(message));
  return true;
}

void Connection::introduce() {
  // Our probe holds the kernel to one path. The unasked pong frees senders that still wait for an
  // answer from an earlier life of ours.
  per_link_.ack_request_due = true;
  MessageRef pong = make_ping_or_pong(wire::kPingPort, wire::kProbePort);
  if (!pong) return ack_timer_.start(kAckTick);
  kernel_acks_.handle_introduced();
  if (is_resending()) return unsent_.push(std::move(pong));
  unsent_.push_front(std::move(pong));
}

void Connection::request_ack() {
  if (!unsent_.empty()) unsent_.back().wants_ack = true;
  if (state_ == State::kUp) {
    // A marked message would not do as a heartbeat: it may be far back in a queue that is moving.
    per_link_.ack_request_due = true;
    request_transmit();
  } else {
    connect_soon();
  }
}

void Connection::volunteer_ack() {
  if (per_link_.ack_to_send == per_link_.ack_sent) return;
  per_link_.ack_due = true;
  request_transmit();
}

void Connection::test_link() {
  if (state_ != State::kUp) return;
  per_link_.map_due = true;
  request_transmit();
}

bool Connection::poll_frame(Frame& frame) {
  frame.message.reset();
  frame.transfer = nullptr;
  if (has_frames_out_of_turn()) [[unlikely]] {
    if (!poll_out_of_turn(frame)) return false;
  } else if (state_ != State::kUp || (!poll_message(frame) && !poll_ack(frame))) {
    return false;
  }
  if (frame.transfer != nullptr && frame.transfer->silent) return true;
  frame.header.ack = per_link_.ack_sent = per_link_.ack_to_send;
  per_link_.ack_due = false;
  // The greeting has no check, because it may go out before the peer's features are known.
  const bool is_checked =
      std::exchange(per_link_.has_greeted, true) && has_feature(wire::Feature::kControlFrames);
  const Bytes payload = frame.message ? frame.message->payload() : Bytes();
  frame.header.check = is_checked ? wire::frame_check(per_link_.frames_sent, payload) : 0;
  ++per_link_.frames_sent;
  return true;
}

// Maps and control frames go ahead of the queue.
bool Connection::has_frames_out_of_turn() const {
  return per_link_.map_due || per_link_.farewell_due || notices_.has_changes() ||
         nat_check_.has_frames() || port_watch_.has_frames() || paths_.has_frames() ||
         per_link_.silent_write_to_tell;
}

[[gnu::noinline]] bool Connection::poll_out_of_turn(Frame& frame) {
  if (per_link_.map_due) return poll_map(frame);
  if (state_ != State::kUp) return false;
  if (!has_feature(wire::Feature::kControlFrames)) return poll_map(frame);
  if (const auto extensions = std::exchange(per_link_.silent_write_to_tell, std::nullopt)) {
    frame.header = wire::encode_control({wire::Control::Type::kSilentWrite});
    frame.header.extensions = *extensions;
    return true;
  }
  std::optional<wire::Control> control = nat_check_.take_frame();
  if (!control && notices_.has_changes()) {
    ++context_.counters().cong_update_queued;
    control = notices_.take_change();
  } else if (!control && port_watch_.has_frames()) {
    control = port_watch_.take_frame();
  } else if (!control && paths_.has_frames()) {
    control = paths_.take_frame();
  } else if (!control) {
    per_link_.farewell_due = false;
    control = {wire::Control::Type::kClosingIdle};
  }
  frame.header = wire::encode_control(*control);
  return true;
}

// Null if there is no memory.
MessageRef Connection::make_map() {
  // A kernel keeps one map for our address, whichever of its connections brought it.
  const Node::Connections& all = node_.connections();
  for (auto next = all.lower_bound({peer(), {}}); next != all.end() && next->first.peer == peer();
       ++next) {
    if (next->second.get() != this && !notices_.copy_from(next->second->notices_)) return nullptr;
  }
  if (notices_.empty()) return node_.empty_map();
  MessageRef map = context_.pool().allocate(wire::kCongestionMapSize);
  if (!map) return nullptr;
  std::memset(map->storage().data(), 0, wire::kCongestionMapSize);
  notices_.take_map(map->storage());
  return map;
}

RDS_COLD bool Connection::poll_map(Frame& frame) {
  frame.message = make_map();
  per_link_.map_due = !frame.message;
  if (!frame.message) {
    ack_timer_.start(kAckTick);
    return false;
  }
  ++context_.counters().cong_update_queued;
  const std::uint32_t path = std::uint32_t{key_.path} << wire::Greeting::kPathShift;
  wire::Extensions greeting{.greeting =
                                wire::Greeting{offered_features() | path, node_.incarnation()}};
  if (link_->traits().may_pass_nat) greeting.origin = wire::origin_of(node_.address());
  frame.header = {.length = wire::kCongestionMapSize,
                  .flags = wire::kCongestionMap,
                  .extensions = wire::encode_extensions(greeting)};
  return true;
}

RDS_COLD void Connection::queue_probe() {
  if (is_resending() || kernel_acks_.awaits_pong()) return;
  MessageRef probe = make_ping_or_pong(wire::kProbePort, wire::kPingPort);
  if (!probe) return ack_timer_.start(kAckTick);
  unsent_.push_front(std::move(probe));
  per_link_.ack_request_due = false;
  per_link_.ack_requested_for = next_tx_;
  kernel_acks_.handle_probe_queued(next_tx_);
}

bool Connection::poll_message(Frame& frame) {
  if (per_link_.ack_request_due && !uses_acks()) queue_probe();
  if (unsent_.empty() || per_link_.holds_messages) return false;
  MessageRef message = unsent_.pop();
  const bool is_plain =
      message->flow != nullptr && message->transfer == nullptr && message->rdma_cookie == 0;
  if (!is_plain && has_one_sided_operation(*message)) {
    PendingTransfer* transfer = message->transfer;
    transfers_.push_back(*transfer);
    frame.transfer = transfer;
    if (transfer->silent) {
      if (transfer->kind == Transfer::Kind::kWrite && has_feature(wire::Feature::kControlFrames)) {
        per_link_.silent_write_to_tell = extensions_of(*message);
      }
      frame.header = {};
      finish(std::move(message), TransferStatus::kSuccess);
      return true;
    }
  }

  const bool is_resend = message->sequence != 0;
  if (is_resend) {
    ++context_.counters().send_retransmitted;
  } else {
    message->sequence = next_tx_++;
    if (record_ != nullptr) save_number(*message);
  }
  // Field by field: a temporary would be written in pieces and read back whole, which stalls.
  wire::Header& header = frame.header;
  header.sequence = message->sequence;
  header.length = message->length;
  header.source_port = message->source_port;
  header.destination_port = message->destination_port;
  header.flags = is_resend ? wire::kRetransmitted : 0;
  if (is_plain) [[likely]] {
    header.extensions = {};
  } else {
    header.extensions = extensions_of(*message);
    if (answers_heartbeat(*message)) header.flags |= wire::kHeartbeatPong;
  }
  if (is_plain || !is_probe(*message) || uses_acks()) mark_for_ack(*message, header);
  if (message->length > 0) frame.message = message;
  assert(unacked_.empty() || unacked_.back().sequence < message->sequence);
  unacked_.push_back(std::move(message));
  if (!ack_timer_.running()) ack_timer_.start(kAckTick);
  return true;
}

[[gnu::noinline]] wire::ExtensionArea Connection::extensions_of(const Message& message) {
  if (has_one_sided_operation(message) && !message.transfer->is_atomic()) {
    const Transfer& transfer = *message.transfer;
    wire::Extensions extensions{.rdma_key = transfer.key};
    if (transfer.kind == Transfer::Kind::kWrite && history_.kind == PeerKind::kLibrds) {
      extensions.written = {static_cast<std::uint32_t>(transfer.remote_address),
                            static_cast<std::uint32_t>(transfer.size())};
    }
    return wire::encode_extensions(extensions);
  }
  if (message.rdma_cookie != 0)
    return wire::encode_extensions({.rdma_cookie = message.rdma_cookie});
  if (is_probe(message)) {
    // Oracle's kernels log each generation that they are told, some without a limit on the rate.
    if (std::exchange(per_link_.has_told_generation, true)) {
      return wire::encode_extensions({.paths = 1});
    }
    const auto generation = static_cast<std::uint32_t>(node_.incarnation());
    return wire::encode_extensions({.paths = 1, .generation = generation});
  }
  if (answers_heartbeat(message)) {
    return wire::encode_extensions({.capabilities = wire::kAnswersHeartbeats});
  }
  return {};
}

void Connection::mark_for_ack(const Message& message, wire::Header& header) {
  const Settings& settings = context_.settings();
  per_link_.bytes_unmarked += message.length;
  const bool wanted = message.wants_ack || header.flags == wire::kRetransmitted ||
                      ++per_link_.packets_unmarked > settings.max_unacked_packets ||
                      per_link_.bytes_unmarked > settings.max_unacked_bytes ||
                      (per_link_.ack_request_due && unsent_.empty());
  if (!wanted) return;
  per_link_.packets_unmarked = 0;
  per_link_.bytes_unmarked = 0;
  switch (kernel_acks_.source()) {
    case AckSource::kAckField:
      ++context_.counters().send_ack_required;
      header.flags |= wire::kAckRequired;
      per_link_.ack_requested_for = message.sequence;
      if (unsent_.empty()) per_link_.ack_request_due = false;
      break;
    case AckSource::kPongs: per_link_.ack_request_due = true; break;
    case AckSource::kStream: break;
  }
}

bool Connection::poll_ack(Frame& frame) {
  if (!uses_acks()) return false;
  frame.header = {};
  if (!std::exchange(per_link_.ack_request_due, false)) return per_link_.ack_due;

  per_link_.ack_requested_for = next_tx_ - 1;
  frame.header.flags = wire::kAckRequired;
  if (!has_feature(wire::Feature::kHeartbeats)) {
    // A kernel reads no flags in an ack-only frame, but it does acknowledge a duplicate. If it has
    // not seen this number, the frame is a message to a port that nobody can bind.
    frame.header.sequence = next_tx_ - 1;
    frame.header.source_port = frame.header.destination_port = wire::kProbePort;
    frame.header.flags |= wire::kRetransmitted;
  }
  return true;
}

void Connection::handle_ack(std::uint64_t ack) {
  per_link_.ack_received = ack;
  while (!unacked_.empty() && unacked_.front().sequence <= ack) {
    ++context_.counters().send_drop_acked;
    per_link_.has_moved_message |= unacked_.front().flow != nullptr;
    finish(unacked_.pop_front(), TransferStatus::kSuccess);
  }
  // In a dialogue the answers carry the acks, and nothing has to be asked for.
  if (unacked_.empty()) {
    per_link_.packets_unmarked = 0;
    per_link_.bytes_unmarked = 0;
  }
}

RDS_COLD void Connection::handle_probe_pong() {
  const std::optional<std::uint64_t> proven = kernel_acks_.handle_pong();
  if (!proven) return;
  handle_ack(*proven);
  if (per_link_.ack_request_due) request_transmit();
}

void Connection::check_probe() {
  if (!kernel_acks_.give_up_if_overdue(context_.now(), link_->sequence_reached_peer())) return;
  per_link_.ack_request_due = false;
  if (kernel_acks_.take_warning()) {
    context_.log().warning(
        *this, ": the peer answers no pings, so messages are freed on TCP's ",
        "acknowledgement and a reset can lose some; set net.rds.ping_enable=1 there");
  }
}

void Connection::handle_ack_timer() {
  // Whatever found no memory gets another try.
  if (kernel_acks_.needs_introduction()) introduce();
  if (per_link_.map_due || per_link_.ack_request_due) request_transmit();
  if (unacked_.empty()) return;
  await_peer();

  if (kernel_acks_.awaits_pong()) check_probe();
  if (kernel_acks_.source() == AckSource::kStream) {
    const std::uint64_t reached = link_->sequence_reached_peer();
    if (reached >= unacked_.front().sequence) watch_.handle_heard();
    handle_ack(reached);
    return ack_timer_.start(kStreamAckTick);
  }

  const bool is_idle = std::exchange(per_link_.next_tx_at_tick, next_tx_) == next_tx_;
  const bool has_asked = uses_acks() ? per_link_.ack_requested_for >= unacked_.back().sequence
                                     : kernel_acks_.awaits_pong();
  if (is_idle && !has_asked) request_ack();
  if (!has_asked || kernel_acks_.source() == AckSource::kPongs) ack_timer_.start(kAckTick);
}

void Connection::requeue_unacked() {
  // If the kernel's pongs were given up on, the probes that it left unanswered are not sent again.
  if (kernel_acks_.end_link()) {
    unacked_.extract_if(
        [](const Message& message) { return is_probe(message) && message.source_port != 0; },
        [this](MessageRef probe) { finish(std::move(probe), TransferStatus::kDropped); });
  }
  while (!transfers_.empty()) handle_transfer_done(transfers_.front(), TransferStatus::kDropped);
  // The transfer may have taken place, and doing it twice could undo a later write. A heartbeat
  // concerns only the link that it came on.
  unacked_.extract_if(
      [](const Message& message) {
        return has_one_sided_operation(message) || answers_heartbeat(message);
      },
      [this](MessageRef message) { finish(std::move(message), TransferStatus::kDropped); });
  unsent_.prepend(unacked_);
}

void Connection::handle_transfer_done(const Transfer& transfer, TransferStatus status) {
  // Every transfer that a link sees is one of ours.
  auto& pending = static_cast<PendingTransfer&>(const_cast<Transfer&>(transfer));
  pending.unlink();
  pending.flow.socket.handle_transfer_done(pending, status);
}

void Connection::cancel(MessagesByPort::Messages& messages) {
  while (!messages.empty()) {
    Message& message = messages.front();
    const bool is_unsent = message.sequence == 0 || unacked_.empty() ||
                           (is_resending() && message.sequence >= unsent_.front().sequence);
    finish(is_unsent ? unsent_.remove(message) : unacked_.remove(message),
           TransferStatus::kCanceled);
  }
}

// NOLINTNEXTLINE(*-unnecessary-value-param): this is where the message is let go.
void Connection::finish(MessageRef message, TransferStatus status) {
  if (message->flow == nullptr) {
    assert(own_messages_ > 0);
    --own_messages_;
  } else {
    message->flow->socket.handle_message_done(*message, status);
  }
}

}  // namespace librds
