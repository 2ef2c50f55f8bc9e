// The events of the RDMA connection manager (CM), and what librds does about each.
//
// Every CM id has its own Attempt, so an event for an old id cannot reach the current connection.
// An attempt that fails only ends: the core decides when the next one starts. kActions says what an
// attempt does with an event, and answer_to_request what a link does with a peer's request.
#include <array>
#include <utility>

#include "transport/rdma/attempt.hpp"
#include "transport/rdma/connect_data.hpp"
#include "transport/rdma/link.hpp"
#include "transport/rdma/listener.hpp"
#include "transport/rdma/shortage.hpp"
#include "transport/rdma/transport.hpp"

namespace librds::rdma {
namespace {

using namespace std::chrono_literals;
using State = Attempt::State;

// The CM's own timeouts run to over a minute.
constexpr Duration kHandshakeLimit = 2s;
// The CM repeats a lost request only after 4 s. With the core's pause of under 1 s, this limit has
// a new one sent within 2 s. A peer that has answered later than this gets all of kHandshakeLimit.
constexpr Duration kPromptAnswerLimit = 800ms;
// Address resolution restarts at this interval. Linux asks for a neighbour three times, a second
// apart, and only a new resolution makes it ask again.
constexpr Duration kResolveSlice = 1100ms;
constexpr Duration kDisconnectLimit = 5min;

enum Action : std::uint8_t {
  kIgnore,
  kGetRoute,  // Set the service type, and resolve the route.
  kSetRoute,  // Set the service type, and copy the first id's route with our service level.
  kRetry,     // Repeat the step on the same id, or drop once the retries are used up.
  kRouted,    // Send the request, unless the service level takes a second id.
  kRequest,
  kConfirm,  // Check the reply, and establish.
  kUp,
  kEarlyUp,  // Data has come before ESTABLISHED.
  kRejected,
  kHungUp,   // Answer the peer's disconnect, or note the fate of ours.
  kSilence,  // Drop, but keep the id to hear a late answer.
  kLate,
  kDrop,
  kUnplug,  // Release everything on the device.
  kClose,
};

constexpr std::size_t kStates = static_cast<std::size_t>(State::kClosed);
constexpr Action _ = kIgnore;

// clang-format off
constexpr std::array<std::array<Action, kStates>, Event::kKinds> kActions{{
// Resolving  Resolving Resolving  Copying   Request-   Accept-    Estab-     Discon-   Overdue
// address    route     again      route     ing        ing        lished     necting
  {kGetRoute, _,        kSetRoute, _,        _,         _,         _,         _,        _     },  // ADDR_RESOLVED
  {kRetry,    _,        kRetry,    _,        _,         _,         _,         _,        _     },  // ADDR_ERROR
  {_,         kRouted,  _,         kRequest, _,         _,         _,         _,        _     },  // ROUTE_RESOLVED
  {_,         kRetry,   _,         kRetry,   _,         _,         _,         _,        _     },  // ROUTE_ERROR
  {_,         _,        _,         _,        _,         _,         _,         _,        _     },  // CONNECT_REQUEST
  {_,         _,        _,         _,        kConfirm,  _,         _,         _,        kLate },  // CONNECT_RESPONSE
  {_,         _,        _,         _,        _,         kUp,       _,         _,        _     },  // ESTABLISHED
  {kRejected, kRejected,kRejected, kRejected,kRejected, kRejected, kRejected, kClose,   kLate },  // REJECTED
  {kDrop,     kDrop,    kDrop,     kDrop,    kDrop,     kDrop,     kDrop,     _,        _     },  // CONNECT_ERROR
  {kDrop,     kDrop,    kDrop,     kDrop,    kDrop,     kDrop,     kDrop,     _,        _     },  // UNREACHABLE
  {kHungUp,   kHungUp,  kHungUp,   kHungUp,  kHungUp,   kHungUp,   kHungUp,   kHungUp,  kClose},  // DISCONNECTED
  {_,         _,        _,         _,        _,         _,         _,         kClose,   _     },  // TIMEWAIT_EXIT
  {kDrop,     kDrop,    kDrop,     kDrop,    kDrop,     kDrop,     kDrop,     _,        _     },  // ADDR_CHANGE
  {kUnplug,   kUnplug,  kUnplug,   kUnplug,  kUnplug,   kUnplug,   kUnplug,   kClose,   kClose},  // DEVICE_REMOVAL
  {_,         _,        _,         _,        _,         _,         _,         _,        _     },  // Any other
  {kDrop,     kDrop,    kDrop,     kDrop,    kDrop,     kDrop,     kDrop,     _,        _     },  // Queue-pair error
  {_,         _,        _,         _,        kDrop,     kEarlyUp,  _,         _,        _     },  // First data
  {kDrop,     kDrop,    kDrop,     kDrop,    kSilence,  kDrop,     _,         kClose,   kClose},  // Our own timer
}};
// clang-format on

enum class Answer : std::uint8_t {
  kYield,     // Abandon our own attempt, if any, and accept.
  kTieBreak,  // The requests have crossed: the smaller address's wins.
  // Accept the request beside the current attempt, which gives way only once the new one is
  // established. The peer may have restarted, but the request may also be a late one that it has
  // since abandoned.
  kChallenge,
};

Answer answer_to_request(const Attempt* current) {
  if (current == nullptr) return Answer::kYield;
  switch (current->state()) {
    case State::kRequesting: return Answer::kTieBreak;
    case State::kAccepting:
    case State::kEstablished: return Answer::kChallenge;
    default: return Answer::kYield;
  }
}

const char* name_of(State state) {
  static constexpr std::array kNames{"resolving the address",
                                     "resolving the route",
                                     "resolving again",
                                     "copying the route",
                                     "requesting",
                                     "accepting",
                                     "established",
                                     "disconnecting",
                                     "overdue",
                                     "closed"};
  return kNames[static_cast<std::size_t>(state)];
}

std::uint8_t service_level_of(std::uint8_t tos) { return tos & 0x0f; }

Text describe_failure(const Event& event, State state) {
  const Text cause = event.status < 0 ? concat(": ", errno_text(-event.status)) : Text();
  switch (event.kind) {
    case Event::Kind::kAddressError: return concat("cannot resolve the peer's address", cause);
    case Event::Kind::kRouteError: return concat("cannot resolve a route to the peer", cause);
    case Event::Kind::kUnreachable: return concat("the peer is unreachable", cause);
    case Event::Kind::kAddressChange: return concat("the address has moved to another port");
    case Event::Kind::kQueuePairError: return event.words;
    case Event::Kind::kTimeout:
      if (state == State::kAccepting)
        return concat("the peer did not confirm our reply within 2 s");
      return concat("resolving the peer's address or route never finished");
    default: return concat("connecting failed with ", name_of(event.kind), cause);
  }
}

Text describe_reject(const Event& event, std::uint16_t version) {
  Text text = concat("rejected with reason ", event.status);
  switch (event.status) {
    case kRejectTimeout: return concat(text, ": the peer gave up waiting");
    case kRejectNoListener: return concat(text, ": nothing listens for RDS at the peer");
    case kRejectStale: return concat(text, ": the peer remembers an earlier connection");
    case kRejectConsumer: break;
    default: return text;
  }
  return concat(
      text, ", value ", decode_reject_value(event.private_data()).value_or(0),
      suggests_older_version(event.private_data())
          ? concat(": the peer lacks version ", version_text(version), ", or was connecting too")
          : concat(": the peer is busy, or does not admit us"));
}

}  // namespace

// ---- An attempt ----

Attempt::Attempt(RdmaListener& listener, RdmaLink& link)
    : listener_(listener),
      context_(listener.node().context()),
      link_(&link),
      peer_(link.connection().peer()),
      tos_(link.connection().key().tos),
      path_(link.connection().key().path),
      timer_(context_.timers(), [this] { handle_timer(); }) {}

// A peer's last frames, or the cause of a failure, are handled before the event that they led to.
void Attempt::catch_up() {
  if (conduit_ != nullptr) conduit_->group().drain();
}

void Attempt::handle_event(Event& event) {
  context_.log().debug(listener_.node().address(), " -> ", peer_, " (rdma): ", name_of(event.kind),
                       ", status ", event.status, ", while ", name_of(state_));
  const auto kind = static_cast<std::size_t>(event.kind);
  switch (state_ == State::kClosed ? kIgnore : kActions[kind][static_cast<std::size_t>(state_)]) {
    case kIgnore:
      // ESTABLISHED normally follows the first data, so it does not count as stale.
      if (event.kind != Event::Kind::kEstablished) ++context_.counters().ib_stale_event;
      return;
    case kGetRoute: return handle_address(State::kResolvingRoute);
    case kSetRoute: return handle_address(State::kCopyingRoute);
    case kRetry: return retry_step(event);
    case kRouted: return handle_route();
    case kRequest: return send_request();
    case kConfirm: return handle_response(event);
    case kEarlyUp: id_->notify_established(); [[fallthrough]];
    case kUp: return come_up();
    case kRejected: return handle_reject(event);
    case kHungUp: return handle_disconnect(event);
    case kSilence: return handle_silence();
    case kLate: return handle_late_answer();
    case kDrop: return drop(describe_failure(event, state_));
    case kUnplug: return listener_.transport().handle_device_removal(*listener_.adapter(), {});
    case kClose: return close();
  }
}

void Attempt::handle_timer() {
  if (state_ == State::kClosed) return listener_.remove_attempt(*this);
  Event event{Event::Kind::kTimeout};
  handle_event(event);
}

void Attempt::enter(State state) {
  state_ = state;
  retries_ = 0;
  switch (state) {
    case State::kRequesting: return timer_.start(kPromptAnswerLimit);
    case State::kOverdue: return timer_.start(kHandshakeLimit - kPromptAnswerLimit);
    case State::kAccepting: return timer_.start(kHandshakeLimit);
    case State::kDisconnecting: return timer_.start(kDisconnectLimit);
    case State::kClosed: return timer_.start({});
    default: return timer_.stop();
  }
}

bool Attempt::check(const Status& status) {
  if (!status.ok()) drop(status.text());
  return status.ok();
}

// ---- Resolving ----

void Attempt::connect(std::uint16_t version) {
  info_.version = version;
  start_id(State::kResolvingAddress);
}

void Attempt::start_id(State state) {
  auto id = or_no_memory([&] { return listener_.transport().fabric().create_id(); });
  if (!check(id.status())) return;
  id_ = std::move(*id);
  id_->target = this;
  enter(state);
  begin_try();
}

void Attempt::begin_try() {
  try_ends_ = context_.now() + context_.settings().resolve_timeout;
  take_step();
}

void Attempt::take_step() {
  const Duration left = try_ends_ - context_.now();
  timer_.start(left + kHandshakeLimit);
  slice_ends_ = kNever;
  if (state_ == State::kResolvingRoute) {
    check(id_->resolve_route(left));
  } else if (state_ == State::kCopyingRoute) {
    check(id_->copy_route(*first_id_, service_level_of(tos_)));
  } else {
    // The kernel's clock is coarser than ours, so its slice may end a little early.
    if (left > kResolveSlice) slice_ends_ = context_.now() + kResolveSlice * 9 / 10;
    check(id_->resolve_address(listener_.node().address(), {peer_, service_port(peer_)},
                               std::min(left, kResolveSlice)));
  }
}

void Attempt::retry_step(const Event& event) {
  if (context_.now() >= slice_ends_ && context_.now() < try_ends_) return take_step();
  if (retries_++ < context_.settings().resolve_retries) return begin_try();
  drop(describe_failure(event, state_));
}

void Attempt::handle_address(State next) {
  // The service type is set even for TOS 0, because RoCE would otherwise use the port's default.
  if ((tos_ != 0 || !context_.settings().ib_fabric_qos) && !check(id_->set_service_type(tos_)))
    return;
  id_->set_ack_timeout(context_.settings().ib_ack_timeout);
  enter(next);
  begin_try();
}

void Attempt::handle_route() {
  if (context_.settings().ib_fabric_qos || id_->route().service_level == service_level_of(tos_)) {
    return send_request();
  }
  // Another service level needs a second id: the kernel takes a path from us only for an id that
  // has not resolved one.
  first_id_ = std::move(id_);
  first_id_->target = nullptr;
  start_id(State::kResolvingAgain);
}

// ---- The handshake ----

Status Attempt::create_conduit() {
  const CmId::Route route = id_->route();
  Adapter& adapter = *listener_.adapter();
  if (route.device != adapter.device().name().view()) {
    return {ENETUNREACH, concat("the route to the peer leaves by ", route.device,
                                ", but the address is on ", adapter.device().name())};
  }
  const auto conduit = or_no_memory([&] { return adapter.create_conduit(*id_, *this); });
  if (!conduit.ok()) return conduit.status();
  conduit_ = *conduit;
  info_.service_level = route.service_level;
  info_.local_gid = route.local_gid;
  info_.remote_gid = route.remote_gid;
  info_.max_send_wr = conduit_->send_depth();
  info_.max_recv_wr = conduit_->group().receive_depth();
  info_.max_send_sge = 1;
  return {};
}

void Attempt::send_request() {
  first_id_.reset();
  if (!check(create_conduit())) return;
  const auto data =
      encode(make_connect_data(listener_.node().address(), peer_, info_.version, tos_, path_));
  enter(State::kRequesting);
  check(id_->connect(conduit_->queue_pair(), data.bytes(), context_.settings().ib_retry_count));
}

void Attempt::accept(std::unique_ptr<CmId> request, std::uint16_t version) {
  id_ = std::move(request);
  id_->target = this;
  info_.version = version;
  enter(State::kAccepting);
  Status status = create_conduit();
  if (status.ok()) {
    const auto data = encode(make_connect_data(listener_.node().address(), peer_, version, tos_));
    id_->set_ack_timeout(context_.settings().ib_ack_timeout);
    conduit_->note_paired();
    status = id_->accept(conduit_->queue_pair(), data.bytes(), context_.settings().ib_retry_count);
  }
  if (!status.ok()) id_->reject(encode(Refusal::kNotNow));
  if (check(status)) context_.log().debug(link_->connection(), ": accepted a request");
}

void Attempt::handle_response(const Event& event) {
  const ConnectData reply = decode_connect_data(event.private_data(), peer_.is_ipv4());
  if (!reply.is_absent()) info_.version = reply.version;
  if (info_.version < kVersion31) {
    return drop(concat("the peer replied with version ", version_text(info_.version),
                       ", and the oldest that librds speaks is 3.1"));
  }
  conduit_->note_paired();
  if (check(id_->establish(conduit_->queue_pair(), context_.settings().ib_retry_count))) come_up();
}

void Attempt::come_up() {
  enter(State::kEstablished);
  context_.log().debug(link_->connection(), ": the queue pair is up at version ",
                       version_text(info_.version));
  link_->handle_established(*this);
}

void Attempt::handle_reject(const Event& event) {
  ++context_.counters().ib_rejected;
  // Some kernels refuse 3.1 together with a TOS.
  if (state_ == State::kRequesting && tos_ == 0 && event.status == kRejectConsumer &&
      suggests_older_version(event.private_data())) {
    link_->downgrade();
  }
  drop(describe_reject(event, info_.version));
  close();
}

void Attempt::handle_silence() {
  RdmaLink& link = *link_;
  if (waited_longer_) {
    link.set_peer_is_slow(false);
    return drop("the peer did not answer our request within 2 s");
  }
  waited_longer_ = link.peer_is_slow();
  if (waited_longer_) return timer_.start(kHandshakeLimit - kPromptAnswerLimit);
  leave_link();
  enter(State::kOverdue);
  link.handle_ended(*this, "the peer did not answer our request within 0.8 s");
}

void Attempt::handle_late_answer() {
  if (Connection* connection =
          listener_.node().find_connection({peer_, TransportKind::kRdma, tos_, path_})) {
    static_cast<RdmaLink&>(connection->link()).set_peer_is_slow(true);
  }
  close();
}

// ---- Ending ----

void Attempt::handle_disconnect(const Event& event) {
  const bool timed_out = event.status == -ETIMEDOUT;
  if (timed_out) {
    ++context_.counters().ib_disconnect_timeout;
    context_.log().warning(listener_.node().address(), " -> ", peer_,
                           " (rdma): our disconnect request went unanswered");
  }
  drop(timed_out ? "our disconnect request went unanswered" : "the peer disconnected");
  close();
}

void Attempt::drop(std::string_view reason) {
  RdmaLink* link = link_;
  abandon();
  if (link != nullptr) link->handle_ended(*this, reason);
}

void Attempt::leave_link() {
  link_ = nullptr;
  if (conduit_ != nullptr) std::exchange(conduit_, nullptr)->close();
}

void Attempt::abandon() {
  if (link_ == nullptr) return;
  leave_link();
  if (state_ != State::kEstablished || !id_->disconnect().ok()) return close();
  // The id is kept only to learn how the disconnect ends. The link reconnects meanwhile.
  enter(State::kDisconnecting);
  listener_.handle_disconnecting(*this);
}

void Attempt::close() {
  if (state_ == State::kClosed) return;
  id_.reset();
  first_id_.reset();
  ListHook<Disconnecting>::unlink();
  enter(State::kClosed);
}

// ---- A peer's request ----

void RdmaListener::handle_event(Event& event) {
  switch (event.kind) {
    case Event::Kind::kConnectRequest: return handle_request(event);
    case Event::Kind::kDeviceRemoval: return transport_.handle_device_removal(*adapter_, {});
    case Event::Kind::kAddressChange: return stop_listening(describe_failure(event, {}));
    default: ++node_.context().counters().ib_stale_event;
  }
}

void RdmaListener::handle_request(Event& event) {
  Context& context = node_.context();
  CmId& id = *event.request;
  const Address& local = node_.address();
  Address peer = id.route().peer;
  if (peer.is_link_local() && local.scope != 0) peer.scope = local.scope;

  const ConnectData request = decode_connect_data(event.private_data(), local.is_ipv4());
  const auto version = negotiate_version(request, context.settings().protocol_version);
  if (!version) {
    context.log().info(local, " rejected version ", version_text(request.version), " from ", peer);
    return id.reject(encode(Refusal::kVersion));
  }
  const bool claims_hold = request.is_absent() || (request.source.bytes == peer.bytes &&
                                                   request.destination.bytes == local.bytes);
  if (!claims_hold || peer == local || peer.is_ipv4() != local.is_ipv4() || !peer.is_unicast()) {
    context.log().warning(local, " rejected a request from ", peer, " that claims to be from ",
                          request.source, " to ", request.destination);
    return id.reject(encode(Refusal::kNotNow));
  }
  const auto connection = or_no_memory([&] {
    return node_.admit({peer, TransportKind::kRdma, request.tos, request.path});
  });
  if (!connection.ok()) return id.reject(encode(Refusal::kNotNow));
  static_cast<RdmaLink&>((*connection)->link()).handle_request(std::move(event.request), *version);
}

void RdmaLink::handle_request(std::unique_ptr<CmId> request, std::uint16_t version) {
  const Answer answer = answer_to_request(current_);
  if (answer == Answer::kTieBreak) {
    ++connection_.context().counters().ib_connect_raced;
    if (listener_.node().address() < connection_.peer()) {
      return request->reject(encode(Refusal::kNotNow));
    }
  }
  Attempt* accepting = listener_.add_attempt(*this);
  if (accepting == nullptr) return request->reject(encode(Refusal::kNotNow));
  Attempt*& place = answer == Answer::kChallenge ? challenger_ : current_;
  if (place != nullptr) place->abandon();
  if (current_ == nullptr) connection_.handle_link_connecting();
  place = accepting;
  place->accept(std::move(request), version);
}

}  // namespace librds::rdma
