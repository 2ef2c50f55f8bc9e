#include "transport/tcp/caller.hpp"

#include "transport/tcp/frame_parser.hpp"

namespace librds::tcp {

Caller::Caller(Context& context, Network& network, Descriptor socket, Role role,
               std::function<void()> on_verdict)
    : context_(context),
      network_(network),
      socket_(std::move(socket)),
      role_(role),
      on_verdict_(std::move(on_verdict)),
      timer_(context.timers(), [this] { close(); }) {
  if (role_ == Role::kKnock) network_.shutdown(socket_.get(), Shutdown::kSending);
  // Without a watch there is still the timer.
  (void)network_.watch(socket_.get(), {.read = true}, *this);
  timer_.start(context_.settings().handshake_timeout);
}

Descriptor Caller::take_socket() {
  stop_watching();
  return std::move(socket_);
}

void Caller::handle_ready(Ready /*ready*/) {
  iovec room{&header_[size_], header_.size() - size_};
  Operation read{Operation::Kind::kReceive, socket_.get(), {&room, 1}};
  network_.run({&read, 1});
  if (read.result == -EAGAIN) return;
  if (read.result <= 0) return close();
  size_ += read.result;
  if (role_ == Role::kKnock || !may_start_frame(already_read())) return close();
  if (size_ < header_.size()) return;
  stop_watching();
  report();
}

void Caller::stop_watching() {
  timer_.stop();
  network_.unwatch(socket_.get());
}

void Caller::close() {
  if (size_ > 0) ++context_.counters().tcp_bad_stream;
  timer_.stop();
  socket_ = {};
  report();
}

void Caller::report() {
  const std::function<void()> on_verdict = std::move(on_verdict_);
  on_verdict();
}

}  // namespace librds::tcp
