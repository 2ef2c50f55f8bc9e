#include "transport/tcp/listener.hpp"

#include "rds/base/allocation.hpp"
#include "transport/tcp/link.hpp"

namespace librds::tcp {
namespace {

constexpr int kAcceptsPerRound = 16;
constexpr std::chrono::milliseconds kRest{100};
constexpr std::chrono::milliseconds kRestWhileStreamsClose{2};
constexpr std::chrono::milliseconds kRestWhileSuspended{1};
// A kernel opens at most 8 streams at once.
constexpr std::size_t kMaxStreamsWaiting = 16;

TcpLink& tcp_link_of(Connection& connection) { return static_cast<TcpLink&>(connection.link()); }

std::optional<wire::Greeting> greeting_of(const Handshake& handshake) {
  return wire::decode_extensions(handshake.header().extensions).greeting;
}

}  // namespace

TcpListener::TcpListener(Batcher& batcher, SocketBudget& budget, Security* security, Node& node,
                         OwnedSocket socket)
    : batcher_(batcher),
      budget_(budget),
      security_(security),
      network_(batcher.network()),
      node_(node),
      socket_(std::move(socket)),
      rest_timer_(node.context().timers(), [this] { end_rest(); }) {}

TcpListener::~TcpListener() { handshakes_.clear_and_dispose(std::default_delete<Handshake>()); }

Status TcpListener::start() { return network_.watch(socket_.get(), {.read = true}, *this); }

std::unique_ptr<Link> TcpListener::make_link(Connection& connection) {
  return std::make_unique<TcpLink>(batcher_, budget_, security_, connection);
}

// ---- Accepting ----

void TcpListener::handle_ready(Ready /*ready*/) {
  accepts_left_in_round_ = kAcceptsPerRound;
  accept_next();
}

void TcpListener::accept_next() {
  // A kernel may have written already, so its stream must not be refused.
  if (node_.is_suspended()) {
    network_.unwatch(socket_.get());
    return rest_timer_.start(kRestWhileSuspended);
  }
  // Only the first accept of a round is sure to have a caller waiting for it.
  const bool is_first = accepts_left_in_round_ == kAcceptsPerRound;
  if (is_first ? !budget_.make_room_for_caller() : !budget_.has_plenty()) {
    return is_first ? rest(EMFILE) : void();
  }
  const auto prepare = [this] { next_handshake_ = std::make_unique<Handshake>(*this); };
  if (!next_handshake_ && !try_allocating(prepare)) return rest(ENOMEM);
  batcher_.add_reader(*this);
}

Reader::Plan TcpListener::plan_read() { return {Operation::Kind::kAccept, socket_.get()}; }

void TcpListener::finish_read(const Operation& operation, Shared /*shared*/) {
  if (operation.result == -EAGAIN || operation.result == -ECONNABORTED) return;
  const bool is_first_in_round = accepts_left_in_round_ == kAcceptsPerRound;
  if (operation.result < 0) {
    // Without a free descriptor even an empty backlog gives an error.
    if (is_first_in_round) rest(static_cast<int>(-operation.result));
    return;
  }
  has_warned_ = false;
  screen(OwnedSocket(network_, static_cast<int>(operation.result)), operation.peer);
  if (--accepts_left_in_round_ > 0) accept_next();
}

// Stops accepting for a while. Callers lose nothing in the listen backlog, but they would keep the
// socket ready, so it is not watched meanwhile.
void TcpListener::rest(int error) {
  network_.unwatch(socket_.get());
  if (error == EMFILE && budget_.is_closing_streams()) {
    return rest_timer_.start(kRestWhileStreamsClose);
  }
  rest_timer_.start(kRest);
  if (std::exchange(has_warned_, true)) return;
  node_.context().log().warning(
      node_.address(), " cannot accept TCP peers for now: ", errno_text(error),
      error == EMFILE ? "; raise the process's limit on descriptors (ulimit -n)" : "");
}

void TcpListener::end_rest() {
  if (node_.is_suspended()) return rest_timer_.start(kRestWhileSuspended);
  if (!socket_) {
    const Result<int> socket =
        network_.listen({node_.address(), node_.context().settings().tcp_port});
    if (!socket.ok()) return rest_timer_.start(kRest);
    socket_ = OwnedSocket(network_, *socket);
  }
  if (const Status status = start(); !status.ok()) rest(status.code());
}

void TcpListener::turn_callers_away() {
  socket_ = {};
  rest_timer_.start(kRestWhileSuspended);
}

// ---- The handshake stage ----

void TcpListener::screen(OwnedSocket socket, const SocketAddress& name) {
  const std::optional<Endpoint> from = Endpoint::from(&name.any, name.length);
  if (!from || from->address.bytes == node_.address().bytes) {
    // A node never uses TCP to reach itself.
    ++node_.context().counters().tcp_bad_stream;
    return network_.reset_on_close(socket.get());
  }
  const ConnectionKey key{from->address, TransportKind::kTcp};
  const bool is_knock = node_.address() < key.peer;
  if (!(is_knock && security_ == nullptr ? take_knock(key) : take_stream(key)).ok()) {
    return network_.reset_on_close(socket.get());
  }
  next_handshake_->start(std::move(socket), key.peer, is_knock);
  handshakes_.insert(*next_handshake_.release());
}

Status TcpListener::take_knock(const ConnectionKey& key) {
  const Result<Connection*> connection = node_.admit(key);
  if (!connection.ok()) return connection.status();
  handshakes_.erase_and_dispose(key.peer, std::default_delete<Handshake>());
  tcp_link_of(**connection).handle_knock(false);
  return {};
}

void TcpListener::take_screened_knock(Handshake& handshake) {
  const ConnectionKey key{handshake.peer(), TransportKind::kTcp};
  const bool is_secure = handshake.stream.session != nullptr;
  delete &handshake;
  const Result<Connection*> connection = node_.admit_screened(key);
  if (connection.ok()) tcp_link_of(**connection).handle_knock(is_secure);
}

Status TcpListener::take_stream(const ConnectionKey& key) {
  Connection* known = node_.find_connection(key);
  const std::size_t waiting = known != nullptr ? tcp_link_of(*known).successors() : 0;
  if (waiting + handshakes_.count(key.peer) < kMaxStreamsWaiting) return node_.screen(key);
  ++node_.context().counters().limit_handshakes;
  return {ENOBUFS, "too many streams from that address are waiting"};
}

// A kernel's later stream continues its earlier one, so the streams are passed on in their order.
void TcpListener::review(const Address& peer) {
  bool is_held_up = false;
  for (auto [next, end] = handshakes_.equal_range(peer); next != end;) {
    Handshake& handshake = *next++;
    switch (handshake.read()) {
      case Handshake::State::kWaiting: break;
      case Handshake::State::kStarved: is_held_up = true; break;
      case Handshake::State::kComplete:
        if (!is_held_up) close_those_before(handshake);
        is_held_up = is_held_up || !pass_on(handshake);
        break;
      case Handshake::State::kKnocked: take_screened_knock(handshake); break;
      case Handshake::State::kFailed: delete &handshake; break;
    }
  }
}

// librds gives a stream up before it opens the next. An earlier stream whose greeting comes late
// may be from before the peer restarted, and would be taken for another restart.
// The streams of further paths come side by side, and are never taken for a restart.
void TcpListener::close_those_before(Handshake& handshake) {
  const std::optional<wire::Greeting> greeting = greeting_of(handshake);
  if (!greeting || greeting->path() != 0) return;
  handshakes_.erase_and_dispose(handshakes_.lower_bound(handshake.peer()),
                                handshakes_.iterator_to(handshake),
                                std::default_delete<Handshake>());
}

// Returns false if there is no memory yet. Otherwise the handshake has left the listener.
bool TcpListener::pass_on(Handshake& handshake) {
  const std::uint8_t path = greeting_of(handshake).value_or(wire::Greeting{}).path();
  const Result<Connection*> admitted =
      node_.admit_screened({handshake.peer(), TransportKind::kTcp, 0, path});
  if (admitted.status().code() == ENOMEM) {
    handshake.review_soon();
    return false;
  }
  handshakes_.erase(handshakes_.iterator_to(handshake));
  handshake.leave_stage();
  std::unique_ptr<Handshake> owned(&handshake);
  if (admitted.ok()) {
    tcp_link_of(**admitted).handle_stream(std::move(owned));
  } else {
    network_.reset_on_close(handshake.stream.socket.get());
  }
  return true;
}

}  // namespace librds::tcp
