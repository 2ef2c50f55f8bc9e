#include "transport/tcp/tls_handshake.hpp"

#include <algorithm>

#include "transport/tcp/patience.hpp"

namespace librds::tcp {
namespace {

// A record with the fatal alert "protocol_version".
constexpr std::array<std::uint8_t, 7> kDemandForTls{21, 3, 3, 0, 2, 2, 70};
constexpr std::chrono::milliseconds kPauseWithoutWatch{10};

}  // namespace

std::int64_t SocketWire::receive(MutableBytes room) {
  iovec piece{room.data(), room.size()};
  Operation operation{Operation::Kind::kReceive, socket_, {&piece, 1}};
  network_.run({&operation, 1});
  return operation.result;
}

std::int64_t SocketWire::send(Bytes bytes) {
  iovec piece{const_cast<std::byte*>(bytes.data()), bytes.size()};
  Operation operation{Operation::Kind::kSend, socket_, {&piece, 1}};
  network_.run({&operation, 1});
  return operation.result;
}

bool discard_input(Network& network, int socket) {
  std::array<std::byte, 4096> unused;
  const std::int64_t result = SocketWire(network, socket).receive(unused);
  return result <= 0 && result != -EAGAIN;
}

void demand_tls(Network& network, int socket) {
  SocketWire(network, socket).send(std::as_bytes(std::span(kDemandForTls)));
  network.shutdown(socket, Shutdown::kSending);
}

bool is_demand_for_tls(Bytes start) { return !start.empty() && start[0] == tls::kAlertRecord; }

TlsHandshake::TlsHandshake(Context& context, Network& network, Security& security, const Plan& plan,
                           std::function<void()> on_end)
    : SocketWire(network, plan.socket),
      context_(context),
      security_(security),
      plan_(plan),
      on_end_(std::move(on_end)),
      owes_first_byte_(!plan.ends.is_caller),
      started_(context.now()),
      last_progress_(started_),
      timer_(context.timers(), [this] { handle_timer(); }) {
  timer_.start(context.settings().handshake_timeout);
  handle_ready({});
}

std::int64_t TlsHandshake::receive(MutableBytes room) {
  if (std::exchange(owes_first_byte_, false)) {
    room[0] = tls::kHandshakeRecord;
    return 1;
  }
  const std::int64_t result = SocketWire::receive(room);
  const std::size_t before = bytes_received_;
  bytes_received_ += std::max<std::int64_t>(result, 0);
  if (bytes_received_ / kLeastProgress != before / kLeastProgress) last_progress_ = context_.now();
  return result;
}

std::int64_t TlsHandshake::send(Bytes bytes) {
  const std::int64_t result = SocketWire::send(bytes);
  if (result > 0) last_progress_ = context_.now();
  waits_for_room_ = result == -EAGAIN;
  return result;
}

void TlsHandshake::handle_ready(Ready /*ready*/) {
  if (is_refusing_) return discard_input(network_, socket_) ? end() : void();
  // The socket would be reported in every round until the turn comes.
  network_.unwatch(socket_);
  security_.ask_for_turn(*this, plan_.standing);
}

void TlsHandshake::wait_for_socket() {
  if (network_.watch(socket_, {!waits_for_room_, waits_for_room_}, *this).ok()) return;
  timer_.start(kPauseWithoutWatch);
}

void TlsHandshake::handle_timer() {
  if (is_refusing_) return end();
  const Settings& settings = context_.settings();
  const Time deadline =
      std::min(last_progress_ + settings.handshake_timeout, started_ + longest_handshake(settings));
  if (context_.now() < deadline) {
    timer_.start(deadline - context_.now());
    if (!is_linked()) wait_for_socket();
    return;
  }
  ++context_.counters().limit_handshake_time;
  if (is_linked()) return fail("too many TLS handshakes are waiting for this process's time");
  fail(
      "the peer did not finish the TLS handshake within RDS_HANDSHAKE_TIMEOUT_MS; it may be "
      "stopped or overloaded, or may not speak TLS");
}

void TlsHandshake::take_turn() {
  if (!session_) {
    Result<std::unique_ptr<tls::Session>> opened = security_.keyring().open_session(plan_.ends);
    if (!opened.ok()) return fail(opened.status().text());
    session_ = std::move(*opened);
  }
  const std::int64_t result = step();
  if (result == -EAGAIN) return wait_for_socket();
  if (result == tls::Session::kFailed) return refuse(session_->failure());
  if (result <= 0) return handle_stream_end(static_cast<int>(-result));
  end();
}

// The result has the same meaning as those of tls::Session's calls.
std::int64_t TlsHandshake::step() {
  if (!is_authenticated_) {
    const std::int64_t result = session_->shake_hands(*this);
    if (result <= 0) return result;
    is_authenticated_ = true;
  }
  if (!plan_.is_knock) return 1;
  if (!plan_.ends.is_caller) {
    session_->close(*this);
    return 1;
  }
  std::array<std::byte, 1> unused;
  const std::int64_t result = session_->read(*this, unused);
  return result == -EAGAIN || result == tls::Session::kFailed ? result : 1;
}

// A caller gives up a knock as soon as it has a stream, so its going is nothing to warn of.
void TlsHandshake::handle_stream_end(int error) {
  if (plan_.ends.is_caller && bytes_received_ == 0 && error != ETIMEDOUT) {
    return fail(
        "the peer closed the stream without answering TLS: it speaks plain RDS (give it keys, or "
        "list it in RDS_TLS_EXEMPT), or it refuses this address (RDS_ALLOW or a limit)");
  }
  fail(error == 0 ? concat("the peer closed the stream during the TLS handshake")
                  : concat("the stream broke during the TLS handshake (", errno_text(error), ")"));
}

void TlsHandshake::refuse(std::string_view reason) {
  security_.report_failure(plan_.ends, reason);
  failure_ = reason;
  session_.reset();
  is_refusing_ = true;
  waits_for_room_ = false;
  network_.shutdown(socket_, Shutdown::kSending);
  timer_.start(kLongestRefusal);
  wait_for_socket();
}

void TlsHandshake::fail(std::string_view reason) {
  failure_ = reason;
  session_.reset();
  end();
}

void TlsHandshake::end() {
  has_ended_ = true;
  timer_.stop();
  unlink();
  network_.unwatch(socket_);
  // The callback is copied, because it may destroy the handshake.
  const std::function<void()> on_end = on_end_;
  on_end();
}

}  // namespace librds::tcp
