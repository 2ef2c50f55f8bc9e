#include "transport/tcp/dialer.hpp"

#include <algorithm>
#include <cassert>

#include "rds/base/allocation.hpp"
#include "rds/core/node.hpp"

namespace librds::tcp {
namespace {

constexpr Duration kRedialInterval = std::chrono::milliseconds(500);

}  // namespace

Dialer::Dialer(SocketBudget& budget, Network& network, Connection& connection, Owner& owner)
    : budget_(budget),
      network_(network),
      connection_(connection),
      owner_(owner),
      timer_(connection.context().timers(), [this] { handle_timer(); }) {}

Status Dialer::request(OwnedSocket& socket) {
  const Endpoint remote{connection_.peer(), connection_.context().settings().tcp_port};
  const Result<int> made = network_.connect(connection_.node().address(), remote);
  if (!made.ok()) return made.status();
  OwnedSocket owned(network_, *made);
  Status watched = network_.watch(*made, {.write = true}, *this);
  if (watched.ok()) socket = std::move(owned);
  return watched;
}

void Dialer::start(Security* security) {
  assert(!is_dialling());
  security_ = security;
  if (const Status status = request(first_); !status.ok()) return fail(status.code());
  budget_.count_dialling(1);
  const Duration limit = connection_.context().settings().handshake_timeout;
  deadline_ = connection_.context().now() + limit;
  timer_.start(std::min(kRedialInterval, limit));
}

void Dialer::redial() {
  if (tls_ || report_answer() || !budget_.grant_spare()) return;
  // If this fails, the first request is still there.
  static_cast<void>(request(fresh_));
}

void Dialer::redial_if_slow() {
  const Context& context = connection_.context();
  const Time started = deadline_ - context.settings().handshake_timeout;
  if (context.now() - started >= kRedialInterval) redial();
}

OwnedSocket Dialer::stop() {
  if (!is_dialling()) return {};
  budget_.count_dialling(-1);
  deadline_ = kNever;
  timer_.stop();
  tls_.reset();
  if (security_ != nullptr) reset_requests();
  OwnedSocket established;
  for (OwnedSocket* member : {&fresh_, &first_}) {
    OwnedSocket socket = std::move(*member);
    if (!socket || network_.connect_result(socket.get()) != 0) continue;
    network_.unwatch(socket.get());
    established = std::move(socket);
  }
  return established;
}

void Dialer::handle_ready(Ready /*ready*/) { report_answer(); }

void Dialer::handle_timer() {
  if (report_answer()) return;
  const Duration left = deadline_ - connection_.context().now();
  if (left <= Duration::zero()) return fail(ETIMEDOUT);
  timer_.start(std::min(kRedialInterval, left));
  if (connection_.backoff().is_hurried()) redial();
}

bool Dialer::report_answer() {
  for (OwnedSocket* socket : {&first_, &fresh_}) {
    const int error = *socket ? network_.connect_result(socket->get()) : EINPROGRESS;
    if (error == EINPROGRESS) continue;
    // The result can be read only once, so this socket must not be asked again.
    OwnedSocket answered = std::move(*socket);
    network_.unwatch(answered.get());
    if (error == 0 && security_ != nullptr) {
      secure(std::move(answered));
      return true;
    }
    OwnedSocket other = stop();
    if (error == 0) owner_.handle_dialled({std::move(answered)});
    if (other) {
      owner_.handle_dialled({std::move(other)});
    } else if (error != 0) {
      owner_.handle_dial_failure(error);
    }
    return true;
  }
  return false;
}

void Dialer::fail(int error) {
  if (OwnedSocket established = stop()) return owner_.handle_dialled({std::move(established)});
  owner_.handle_dial_failure(error);
}

// The requests are reset, because a stream that closed in good order and without a byte would look
// like a plain knock.
void Dialer::reset_requests() {
  for (OwnedSocket* socket : {&first_, &fresh_}) {
    if (*socket) network_.reset_on_close(socket->get());
    *socket = {};
  }
}

void Dialer::secure(OwnedSocket socket) {
  reset_requests();
  timer_.stop();
  first_ = std::move(socket);
  const Address& local = connection_.node().address();
  const TlsHandshake::Plan plan{.socket = first_.get(),
                                .ends = {local, connection_.peer(), true},
                                .is_knock = connection_.peer() < local};
  const auto begin = [&] {
    tls_ = std::make_unique<TlsHandshake>(connection_.context(), network_, *security_, plan,
                                          [this] { handle_tls_end(); });
  };
  if (!try_allocating(begin)) fail(ENOMEM);
}

void Dialer::handle_tls_end() {
  std::unique_ptr<tls::Session> session = tls_->take_session();
  const Text failure = tls_->failure();
  OwnedSocket socket = std::move(first_);
  stop();
  if (session) return owner_.handle_dialled({std::move(socket), std::move(session)});
  network_.reset_on_close(socket.get());
  socket = {};
  owner_.handle_tls_failure(failure);
}

}  // namespace librds::tcp
