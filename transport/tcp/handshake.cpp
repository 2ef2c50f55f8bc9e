#include "transport/tcp/handshake.hpp"

#include <algorithm>

#include "rds/base/allocation.hpp"
#include "transport/tcp/frame_parser.hpp"
#include "transport/tcp/listener.hpp"
#include "transport/tcp/patience.hpp"

namespace librds::tcp {
namespace {

constexpr std::chrono::milliseconds kReviewDelay{10};
// An exempt peer's knock counts as a plain one if it has neither spoken nor ended by then.
constexpr std::chrono::milliseconds kLongestSilentKnock{250};

}  // namespace

Handshake::Handshake(TcpListener& listener)
    : listener_(listener),
      node_(listener.node()),
      network_(listener.network()),
      security_(listener.security()),
      timer_(node_.context().timers(), [this] { handle_timer(); }) {}

void Handshake::start(OwnedSocket accepted, const Address& peer, bool is_knock) {
  stream.socket = std::move(accepted);
  peer_ = peer;
  is_knock_ = is_knock;
  is_counted_ = !is_knock || security_ != nullptr;
  if (is_counted_) node_.count_handshake(1);
  started_ = node_.context().now();
  deadline_ = started_ + node_.context().settings().handshake_timeout;
  if (security_ != nullptr) {
    stage_ = Stage::kFirstByte;
    if (is_knock && security_->is_exempt(peer)) deadline_ = started_ + kLongestSilentKnock;
  } else if (is_knock) {
    network_.shutdown(stream.socket.get(), Shutdown::kSending);
  }
  watch();
}

void Handshake::watch() {
  if (!network_.watch(stream.socket.get(), {.read = true}, *this).ok()) return review_soon();
  timer_.start(deadline_ - node_.context().now());
}

void Handshake::review_soon() { timer_.start(kReviewDelay); }

void Handshake::leave_stage() {
  if (std::exchange(is_counted_, false)) node_.count_handshake(-1);
  timer_.stop();
}

void Handshake::handle_ready(Ready /*ready*/) { listener_.review(Address(peer_)); }

void Handshake::handle_timer() {
  if (state_ == State::kWaiting || state_ == State::kStarved) {
    state_ = State::kWaiting;
    watch();
  }
  listener_.review(Address(peer_));
}

std::size_t Handshake::bytes_due() const {
  const std::size_t size = frame.bytes().size();
  const std::size_t whole = wire::kHeaderSize + (size < wire::kHeaderSize ? 0 : header().length);
  if (size < whole) return whole - size;
  // Plaintext that is left in the session is read too, because no event would tell the stream of
  // it.
  return stream.session ? stream.session->unread_size() : 0;
}

bool Handshake::is_well_formed() const {
  const Bytes bytes = frame.bytes();
  return bytes.size() < wire::kHeaderSize ? may_start_frame(bytes) : header().may_open_stream();
}

void Handshake::note_progress(std::size_t count) {
  const std::size_t size = frame.bytes().size();
  if (size / kLeastProgress == (size - count) / kLeastProgress) return;
  const Context& context = node_.context();
  // Stray bytes do not look like a greeting, and get no more patience than the setting gives.
  const bool is_librds = wire::decode_extensions(header().extensions).greeting.has_value();
  deadline_ = std::min(context.now() + longest_pause(context.settings(), is_librds),
                       started_ + longest_handshake(context.settings()));
}

void Handshake::stop(State state) {
  network_.unwatch(stream.socket.get());
  timer_.stop();
  if (state == State::kStarved) review_soon();
  if (state == State::kFailed && !frame.bytes().empty())
    ++node_.context().counters().tcp_bad_stream;
  state_ = state;
}

Handshake::State Handshake::read() {
  if (state_ == State::kWaiting && stage_ == Stage::kFirstByte) read_first_byte();
  if (tls_ && tls_->has_ended()) finish_tls();
  if (state_ == State::kWaiting && stage_ == Stage::kRefusing &&
      (discard_input(network_, stream.socket.get()) || node_.context().now() >= deadline_)) {
    stop(State::kFailed);
  }
  if (stage_ == Stage::kFirstFrame) read_first_frame();
  return state_;
}

std::int64_t Handshake::receive(MutableBytes room) {
  SocketWire wire(network_, stream.socket.get());
  return stream.session ? stream.session->read(wire, room) : wire.receive(room);
}

void Handshake::read_first_byte() {
  Context& context = node_.context();
  const MutableBytes room = frame.extend(1);
  if (room.empty()) return stop(State::kStarved);
  const std::int64_t result = receive(room);
  if (result == -EAGAIN && context.now() < deadline_) return;
  if (result > 0 && room[0] == tls::kHandshakeRecord) return begin_tls();
  // A caller whose own TLS has failed begins with an alert.
  if (result > 0 && room[0] == tls::kAlertRecord) return stop(State::kFailed);

  const bool is_exempt = security_->is_exempt(peer_);
  if (is_exempt && is_knock_) return stop(State::kKnocked);
  if (is_exempt && result > 0) {
    frame.advance(1);
    stage_ = Stage::kFirstFrame;
    return;
  }
  if (result == -EAGAIN) ++context.counters().limit_handshake_time;
  if (result > 0 || (result == 0 && is_knock_)) return refuse_as_plain();
  stop(State::kFailed);
}

void Handshake::refuse_as_plain() {
  security_->report_failure({node_.address(), peer_}, tls::kPeerSpeaksPlain);
  demand_tls(network_, stream.socket.get());
  stage_ = Stage::kRefusing;
  deadline_ = node_.context().now() + kLongestRefusal;
  watch();
}

void Handshake::begin_tls() {
  using enum Security::Standing;
  const Connection* known = node_.find_connection({peer_, TransportKind::kTcp});
  const TlsHandshake::Plan plan{.socket = stream.socket.get(),
                                .ends = {node_.address(), peer_},
                                .is_knock = is_knock_,
                                .standing = known != nullptr ? kKnown : kStranger};
  const auto begin = [&] {
    tls_ = std::make_unique<TlsHandshake>(node_.context(), network_, *security_, plan,
                                          [this] { listener_.review(Address(peer_)); });
  };
  // Unlike a kernel, a caller with TLS loses nothing by being turned away.
  if (!try_allocating(begin)) return stop(State::kFailed);
  stage_ = Stage::kTls;
  timer_.stop();
}

void Handshake::finish_tls() {
  stream.session = tls_->take_session();
  tls_.reset();
  if (!stream.session) return stop(State::kFailed);
  if (is_knock_) return stop(State::kKnocked);
  stage_ = Stage::kFirstFrame;
  // The caller has proved that it holds a key, and its first frame shows no progress until a whole
  // record has come. So it gets the longest pause.
  started_ = node_.context().now();
  deadline_ = started_ + longest_pause(node_.context().settings(), true);
  watch();
}

void Handshake::read_first_frame() {
  Context& context = node_.context();
  while (state_ == State::kWaiting) {
    const MutableBytes room = frame.extend(bytes_due());
    if (room.empty()) return stop(is_knock_ ? State::kFailed : State::kStarved);
    const std::int64_t result = receive(room);
    if (result == -EAGAIN) {
      if (context.now() < deadline_) break;
      if (!is_knock_) ++context.counters().limit_handshake_time;
    }
    if (stream.session && result == tls::Session::kFailed) {
      security_->report_failure({node_.address(), peer_}, stream.session->failure());
    }
    if (result <= 0) return stop(State::kFailed);
    frame.advance(result);
    if (is_knock_ || !is_well_formed()) {
      explain_refusal();
      return stop(State::kFailed);
    }
    if (bytes_due() == 0) return stop(State::kComplete);
    note_progress(result);
  }
}

void Handshake::explain_refusal() const {
  Log& log = node_.context().log();
  if (security_ == nullptr && frame.bytes()[0] == tls::kHandshakeRecord) {
    log.warning(node_.address(), " refused ", peer_,
                ": the peer speaks TLS, and this process has no RDS_TLS_* settings");
  } else if (is_knock_ && frame.bytes().size() == wire::kHeaderSize && is_well_formed()) {
    log.warning(node_.address(), " refused a stream from ", peer_,
                ", which takes itself for the smaller address: NAT may be in the way");
  }
}

}  // namespace librds::tcp
