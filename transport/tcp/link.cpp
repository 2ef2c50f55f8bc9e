#include "transport/tcp/link.hpp"

#include <algorithm>

#include "rds/core/node.hpp"

namespace librds::tcp {
namespace {

using namespace std::chrono_literals;

// A later answer is still taken. This only says when to knock again.
constexpr Duration kKnockPatience = 1s;
// A kernel that remembers several paths from an earlier peer opens them all at once. One stream has
// to last long enough to tell it that there is only one.
constexpr Duration kShortestStreamLife = 250ms;
constexpr std::size_t kMaxHeldStreams = 16;

}  // namespace

TcpLink::TcpLink(Batcher& batcher, Connection& connection)
    : batcher_(batcher),
      network_(batcher.network()),
      connection_(connection),
      context_(connection.context()),
      is_smaller_(connection.node().address() < connection.peer()),
      attempt_timer_(context_.timers(), [this] { handle_attempt_timer(); }),
      replace_timer_(context_.timers(), [this] { replace_stream(); }) {}

// ---- Our attempts ----

void TcpLink::connect() {
  const Endpoint remote{connection_.peer(), context_.settings().tcp_port};
  const Result<int> socket = network_.connect(connection_.node().address(), remote);
  if (!socket.ok()) return end_attempt(describe_failure(socket.status().code()));
  connecting_ = Descriptor(network_, *socket);
  if (const Status status = network_.watch(*socket, {.write = true}, *this); !status.ok()) {
    return end_attempt(status.text());
  }
  attempt_timer_.start(context_.settings().handshake_timeout);
}

void TcpLink::disconnect() {
  // A kernel sends as soon as it has accepted, so even a stream not yet noticed has to be drained.
  if (connecting_ && is_smaller_ && network_.connect_result(connecting_.get()) == 0) {
    finish_connecting(0);
  }
  if (stream_) return stream_->drain({});
  end_attempt({});
}

void TcpLink::handle_ready(Ready /*ready*/) {
  const int error = network_.connect_result(connecting_.get());
  if (error != EINPROGRESS) finish_connecting(error);
}

void TcpLink::handle_attempt_timer() {
  if (connecting_) {
    const int error = network_.connect_result(connecting_.get());
    return finish_connecting(error == EINPROGRESS ? ETIMEDOUT : error);
  }
  end_attempt(concat("the peer took our knock but did not connect back to ",
                     Endpoint{connection_.node().address(), context_.settings().tcp_port},
                     ": NAT or a firewall may be in the way, or it refuses this address "
                     "(RDS_ALLOW or a limit)"));
}

void TcpLink::finish_connecting(int error) {
  if (error != 0) return end_attempt(describe_failure(error));
  network_.unwatch(connecting_.get());
  if (is_smaller_) return open_stream(std::move(connecting_), {});
  ++context_.counters().tcp_knock_sent;
  connecting_ = {};
  attempt_timer_.start(std::min<Duration>(kKnockPatience, context_.settings().handshake_timeout));
}

void TcpLink::end_attempt(std::string_view reason) {
  connecting_ = {};
  attempt_timer_.stop();
  connection_.handle_link_down(reason);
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

void TcpLink::handle_accepted(Descriptor socket) {
  if (is_smaller_) return handle_knock(std::move(socket));
  if (stream_) return hold(std::move(socket));
  open_stream(std::move(socket), {});
}

void TcpLink::handle_knock(Descriptor socket) {
  ++context_.counters().tcp_knock_received;
  if (stream_ || connecting_) ++context_.counters().tcp_connect_raced;
  callers_.clear();
  callers_.push_back(std::make_unique<Caller>(context_, network_, std::move(socket),
                                              Caller::Role::kKnock, [this] { callers_.clear(); }));
  // Either the knock crossed our stream, or the peer has lost that without a word. A map does no
  // harm in the first case, and brings a reset in the second.
  if (stream_) connection_.handle_local_map_changed();
  connection_.handle_knock();
}

// A kernel sends at once and forgets what TCP acknowledges, so refusing would lose messages.
void TcpLink::hold(Descriptor socket) {
  if (callers_.size() == kMaxHeldStreams) {
    ++context_.counters().limit_handshakes;
    return network_.reset_on_close(socket.get());
  }
  callers_.push_back(std::make_unique<Caller>(context_, network_, std::move(socket),
                                              Caller::Role::kStream, [this] { review_callers(); }));
}

// A peer that opens a new stream has given up the old one, though no sign of that may ever come.
void TcpLink::review_callers() {
  std::erase_if(callers_, [](const auto& caller) { return caller->is_closed(); });
  if (std::ranges::any_of(callers_, [](const auto& caller) { return caller->speaks_rds(); })) {
    replace_timer_.start(stream_->opened() + kShortestStreamLife - context_.now());
  }
}

void TcpLink::replace_stream() {
  if (stream_->is_open()) ++context_.counters().tcp_listen_closed_stale;
  stream_->cut("the peer opened a new TCP stream");
}

// ---- The stream ----

void TcpLink::open_stream(Descriptor socket, Bytes already_read) {
  stream_ =
      std::make_unique<Stream>(batcher_, connection_, std::move(socket), already_read,
                               [this](std::string_view reason) { handle_stream_end(reason); });
  connecting_ = {};
  attempt_timer_.stop();
  connection_.handle_link_up();
}

void TcpLink::handle_stream_end(std::string_view reason) {
  stream_.reset();
  replace_timer_.stop();
  connection_.handle_link_down(reason);
  if (is_smaller_ || callers_.empty()) return;

  const std::unique_ptr<Caller> next = std::move(callers_.front());
  callers_.erase(callers_.begin());
  open_stream(next->take_socket(), next->already_read());
  review_callers();
}

void TcpLink::transmit() {
  if (stream_) stream_->transmit();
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
