// A connection's life: attempts, a link that is up, and being forgotten.
#include "rds/core/connection.hpp"

#include <algorithm>
#include <cassert>

#include "rds/base/allocation.hpp"
#include "rds/core/node.hpp"
#include "rds/core/socket.hpp"

namespace librds {
namespace {

constexpr std::chrono::seconds kUnreachableAfter{5};
constexpr std::chrono::milliseconds kShortestForgetCheck{500};
constexpr std::chrono::seconds kLongestSilence{1};
constexpr std::chrono::milliseconds kShortageDelay{10};
// A link that ends sooner, without having moved a message, counts as a failed attempt.
constexpr std::chrono::seconds kShortestGoodLink{1};
constexpr std::chrono::milliseconds kIdleAfter{100};
// A peer that closed an idle link calls when its ports clear. In case it has died, it is asked too.
constexpr std::chrono::seconds kAskCongestedPeerAfter{5};
constexpr std::chrono::seconds kTimeBetweenShortageWarnings{30};
constexpr std::string_view kClosedIdle = "closed while idle, to save a descriptor";

}  // namespace

Connection::Connection(Node& node, const ConnectionKey& key, const PeerHistory& history,
                       Connection* first)
    : node_(node),
      context_(node.context()),
      key_(key),
      first_(first != nullptr ? *first : *this),
      history_(history),
      // Numbers start above all those of an earlier life, so that no peer takes new messages for
      // duplicates.
      next_tx_(std::max<std::int64_t>(context_.wall_time().count(), 1)),
      watch_(*this, context_.timers()),
      backoff_(context_.settings(), context_.crowd_sizes()),
      retry_timer_(context_.timers(), [this] { handle_retry_timer(); }),
      down_timer_(context_.timers(), [this] { handle_down_timer(); }),
      ack_timer_(context_.timers(), [this] { handle_ack_timer(); }),
      link_(node.listener(key.transport)->make_link(*this)) {
  if (!is_first_path()) paths().add(*this);
  begin_outage();
}

Connection::~Connection() {
  link_.reset();
  if (peer_is_calling_) node_.count_handshake(-1);
  assert(!paths_.has_further());
  if (!is_first_path()) paths().remove(*this);
  forget_peer_map();
  while (!flows_.empty()) flows_.front().socket.forget(flows_.front());
}

Text Connection::to_string() const {
  const Text tos = key_.tos == 0 ? Text() : concat(", TOS ", key_.tos);
  const Text path = is_first_path() ? Text() : concat(", path ", key_.path);
  return concat(node_.address(), " -> ", peer(), " (", name_of(key_.transport), tos, path, ")");
}

// ---- Attempts ----

void Connection::set_state(State state) {
  if (state == State::kUp) {
    milestones_.connected = context_.wall_time();
  } else if (state_ == State::kUp) {
    milestones_.lost = context_.wall_time();
    milestones_.attempts = 0;
  } else if (state_ == State::kDown) {
    milestones_.attempted = context_.wall_time();
    ++milestones_.attempts;
  }
  state_ = state;
  if (record_ != nullptr) record_->is_up = state == State::kUp;
  retry_timer_.stop();
  connect_due_ = awaits_invitation_ = is_invited_ = false;
  if ((state == State::kUp || state == State::kDown) && std::exchange(peer_is_calling_, false)) {
    node_.count_handshake(-1);
  }
}

void Connection::begin_outage() {
  changed_at_ = context_.now();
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
  assert(unacked_.empty() && transfers_.empty());
  handle_link_connecting();
  set_state(State::kGreeting);
  per_link_.map_due = true;
  retry_timer_.start(context_.settings().handshake_timeout);
  request_transmit();
  if (!node_.has_address()) handle_address_change();
}

void Connection::handle_link_down(std::string_view reason, Failure failure) {
  if (state_ == State::kDown) return;
  const bool was_up = state_ == State::kUp;
  const bool has_worked = was_up && (per_link_.has_moved_message || was_closed_idle_ ||
                                     context_.now() - changed_at_ >= kShortestGoodLink);
  set_state(State::kDown);
  ++context_.counters().conn_reset;
  drop_due_ = false;
  if (!std::exchange(reason_is_ours_, false) && !reason.empty()) last_error_ = reason;
  last_failure_ = failure;
  requeue_unacked();
  per_link_ = {};
  ack_timer_.stop();

  if (!was_up) {
    context_.log().debug(*this, ": attempt failed: ", last_error_);
    if (!is_first_path()) paths().handle_failed_attempt(*this);
    return schedule_retry();
  }
  context_.log().info(*this, " is down: ", last_error_);
  begin_outage();
  if (is_first_path()) paths_.handle_first_down(was_closed_idle_);
  if (!has_worked) return schedule_retry();
  backoff_.reset();
  rest();
  if (wants_link()) retry_timer_.start(Duration::zero());
}

void Connection::handle_knock() { connect_soon(); }

RDS_COLD void Connection::connect_soon() {
  // An attempt that began with nothing waiting for it is hurried from now on.
  if (state_ == State::kConnecting || state_ == State::kGreeting) join_crowd();
  if (state_ != State::kDown) return;
  was_closed_idle_ = false;
  if (!node_.may_have_links()) return;
  if (!is_first_path() && !paths().can_be_asked_for()) {
    is_called_for_ = true;
    backoff_.leave_crowd();
    return first_.connect_soon();
  }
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

RDS_COLD void Connection::distrust_link(std::string_view reason) {
  per_link_.is_untrusted = true;
  drop(reason);
}

void Connection::handle_address_change() {
  if (!node_.has_address()) {
    connect_due_ = false;
    last_error_ = "the node's address has left this machine";
    return drop(Text(last_error_));
  }
  backoff_.reset();
  if (wants_link()) connect_soon();
}

void Connection::request_transmit() {
  if (state_ >= State::kGreeting) context_.schedule(*this);
}

void Connection::handle_notice_due() {
  if (was_closed_idle_) connect_soon();
  request_transmit();
}

RDS_COLD void Connection::report_shortage() {
  if (context_.now() < next_shortage_warning_) return;
  next_shortage_warning_ = context_.now() + kTimeBetweenShortageWarnings;
  context_.log().warning(*this, " is stalled: this process is out of memory; nothing is lost");
}

void Connection::do_pending_work() {
  const auto work = [this] {
    if (std::exchange(drop_due_, false)) link_->disconnect();
    if (connect_due_) {
      const bool is_invited = is_invited_;
      set_state(State::kConnecting);
      join_crowd();
      is_first_path() ? link_->connect() : attempt_further_path(is_invited);
    }
    if (state_ >= State::kGreeting) link_->transmit();
    if (!unsent_.empty() && state_ == State::kUp) unsent_.handle_backlog();
  };
  if (try_allocating(work)) return;
  // The link may have lost a frame that counts as sent, so it must carry no later one.
  ++context_.counters().recv_no_memory;
  report_shortage();
  drop_due_ = state_ != State::kDown;
  retry_timer_.start(kShortageDelay);
}

bool Connection::has_user_messages() const {
  return unsent_.size() + unacked_.size() > own_messages_;
}

void Connection::add_claim() {
  ++claims_;
  connect_soon();
}

bool Connection::needs_link() const {
  if (has_user_messages() || claims_ > 0 || paths_.need_first()) return true;
  // A link that was closed while idle can stay down: a PeerWatch reconnects for each heartbeat, and
  // the peer reconnects when its ports clear.
  if (was_closed_idle_) {
    return notices_.has_changes() || (own_messages_ > 0 && !port_watchers_.empty());
  }
  // A kernel with the larger address knocks only once for each send, so it has to be called back.
  const LinkTraits traits = link_->traits();
  const bool kernel_waits =
      history_.kind == PeerKind::kPlain && traits.kernels_use_probes && traits.opens_link;
  // No knock gets through a gateway, so the peer may have messages and no way to say so.
  const bool peer_cannot_knock = traits.opens_link && nat_check_.has_seen_nat();
  return peer_map_.any() || watch_.is_running() || port_watch_.is_running() || kernel_waits ||
         peer_cannot_knock;
}

bool Connection::wants_link() const {
  if (!is_first_path()) return needs_link() || is_called_for_;
  return needs_link() || (link_->traits().opens_link && !was_closed_idle_);
}

void Connection::join_crowd() {
  using enum Backoff::Crowd;
  const bool is_lost = times_up_ > 0 && last_failure_ != Failure::kNothingListens;
  backoff_.join(!needs_link() ? kIdle : is_lost ? kLost : kAbsent);
}

void Connection::schedule_retry() {
  if (!wants_link() || !node_.may_have_links()) return rest();
  join_crowd();
  retry_timer_.start(backoff_.next_delay(context_.random()));
}

void Connection::rest() {
  backoff_.leave_crowd();
  if (was_closed_idle_ && peer_map_.any()) retry_timer_.start(kAskCongestedPeerAfter);
}

void Connection::handle_retry_timer() {
  if (state_ == State::kDown) return connect_soon();
  if (drop_due_) return context_.schedule(*this);
  if (state_ == State::kUp) return was_closed_idle_ ? drop(kClosedIdle) : check_silence();
  if (state_ == State::kConnecting && !is_first_path()) {
    return drop("the path was asked for on path 0, and no link came of it");
  }
  ++context_.counters().limit_handshake_time;
  drop(
      "the peer sent no congestion map within RDS_HANDSHAKE_TIMEOUT_MS; it may be stopped, or "
      "may not speak RDS");
}

// ---- A link that is up ----

// RDMA has no keepalive, so only a send shows that the peer's host has died. Without one, a socket
// could wait for ever for an ack or a map, even after the peer has come back.
void Connection::await_peer() {
  if (retry_timer_.running() || link_->traits().has_keepalive) return;
  retry_timer_.start(kLongestSilence);
}

void Connection::check_silence() {
  if (unacked_.empty() && !peer_map_.any()) return;
  if (context_.now() - watch_.last_heard() >= kLongestSilence) request_ack();
  await_peer();
}

void Connection::handle_black_hole(bool is_black_holed) {
  if (state_ != State::kUp || per_link_.is_black_holed == is_black_holed) return;
  per_link_.is_black_holed = is_black_holed;
  if (is_black_holed) {
    ++context_.counters().conn_black_holed;
    backoff_.join(Backoff::Crowd::kLost);
    last_error_ =
        "nothing gets through to the peer's machine: it is down, or the network is parted";
    context_.log().warning(*this, " is black-holed: ", last_error_);
    if (!is_first_path()) paths().handle_black_hole();
  } else {
    backoff_.leave_crowd();
    context_.log().warning(*this, " is reachable again");
  }
  // The link that replaces this one then says that the peer is back.
  warned_unreachable_ = is_black_holed;
}

bool Connection::close_if_idle() {
  // A kernel would call back at once, and so would a librds that cannot be told why the link ends.
  const bool stays_away = history_.kind == PeerKind::kLibrds &&
                          (has_feature(wire::Feature::kControlFrames) ||
                           (link_->traits().opens_link && !needs_link() && notices_.empty()));
  // No knock gets through a gateway, so the peer outside it could never have the link back.
  if (state_ != State::kUp || was_closed_idle_ || !stays_away || nat_check_.has_seen_nat() ||
      has_user_messages() || paths_.need_first() ||
      context_.now() - watch_.last_heard() < kIdleAfter) {
    return false;
  }
  ++context_.counters().conn_closed_idle;
  was_closed_idle_ = true;
  per_link_.farewell_due = has_feature(wire::Feature::kControlFrames);
  request_transmit();
  // The link is dropped once the flush has written the farewell.
  retry_timer_.start(std::chrono::microseconds(100));
  return true;
}

// ---- Being forgotten ----

bool Connection::can_be_forgotten() const {
  // A further path's sockets would have to share the first path until that next comes up.
  if (paths_.has_further() ||
      (!is_first_path() && !flows_.empty() && first_.state_ == State::kUp)) {
    return false;
  }
  return state_ <= State::kConnecting && !peer_is_calling_ && !has_user_messages() &&
         held_bytes_ == 0 && transfers_.empty() && claims_ == 0 && !fallback_.is_in_use();
}

void Connection::handle_down_timer() {
  const Duration down_for = context_.now() - changed_at_;
  const Duration forget = context_.settings().forget;
  // An attempt is left to finish, because it may be the answer to a knock.
  const bool is_resting = state_ == State::kDown && !connect_due_;
  if (down_for >= forget && is_resting && can_be_forgotten() && node_.forget(*this)) return;
  if (down_for >= kUnreachableAfter && has_user_messages() &&
      !std::exchange(warned_unreachable_, true)) {
    context_.log().warning(*this, " is unreachable, and its messages wait: ",
                           last_error_.empty() ? "the peer does not answer" : last_error_.view());
  }
  down_timer_.start(std::clamp<Duration>(forget, kShortestForgetCheck, kUnreachableAfter));
}

}  // namespace librds
