// A socket's life and its receiving side. socket_send.cpp has the sending side.
#include "rds/core/socket.hpp"

#include <algorithm>
#include <cassert>

#include "rds/base/allocation.hpp"
#include "rds/core/node.hpp"

namespace librds {
namespace {

// When a peer's unread messages near RDS_MAX_PEER_BYTES, a port that holds less than this part of
// the limit is still left alone. Its reader is keeping up.
constexpr std::uint64_t kBacklogDivisor = 4096;
constexpr std::uint32_t kLargestKeptTwice = 64;

void copy_incoming_fields(const Message& from, Message& to) {
  to.sequence = from.sequence;
  to.set_length_kept_elsewhere(from.length);
  to.source_port = from.source_port;
  to.destination_port = from.destination_port;
  to.rdma_cookie = from.rdma_cookie;
  to.connection = from.connection;
}

}  // namespace

Socket::Socket(Node& node, std::uint16_t port, TransportKind transport, const PortOptions& options,
               std::uint64_t id)
    : node_(node),
      context_(node.context()),
      id_(id),
      local_{node.address(), port},
      transport_(transport),
      options_(options),
      linger_timer_(context_.timers(), [this] { handle_linger_timer(); }) {}

Socket::~Socket() {
  cancel_all();
  shut();
  if (is_path_fixed_) node_.count_socket_on_path(path_, -1);
  while (!observers_.empty()) {
    SocketObserver& observer = observers_.front();
    observers_.pop_front();
    observer.handle_socket_gone();
  }
}

void Socket::close() {
  if (closed_) return;
  for (SocketObserver& observer : observers_) observer.handle_socket_closing();
  shut();
}

void Socket::shut() {
  if (std::exchange(closed_, true)) return;
  options_.peer_timeout_ms = 0;
  // This comes first, because the port can congest again once UnboundPorts holds its messages.
  CongestionNotices::tell_clear(told_of_congestion_);
  give_up_port();
  // A peer may be lingering too, and this process may be about to die.
  node_.volunteer_acks();
  node_.regions().free_all(*this);
  if (borrowing_messages_ > 0) {
    for (auto& [peer, flow] : flows_) flow.messages.own_payloads();
  }
  context_.schedule(*this);
  if (options_.linger_ms == 0) return handle_linger_timer();
  request_acks();
  linger_timer_.start(std::chrono::milliseconds(options_.linger_ms));
}

void Socket::give_up_port() {
  // A socket that came from an earlier host only to linger has none.
  const bool has_port = node_.find_socket(local_.port) == this;
  UnboundPorts& unbound = node_.unbound_ports();
  const bool is_held = has_port && unbound.expect_socket(local_.port);
  while (!received_.empty()) {
    const MessageRef unread = received_.pop_front();
    unread->connection->release(*unread);
    context_.counters().recv_bytes_freed_fromsock += unread->length;
    if (unread->peer_event != PeerEvent::kNone) continue;
    MessageRef whole = is_held ? with_payload(unread) : nullptr;
    if (!whole || !unbound.add(std::move(whole))) unbound.count_drop(*unread);
  }
  if (!has_port) return;
  stop_watching_ports();
  node_.release_port(*this);
}

// Null if there is no memory, or the keeper has lost the payload.
MessageRef Socket::with_payload(MessageRef unread) {
  if (unread->place == 0) return unread;
  const Bytes payload = keeper_ != nullptr ? keeper_->kept_payload(*unread) : Bytes();
  if (payload.size() != unread->length) return nullptr;
  MessageRef whole = context_.pool().allocate(unread->length);
  if (!whole) return nullptr;
  copy_bytes(payload, whole->storage().data());
  copy_incoming_fields(*unread, *whole);
  return whole;
}

void Socket::stop_watching_ports() {
  for (auto& [peer, flow] : flows_) flow.connection->port_watch().remove_watcher(local_.port);
}

void Socket::handle_linger_timer() {
  if (lingering_messages_ > 0) {
    context_.counters().send_drop_closed += lingering_messages_;
    const Text text = concat("closing ", local_, " cancelled ", lingering_messages_,
                             " unacknowledged messages after ", options_.linger_ms, " ms");
    // With no linger the program has asked for this.
    if (options_.linger_ms == 0) {
      context_.log().info(text);
    } else {
      context_.log().warning(text, "; SO_LINGER or RDS_LINGER_MS gives them longer");
    }
  }
  cancel_all();
  // Only the end of the link makes the device let go of the caller's memory.
  for (auto& [peer, flow] : flows_) {
    if (flow.transfers > 0) flow.connection->drop("a socket was closed during an RDMA transfer");
  }
}

void Socket::do_pending_work() {
  if (closed_) {
    if (!is_drained()) return;
    PortWatchers::handle_drained(node_.watchers_by_port(), local_.port);
    return node_.remove_socket(*this);
  }
  for (auto next = observers_.begin(); next != observers_.end();) (next++)->handle_socket_changed();
}

Status Socket::configure(const PortOptions& options) {
  const PortOptions before = std::exchange(options_, options);
  if (before.monitors_congestion != 0 && options.monitors_congestion == 0) {
    armed_ports_ = fired_ports_ = 0;
    // Linux also clears the port's congestion bit when monitoring is turned off.
    shows_congestion_ = false;
    CongestionNotices::tell_clear(told_of_congestion_);
  }
  if (before.peer_timeout_ms != options.peer_timeout_ms) {
    for (auto& [peer, flow] : flows_) watch(flow);
  }
  if (before.watches_ports != 0 && options.watches_ports == 0) stop_watching_ports();
  if (before.peer_send_limit != options.peer_send_limit) lift_congestion(~std::uint64_t{0});
  context_.schedule(*this);
  return {};
}

Notices Socket::notices() {
  return {!transfer_notices_.empty(), fired_ports_ != 0, !zerocopy_cookies_.empty()};
}

Readiness Socket::readiness() const {
  return {!received_.empty() || !transfer_notices_.empty() || fired_ports_ != 0 ||
              !zerocopy_cookies_.empty(),
          has_room(), congestion_lifted_};
}

bool Socket::report_sender(Connection& connection) {
  return try_allocating([&] {
    const auto found = flows_.find(connection.peer());
    Flow& flow = found != flows_.end() ? found->second : add_flow(connection.first_path());
    if (flow.reported == PeerEvent::kNone) report_peer(flow, PeerEvent::kUp);
  });
}

bool Socket::deliver(MessageRef message) {
  assert(!closed_);
  const Time now = context_.now();
  message->reassembly_ns = static_cast<std::uint32_t>(
      std::clamp<std::int64_t>((now - message->arrived).count(), 0, UINT32_MAX));
  message->arrived = now;
  message->is_stamped = options_.stamps_messages != 0;
  if (keeper_ != nullptr && !pass_to_keeper(message)) return false;
  if (message->rdma_key != 0) node_.regions().handle_use(*this, message->rdma_key);
  ++context_.counters().recv_queued;
  add_received(std::move(message));
  return true;
}

// The socket goes on counting the message as unread, for which it needs only the fields.
[[gnu::noinline]] bool Socket::pass_to_keeper(MessageRef& message) {
  if (!keeper_->keep_received(*message)) return false;
  MessageRef fields = message->length > kLargestKeptTwice ? context_.pool().allocate(0) : nullptr;
  if (!fields) return true;
  copy_incoming_fields(*message, *fields);
  fields->place = message->place;
  fields->rdma_key = message->rdma_key;
  message = std::move(fields);
  return true;
}

void Socket::add_received(MessageRef message) {
  message->connection->hold(*message);
  context_.schedule(*this);
  ++arrivals_;
  last_sender_ = message->connection->key();
  if (message->peer_event != PeerEvent::kNone) return received_.push_back(std::move(message));
  context_.counters().recv_bytes_added_to_sock += message->length;
  received_bytes_ += message->length;
  received_footprint_ += message->footprint();
  received_.push_back(std::move(message));
  congest_if_full(*received_.back().connection, received_.back().length > 0);
}

// Empty messages never reach the receive limit, but must not pile up until their peer is stalled.
bool Socket::is_crowded(std::size_t factor) const {
  return (received_.size() + unread_in_rings_.messages) * factor >=
         context_.settings().max_socket_messages;
}

void Socket::congest_if_full(Connection& sender, bool has_payload) {
  if (!congested_) {
    // The receive limit counts payload alone, as the kernel's does. The peer is stalled for the
    // memory of its messages at all ports, so well before that the ports with a backlog congest.
    const bool relieves_peer =
        sender.is_near_stall() &&
        received_footprint_ > context_.settings().max_peer_bytes / kBacklogDivisor;
    const bool is_over_limit = has_payload && unread_bytes() > options_.receive_limit;
    if (!is_over_limit && !is_crowded(1) && !relieves_peer) return;
    congested_ = shows_congestion_ = true;
    relief_footprint_ = relieves_peer ? received_footprint_ / 2 : UINT64_MAX;
  }
  if (shows_congestion_) sender.notices().tell_congested(local_.port, told_of_congestion_);
}

void Socket::set_unread_in_rings(const Unacked& unread) {
  unread_in_rings_ = unread;
  if (congested_) clear_if_drained();
}

void Socket::warn_of_congestion(Connection& to_own_address) {
  congest_if_full(to_own_address, true);
  to_own_address.hear_own_notices();
}

void Socket::clear_if_drained() {
  if (unread_bytes() >= options_.receive_limit / 2 || is_crowded(2) ||
      received_footprint_ > relief_footprint_) {
    return;
  }
  congested_ = false;
  CongestionNotices::tell_clear(told_of_congestion_);
}

void Socket::describe(const Message& message, Incoming& incoming) {
  incoming.from.address = message.connection->peer();
  incoming.from.port = message.source_port;
  incoming.payload = message.payload();
  incoming.rdma_cookie = message.rdma_cookie;
  incoming.rdma_key = message.rdma_key;
  incoming.peer_event = message.peer_event;
  incoming.is_stamped = message.is_stamped;
  incoming.arrived = message.arrived;
  incoming.reassembly = Duration(message.reassembly_ns);
}

std::optional<std::uint8_t> Socket::expect_input(Awaited awaited) {
  const Connection* connection = awaited == Awaited::kMessage ? node_.find_connection(last_sender_)
                                 : last_flow_ != nullptr      ? last_flow_->connection
                                                              : nullptr;
  if (connection == nullptr || !connection->link().expect_input()) return std::nullopt;
  return connection->key().path;
}

bool Socket::peek(Incoming& first) {
  if (received_.empty()) return false;
  describe(received_.front(), first);
  ++context_.counters().recv_delivered;
  return true;
}

const Message* Socket::find_quiet_message() const {
  if (received_.size() < 2 || congested_ || received_bytes_ > options_.receive_limit ||
      congestion_lifted_ || fired_ports_ != 0 || !transfer_notices_.empty() ||
      !zerocopy_cookies_.empty()) {
    return nullptr;
  }
  const Message& first = received_.front();
  const bool is_plain =
      first.peer_event == PeerEvent::kNone && first.rdma_cookie == 0 && !first.is_stamped;
  return is_plain && !first.connection->is_stalled() ? &first : nullptr;
}

void Socket::consume() {
  const MessageRef message = received_.pop_front();
  message->connection->release(*message);
  if (message->peer_event == PeerEvent::kNone) received_footprint_ -= message->footprint();
  context_.counters().copy_to_user += message->length;
  context_.counters().recv_bytes_freed_fromsock += message->length;
  received_bytes_ -= message->length;
  if (congested_) {
    clear_if_drained();
  } else if (message->length > 0 && received_bytes_ > options_.receive_limit) {
    // The limit has been lowered. As in the kernel, that shows at the next change of the queue.
    congest_if_full(*message->connection, true);
  }
}

std::size_t Socket::take_transfer_notices(std::span<TransferNotice> into) {
  context_.schedule(*this);
  return take_oldest(transfer_notices_, into);
}

std::size_t Socket::take_zerocopy_cookies(std::span<std::uint32_t> into) {
  context_.schedule(*this);
  return take_oldest(zerocopy_cookies_, into);
}

std::uint64_t Socket::take_congestion_mask() { return std::exchange(fired_ports_, 0); }

void Socket::watch(Flow& flow) {
  if (options_.peer_timeout_ms == 0) {
    flow.reported = PeerEvent::kNone;
    flow.restart_is_news = false;
    return flow.ListHook<PeerWatch>::unlink();
  }
  flow.connection->watch().add(flow);
}

void Socket::report_peer(Flow& flow, PeerEvent event) {
  if (options_.peer_timeout_ms == 0) return;
  flow.restart_is_news |= event == PeerEvent::kRestarted;
  if (flow.restart_is_news && event == PeerEvent::kUp) event = PeerEvent::kRestarted;
  if (event == flow.reported) return;
  if (!add_event(*flow.connection, event)) return flow.connection->watch().report_when_heard();
  if (event == PeerEvent::kRestarted) flow.restart_is_news = false;
  flow.reported = event == PeerEvent::kRestarted ? PeerEvent::kUp : event;
}

bool Socket::add_event(Connection& connection, PeerEvent event, std::uint16_t port,
                       std::uint32_t dropped) {
  MessageRef notice = has_place_for_event() ? context_.pool().allocate(0) : nullptr;
  if (!notice) return false;
  notice->peer_event = event;
  notice->connection = &connection;
  notice->source_port = port;
  notice->rdma_cookie = dropped;
  if (keeper_ != nullptr && !keeper_->keep_received(*notice)) return false;
  add_received(std::move(notice));
  return true;
}

Result<std::uint64_t> Socket::register_region(const RegionRequest& request) {
  return node_.regions().add(*this, request);
}

Status Socket::free_region(std::uint64_t cookie, bool invalidate) {
  if (cookie == 0) {
    node_.regions().revoke_freed();
    return {};
  }
  const auto key = static_cast<std::uint32_t>(cookie);
  if (!node_.regions().owns(*this, key)) {
    return {EINVAL, "the cookie is not that of a region of this socket"};
  }
  node_.regions().free(key, invalidate);
  return {};
}

}  // namespace librds
