#include "transport/tcp/link.hpp"

#include <algorithm>
#include <cassert>

#include "rds/base/allocation.hpp"
#include "rds/core/node.hpp"

namespace librds::tcp {
namespace {

using namespace std::chrono_literals;

// This only says when to knock again. An answer that comes later is still taken.
constexpr Duration kKnockPatience = 1s;
// A kernel that remembers several paths from an earlier peer opens them all at once. One stream has
// to last long enough to tell it that there is only one.
constexpr Duration kShortestStreamLife = 250ms;
constexpr Duration kPauseWithoutMemory = 10ms;
constexpr Duration kPauseAfterFailedDial = 500ms;

}  // namespace

TcpLink::TcpLink(Batcher& batcher, SocketBudget& budget, Security* security, Connection& connection)
    : batcher_(batcher),
      budget_(budget),
      security_(security),
      network_(batcher.network()),
      connection_(connection),
      context_(connection.context()),
      is_smaller_(connection.node().address() < connection.peer()),
      dialer_(budget, network_, connection, *this),
      timer_(context_.timers(), [this] { handle_timer(); }) {}

TcpLink::~TcpLink() {
  if (is_closing_idle_) budget_.count_closing(-1);
  successors_.clear_and_dispose(std::default_delete<Handshake>());
}

LinkTraits TcpLink::traits() const {
  return {.opens_link = is_smaller_,
          .kernels_use_probes = true,
          .may_pass_nat = true,
          .has_paths = true};
}

// The timer's job follows from the state.
void TcpLink::handle_timer() {
  if (!stream_) {
    if (dialled_ || !successors_.empty()) return open_next_stream();
    return handle_unanswered_knock();
  }
  review_successors();
  if (!successors_.empty()) {
    // A peer that opens a new stream has given up the old one, though no sign of that may come.
    if (stream_->is_open()) ++context_.counters().tcp_listen_closed_stale;
    return stream_->cut("the peer opened a new TCP stream");
  }
  if (!stream_->is_open()) return;
  // The present stream has outlived the one dialled beside it, so the peer has kept the present
  // one.
  dialled_ = {};
  if (stream_->is_black_holed()) handle_black_hole(true);
}

// ---- Our attempts ----

void TcpLink::connect() {
  assert(!stream_);
  if (dialled_ || !successors_.empty()) return open_next_stream();
  ask_for_socket();
}

void TcpLink::ask_for_socket() {
  using enum SocketBudget::Purpose;
  const bool is_retry = connection_.backoff().is_retrying();
  // A further path is dialled only when the peer has just invited it.
  const bool is_answer = owes_answer_ || !connection_.is_first_path();
  if (budget_.grant_or_queue(*this, is_answer ? kAnswer : is_retry ? kRetry : kFirstAttempt)) {
    return handle_socket_granted();
  }
  connection_.set_last_error(describe_failure(EMFILE));
}

void TcpLink::handle_socket_granted() {
  owes_answer_ = false;
  dial();
}

void TcpLink::dial() {
  // A further path is as secure as the first, which has found out what the peer takes.
  const auto& first = static_cast<const TcpLink&>(connection_.first_path().link());
  if (&first != this) {
    peer_demands_tls_ = first.stream_ ? first.stream_->is_secure() : first.peer_demands_tls_;
  }
  const bool may_be_plain = security_ == nullptr || security_->is_exempt(connection_.peer());
  dialer_.start(may_be_plain && !peer_demands_tls_ ? nullptr : security_);
}

void TcpLink::disconnect() {
  stop_dialling();
  if (!stream_) open_next_stream();
  if (stream_) return stream_->drain({});
  end_attempt({});
}

void TcpLink::stop_dialling() {
  ListHook<SocketBudget::Waiting>::unlink();
  plain_knock_ = {};
  OwnedSocket established = dialer_.stop();
  if (established && is_smaller_ && !dialled_) dialled_ = {std::move(established)};
}

void TcpLink::handle_dialled(Established stream) {
  if (is_smaller_) {
    if (!dialled_) dialled_ = std::move(stream);
  } else if (security_ != nullptr && !stream.session && !stream_) {
    network_.shutdown(stream.socket.get(), Shutdown::kSending);
    plain_knock_ = std::move(stream.socket);
  }
  if (!is_smaller_) ++context_.counters().tcp_knock_sent;
  const Duration limit = context_.settings().handshake_timeout;
  if (stream_) {
    if (!replace_if_black_holed() && successors_.empty()) timer_.start(limit);
  } else if (is_smaller_) {
    open_next_stream();
  } else {
    timer_.start(std::min(kKnockPatience, limit));
  }
}

void TcpLink::handle_dial_failure(int error) {
  const bool is_refused = error == ECONNREFUSED;
  if (!stream_) {
    using enum Connection::Failure;
    return end_attempt(describe_failure(error), is_refused ? kNothingListens : kOther);
  }
  if (is_refused && replace_if_black_holed()) return;
  if (successors_.empty()) timer_.start(kPauseAfterFailedDial);
}

void TcpLink::handle_tls_failure(std::string_view reason) {
  // An exempt peer may have gone back to plain RDS. If it has not, it will demand TLS again.
  peer_demands_tls_ = false;
  if (!stream_) return end_attempt(reason);
  if (successors_.empty()) timer_.start(kPauseAfterFailedDial);
}

void TcpLink::handle_unanswered_knock() {
  if (const OwnedSocket knock = std::move(plain_knock_)) {
    std::array<std::byte, 1> answer{};
    SocketWire(network_, knock.get()).receive(answer);
    peer_demands_tls_ = is_demand_for_tls(answer);
    if (peer_demands_tls_) return end_attempt(kPeerDemandsTls);
  }
  end_attempt(concat("the peer took our knock but did not connect back to ",
                     Endpoint{connection_.node().address(), context_.settings().tcp_port},
                     ": NAT or a firewall may be in the way, or it refuses this address "
                     "(RDS_ALLOW or a limit), or ",
                     security_ != nullptr ? "its TLS handshake fails" : "it takes only TLS"));
}

void TcpLink::end_attempt(std::string_view reason, Connection::Failure failure) {
  if (!dialled_ && successors_.empty()) timer_.stop();
  connection_.handle_link_down(reason, failure);
}

Text TcpLink::describe_failure(int error) const {
  const Endpoint remote{connection_.peer(), context_.settings().tcp_port};
  switch (error) {
    case ECONNREFUSED:
      return concat("nothing listens on TCP ", remote,
                    ": no RDS socket is bound to that address yet, or the peer uses another "
                    "transport or another RDS_TCP_PORT");
    case ETIMEDOUT:
      return concat("no answer from TCP ", remote,
                    ": the host may be down, or a firewall or NAT drops the packets");
    case EMFILE:
      return concat("cannot connect to TCP ", remote,
                    ": this process is out of descriptors; raise its limit (ulimit -n)");
    case EINVAL:
      return concat("cannot connect to TCP ", remote, ": there is no route to it from ",
                    connection_.node().address());
    default: return concat("cannot connect to TCP ", remote, ": ", errno_text(error));
  }
}

// ---- The peer's attempts ----

void TcpLink::handle_knock(bool is_secure) {
  peer_demands_tls_ = is_secure;
  ++context_.counters().tcp_knock_received;
  if (stream_ || dialer_.is_dialling()) ++context_.counters().tcp_connect_raced;
  // Either the knock crossed our stream, or the peer has lost that stream without our hearing of
  // it.
  if (stream_ && !replace_if_black_holed()) connection_.test_link();
  if (!stream_) hurry_answer();
  connection_.handle_knock();
}

// A knock shows that the peer and the network are back, which our own attempt may not find out for
// long.
void TcpLink::hurry_answer() {
  if (dialer_.is_dialling()) return dialer_.redial_if_slow();
  if (std::exchange(owes_answer_, true) || !ListHook<SocketBudget::Waiting>::is_linked()) return;
  ListHook<SocketBudget::Waiting>::unlink();
  ask_for_socket();
}

void TcpLink::handle_stream(std::unique_ptr<Handshake> handshake) {
  if (refuse_if_unwelcome(*handshake)) return;
  peer_demands_tls_ = handshake->stream.session != nullptr;
  successors_.push_back(*handshake.release());
  if (!stream_) return open_next_stream();
  timer_.start(stream_->opened() + kShortestStreamLife - context_.now());
}

bool TcpLink::refuse_if_unwelcome(Handshake& handshake) {
  switch (connection_.judge_first_frame(handshake.header())) {
    case Connection::Welcome::kYes: return false;
    case Connection::Welcome::kAddressTaken: refuse_taken_address(handshake); break;
    case Connection::Welcome::kNotThePeer:
      ++context_.counters().tcp_bad_stream;
      network_.reset_on_close(handshake.stream.socket.get());
      break;
  }
  return true;
}

// The waiting streams may have been judged before the present stream had said who the peer is.
void TcpLink::review_successors() {
  for (auto next = successors_.begin(); next != successors_.end();) {
    Handshake& successor = *next++;
    if (refuse_if_unwelcome(successor)) delete &successor;
  }
}

void TcpLink::refuse_taken_address(Handshake& handshake) {
  connection_.handle_refusal(handshake.header());
  const auto greeting = wire::decode_extensions(handshake.header().extensions).greeting;
  const auto wanted = static_cast<std::uint32_t>(wire::Feature::kControlFrames);
  if (!greeting || (greeting->features & wanted) == 0) return;
  std::array<std::byte, wire::kHeaderSize> refusal{};
  wire::encode(wire::encode_control({wire::Control::Type::kAddressTaken, 0, connection_.peer()}),
               refusal);
  SocketWire wire(network_, handshake.stream.socket.get());
  tls::Session* session = handshake.stream.session.get();
  session != nullptr ? session->write(wire, refusal) : wire.send(refusal);
}

// ---- The stream ----

void TcpLink::open_next_stream() {
  assert(!stream_);
  if (dialled_) {
    if (!open_stream(dialled_, {})) return;
  } else if (!successors_.empty()) {
    if (!open_stream(successors_.front().stream, std::move(successors_.front().frame))) return;
    successors_.pop_front_and_dispose(std::default_delete<Handshake>());
  } else {
    return;
  }
  stop_dialling();
  timer_.stop();
  if (!successors_.empty()) timer_.start(kShortestStreamLife);
  if (dialled_) timer_.start(context_.settings().handshake_timeout);
  budget_.add_stream(*this);
  connection_.handle_link_up();
}

// If there is no memory, this leaves both arguments intact, and has the timer try again.
bool TcpLink::open_stream(Established& stream, Backlog&& already_read) {
  const bool is_open = try_allocating([&] {
    Stream::Owner& owner = *this;
    stream_ = std::make_unique<Stream>(batcher_, security_, connection_, owner, std::move(stream),
                                       std::move(already_read));
  });
  if (!is_open) timer_.start(kPauseWithoutMemory);
  return is_open;
}

void TcpLink::handle_stream_end(std::string_view reason) {
  if (stream_->was_refused_as_plain()) peer_demands_tls_ = true;
  stream_.reset();
  ListHook<SocketBudget::HasStream>::unlink();
  if (std::exchange(is_closing_idle_, false)) budget_.count_closing(-1);
  stop_dialling();
  timer_.stop();
  review_successors();
  connection_.handle_link_down(reason);
  open_next_stream();
}

void TcpLink::handle_black_hole(bool is_black_holed) {
  connection_.handle_black_hole(is_black_holed);
  // A further path is dialled only when the peer has just invited it.
  if (!connection_.is_first_path()) return;
  if (!is_black_holed || dialer_.is_dialling() || !successors_.empty()) return;
  if (!budget_.grant_spare()) return timer_.start(kPauseAfterFailedDial);
  dial();
}

// Call this when the peer's machine has just been heard from.
bool TcpLink::replace_if_black_holed() {
  if (stream_->is_black_holed()) stream_->check_progress();
  if (!stream_->is_black_holed()) return false;
  stream_->cut("the TCP stream was black-holed, and a new one is quicker than its next try");
  return true;
}

bool TcpLink::close_if_idle() {
  if (!connection_.close_if_idle()) return false;
  is_closing_idle_ = true;
  budget_.count_closing(1);
  return true;
}

void TcpLink::transmit() {
  if (stream_) stream_->transmit();
}

bool TcpLink::expect_input() {
  if (stream_) stream_->expect_input();
  return stream_ != nullptr;
}

bool TcpLink::pause_receiving(bool paused) {
  if (stream_) stream_->pause_receiving(paused);
  return true;
}

std::uint64_t TcpLink::sequence_reached_peer() {
  return stream_ ? stream_->sequence_reached_peer() : 0;
}

LinkInfo TcpLink::info() const { return stream_ ? stream_->info() : LinkInfo{}; }

}  // namespace librds::tcp
