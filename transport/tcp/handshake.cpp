#include "transport/tcp/handshake.hpp"

#include <algorithm>

#include "transport/tcp/frame_parser.hpp"
#include "transport/tcp/listener.hpp"
#include "transport/tcp/patience.hpp"

namespace librds::tcp {
namespace {

constexpr std::chrono::milliseconds kReviewDelay{10};
// Less than a small TCP segment is a trickle, which earns no more time.
constexpr std::size_t kLeastProgress = 512;

}  // namespace

Handshake::Handshake(TcpListener& listener)
    : listener_(listener),
      node_(listener.node()),
      network_(listener.network()),
      timer_(node_.context().timers(), [this] { handle_timer(); }) {}

void Handshake::start(Descriptor accepted, const Address& peer, bool is_knock) {
  socket = std::move(accepted);
  peer_ = peer;
  is_knock_ = is_knock;
  is_counted_ = !is_knock;
  if (is_counted_) node_.count_handshake(1);
  if (is_knock) network_.shutdown(socket.get(), Shutdown::kSending);
  started_ = node_.context().now();
  deadline_ = started_ + node_.context().settings().handshake_timeout;
  watch();
}

void Handshake::watch() {
  if (!network_.watch(socket.get(), {.read = true}, *this).ok()) return review_soon();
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
  return wire::kHeaderSize + (size < wire::kHeaderSize ? 0 : header().length) - size;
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

Handshake::State Handshake::stop(State state) {
  network_.unwatch(socket.get());
  timer_.stop();
  if (state == State::kStarved) review_soon();
  if (state == State::kFailed && !frame.bytes().empty())
    ++node_.context().counters().tcp_bad_stream;
  return state_ = state;
}

Handshake::State Handshake::read() {
  Context& context = node_.context();
  while (state_ == State::kWaiting) {
    const MutableBytes room = frame.extend(bytes_due());
    if (room.empty()) return stop(is_knock_ ? State::kFailed : State::kStarved);
    iovec piece{room.data(), room.size()};
    Operation receive{Operation::Kind::kReceive, socket.get(), {&piece, 1}};
    network_.run({&receive, 1});
    if (receive.result == -EAGAIN) {
      if (context.now() < deadline_) break;
      if (!is_knock_) ++context.counters().limit_handshake_time;
    }
    if (receive.result <= 0) return stop(State::kFailed);
    frame.advance(receive.result);
    if (is_knock_ && frame.bytes().size() == wire::kHeaderSize && is_well_formed()) {
      context.log().warning(node_.address(), " refused a stream from ", peer_,
                            ", which takes itself for the smaller address: NAT may be in the way");
    }
    if (is_knock_ || !is_well_formed()) return stop(State::kFailed);
    if (bytes_due() == 0) return stop(State::kComplete);
    note_progress(receive.result);
  }
  return state_;
}

}  // namespace librds::tcp
