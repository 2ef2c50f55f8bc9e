// A connection's life: attempts, backoff, the greeting, and watching the peer.
#include "rds/core/connection.hpp"

#include <algorithm>

#include "rds/core/node.hpp"
#include "rds/core/socket.hpp"

namespace librds {
namespace {

constexpr std::chrono::seconds kUnreachableAfter{5};
constexpr std::chrono::milliseconds kShortestForgetCheck{500};
constexpr std::chrono::seconds kLongestSilence{1};
// With nothing to say, a connection calls this many times less often.
constexpr int kIdleBackoffFactor = 16;
constexpr int kHeartbeatsPerTimeout = 4;
constexpr std::chrono::milliseconds kShortageDelay{10};

}  // namespace

Connection::Connection(Node& node, const ConnectionKey& key, const PeerHistory& history)
    : node_(node),
      context_(node.context()),
      key_(key),
      history_(history),
      // Above every number of an earlier life, so that no peer takes new messages for duplicates.
      next_tx_(std::max<std::int64_t>(context_.wall_time().count(), 1)),
      backoff_ceiling_(context_.settings().reconnect_min_delay),
      retry_timer_(context_.timers(), [this] { handle_retry_timer(); }),
      down_timer_(context_.timers(), [this] { handle_down_timer(); }),
      ack_timer_(context_.timers(), [this] { handle_ack_timer(); }),
      watch_timer_(context_.timers(), [this] { handle_watch_timer(); }),
      link_(node.listener(key.transport)->make_link(*this)) {
  begin_outage();
}

Connection::~Connection() {
  link_.reset();
  if (peer_is_calling_) node_.count_handshake(-1);
  while (!flows_.empty()) flows_.front().socket.forget(flows_.front());
}

Text Connection::to_string() const {
  const Text tos = key_.tos == 0 ? Text() : concat(", TOS ", key_.tos);
  return concat(node_.address(), " -> ", peer(), " (", name_of(key_.transport), tos, ")");
}

void Connection::set_state(State state) {
  state_ = state;
  retry_timer_.stop();
  connect_due_ = false;
  if ((state == State::kUp || state == State::kDown) && std::exchange(peer_is_calling_, false)) {
    node_.count_handshake(-1);
  }
}

void Connection::begin_outage() {
  down_since_ = context_.now();
  down_timer_.start(std::min<Duration>(kUnreachableAfter, context_.settings().forget));
  node_.list_as_down(*this);
}

void Connection::handle_link_connecting() {
  if (state_ != State::kDown) return;
  set_state(State::kConnecting);
  peer_is_calling_ = true;
  node_.count_handshake(1);
}

void Connection::handle_link_up() {
  if (state_ >= State::kGreeting) handle_link_down("the link was replaced");
  handle_link_connecting();
  set_state(State::kGreeting);
  per_link_.map_due = true;
  retry_timer_.start(context_.settings().handshake_timeout);
  request_transmit();
}

void Connection::handle_link_down(std::string_view reason) {
  if (state_ == State::kDown) return;
  const bool was_up = state_ == State::kUp;
  set_state(State::kDown);
  ++context_.counters().conn_reset;
  drop_due_ = false;
  if (!std::exchange(reason_is_ours_, false) && !reason.empty()) last_error_ = reason;
  requeue_unacked();
  per_link_ = {};
  features_ = 0;
  ack_timer_.stop();

  if (!was_up) {
    context_.log().debug(*this, ": attempt failed: ", last_error_);
    return schedule_retry();
  }
  context_.log().info(*this, " is down: ", last_error_);
  begin_outage();
  backoff_ceiling_ = context_.settings().reconnect_min_delay;
  if (link_->traits().opens_link || needs_link()) retry_timer_.start(Duration::zero());
}

void Connection::handle_knock() { connect_soon(); }

RDS_COLD void Connection::connect_soon() {
  if (state_ != State::kDown) return;
  connect_due_ = true;
  context_.schedule(*this);
}

RDS_COLD void Connection::drop(std::string_view reason) {
  if (state_ == State::kDown) return;
  last_error_ = reason;
  reason_is_ours_ = true;
  drop_due_ = true;
  context_.schedule(*this);
}

void Connection::request_transmit() {
  if (state_ >= State::kGreeting) context_.schedule(*this);
}

void Connection::do_pending_work() {
  try {
    if (std::exchange(drop_due_, false)) link_->disconnect();
    if (connect_due_) {
      set_state(State::kConnecting);
      link_->connect();
    }
    if (state_ >= State::kGreeting) link_->transmit();
  } catch (const std::bad_alloc&) {
    // The link may have lost a frame that counts as sent, so it must carry no later one.
    ++context_.counters().recv_no_memory;
    drop_due_ = state_ != State::kDown;
    retry_timer_.start(kShortageDelay);
  }
}

bool Connection::has_user_messages() const {
  return unsent_.size() + unacked_.size() > control_messages_;
}

bool Connection::needs_link() const {
  // A kernel with the larger address knocks only once for each send, so it has to be called back.
  const bool kernel_waits = history_.kind == PeerKind::kPlain &&
                            link_->traits().kernels_use_probes && link_->traits().opens_link;
  return has_user_messages() || peer_map_.any() || watch_timer_.running() || kernel_waits;
}

void Connection::schedule_retry() {
  const bool needed = needs_link();
  if (!needed && !link_->traits().opens_link) return;
  const Duration limit =
      context_.settings().reconnect_max_delay * (needed ? 1 : kIdleBackoffFactor);
  const Duration ceiling = std::min(backoff_ceiling_, limit);
  retry_timer_.start(Duration(context_.random() % ceiling.count()));
  backoff_ceiling_ = 2 * ceiling;
}

void Connection::handle_retry_timer() {
  if (state_ == State::kDown) return connect_soon();
  if (drop_due_) return context_.schedule(*this);
  if (state_ == State::kUp) return check_silence();
  ++context_.counters().limit_handshake_time;
  drop(
      "the peer sent no congestion map within RDS_HANDSHAKE_TIMEOUT_MS; it may be stopped, or "
      "may not speak RDS");
}

// RDMA has no keepalive, so only a send shows that the peer's host has died. Without one, a socket
// could wait for ever for an ack or a map, even after the peer has come back.
void Connection::await_peer() {
  if (link_->traits().has_keepalive || retry_timer_.running()) return;
  retry_timer_.start(kLongestSilence);
}

void Connection::check_silence() {
  if (unacked_.empty() && !peer_map_.any()) return;
  if (context_.now() - last_heard_ >= kLongestSilence) request_ack();
  await_peer();
}

bool Connection::can_be_forgotten() const {
  return state_ <= State::kConnecting && !peer_is_calling_ && !has_user_messages() &&
         held_bytes_ == 0 && transfers_.empty();
}

void Connection::handle_down_timer() {
  const Duration down_for = context_.now() - down_since_;
  const Duration forget = context_.settings().forget;
  // An attempt is left to finish, because it may be the answer to a knock.
  const bool is_resting = state_ == State::kDown && !connect_due_;
  if (down_for >= forget && is_resting && can_be_forgotten()) return node_.forget(*this);
  if (down_for >= kUnreachableAfter && has_user_messages() &&
      !std::exchange(warned_unreachable_, true)) {
    context_.log().warning(*this, " is unreachable, and its messages wait: ",
                           last_error_.empty() ? "the peer does not answer" : last_error_.view());
  }
  down_timer_.start(std::clamp<Duration>(forget, kShortestForgetCheck, kUnreachableAfter));
}

std::uint32_t Connection::offered_features() const {
  using wire::Feature;
  const auto bit = [](Feature feature) { return static_cast<std::uint32_t>(feature); };
  const bool packs = link_->traits().packs_frames;
  return bit(Feature::kTcpAcks) | bit(Feature::kHeartbeats) | (packs ? bit(Feature::kPacking) : 0);
}

RDS_COLD void Connection::handle_first_frame(const wire::Header& header) {
  std::optional<wire::Greeting> greeting;
  if (header.is_congestion_map()) greeting = wire::decode_extensions(header.extensions).greeting;
  const PeerKind kind = greeting ? PeerKind::kLibrds : PeerKind::kPlain;
  if (history_.kind != PeerKind::kUnknown &&
      (kind != history_.kind || (greeting && greeting->incarnation != history_.life))) {
    handle_peer_restart();
  }
  history_.kind = kind;
  if (greeting) {
    history_.life = greeting->incarnation;
    features_ = greeting->features & offered_features();
  }

  set_state(State::kUp);
  ++times_up_;
  ++context_.counters().conn_established;
  down_timer_.stop();
  ListHook<Node>::unlink();
  if (std::exchange(warned_unreachable_, false))
    context_.log().warning(*this, " is reachable again");
  context_.log().info(*this, " is up; the peer is ", greeting ? "librds" : "plain RDS");

  if (link_->traits().kernels_use_probes && !has_feature(wire::Feature::kTcpAcks)) {
    per_link_.ack_source = AckSource::kPongs;
    introduce();
  }
  pause_if_full();
  request_transmit();
}

void Connection::handle_peer_restart() {
  const auto was_for_earlier_life = [](const Message& message) {
    return message.sequence != 0 || message.flow == nullptr;
  };
  unsent_.extract_if(was_for_earlier_life, [this](MessageRef message) {
    if (message->flow != nullptr) ++context_.counters().send_drop_restarted;
    finish(std::move(message), TransferStatus::kDropped);
  });
  probes_in_flight_ = 0;
  introduced_ = false;
  peer_answers_probes_ = false;
  report_restart();
}

void Connection::report_restart() {
  ++context_.counters().peer_restarted;
  context_.log().info(*this, ": the peer has restarted");
  history_ = {history_.kind};
  for (Flow& flow : flows_) flow.socket.report_peer(flow, PeerEvent::kRestarted);
}

void Connection::handle_heard() {
  last_heard_ = context_.now();
  if (!flows_await_peer_) return;
  flows_await_peer_ = false;
  for (Flow& flow : flows_) flow.socket.report_peer(flow, PeerEvent::kUp);
}

void Connection::update_watch() {
  flows_await_peer_ = true;
  if (!watch_timer_.running() || watch_due_ > context_.now()) watch_due_ = context_.now();
  watch_timer_.start(Duration::zero());
}

void Connection::handle_watch_timer() {
  const Time now = context_.now();
  // The silence is then of our own making.
  if (per_link_.paused) last_heard_ = now;
  Duration interval = Duration::max();
  Duration next_check = Duration::max();
  for (Flow& flow : flows_) {
    const Duration timeout = flow.socket.peer_timeout();
    if (timeout == Duration::zero()) continue;
    interval = std::min(interval, timeout / kHeartbeatsPerTimeout);
    // While this process was stopped it asked nothing, so that time is not the peer's silence.
    if (const Duration late = now - watch_due_; late > timeout / kHeartbeatsPerTimeout) {
      flow.watched_since = std::min(now, std::max(last_heard_, flow.watched_since) + late);
      flows_await_peer_ = true;
    }
    const Duration left = std::max(last_heard_, flow.watched_since) + timeout - now;
    if (left > Duration::zero()) {
      next_check = std::min(next_check, left);
    } else {
      flow.socket.report_peer(flow, PeerEvent::kDown);
    }
    flows_await_peer_ |= flow.reported != PeerEvent::kUp;
  }
  if (interval == Duration::max()) return;
  watch_timer_.start(std::min(interval, next_check));
  watch_due_ = watch_timer_.deadline();
  if (flows_await_peer_ || now - last_heard_ >= interval) request_ack();
}

}  // namespace librds
