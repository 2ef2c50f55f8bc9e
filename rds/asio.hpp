// An RDS socket for Boost.Asio, from Boost 1.74 on. See rds-cpp(7).
#ifndef LIBRDS_ASIO_HPP
#define LIBRDS_ASIO_HPP

// This include comes first because some versions of Asio forget to include <utility>.
#include <rds/rds.hpp>

#include <sys/syscall.h>

#include <boost/asio/bind_executor.hpp>
#include <boost/asio/compose.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/version.hpp>
#include <list>
#include <map>

namespace rds {
namespace detail {

using AsioError = boost::system::error_code;

inline AsioError to_asio(std::error_code error) {
  return {error.value(), boost::system::system_category()};
}

// What an AsioSocket shares with its operations, which may outlive it.
//
// Sends that have to wait stand in one line for each destination, so that they keep their order and
// hold up no other destination. Each waits on a timer of its own, and is woken by cancelling that.
class AsioState : public std::enable_shared_from_this<AsioState> {
 public:
  using Line = std::list<boost::asio::steady_timer*>;

  AsioState(const boost::asio::any_io_executor& executor, Socket opened)
      : socket(std::move(opened)), input(executor), output_(executor) {
    const int on = 1;
    check(rds_setsockopt(socket.fd(), SOL_RDS, RDS_EXACT_POLLOUT, &on, sizeof on));
    socket.set_nonblocking();
    int fd = -1;
    socklen_t size = sizeof fd;
    check(rds_getsockopt(socket.fd(), SOL_RDS, RDS_LOOP_DESCRIPTOR, &fd, &size));
    AsioError error;
    input.assign(fd, error);
    if (!error) return;
    ::close(fd);
    throw std::system_error(error.value(), std::generic_category(), "Asio cannot watch the socket");
  }
  ~AsioState() { stop_watching_output(); }

  // Wakes the first send of every line when the socket shows POLLOUT. If Asio cannot watch for
  // that, those sends still try again when their timers expire. The executor is that of a send's
  // handler, which may be a strand that the socket's own executor knows nothing of.
  template <typename Executor>
  void watch_output(const Executor& executor) {
    AsioError error;
    if (!output_.is_open()) output_.assign(socket.fd(), error);
    if (error || std::exchange(is_waiting_for_output_, true)) return;
    auto wake = [self = shared_from_this()](AsioError failure) {
      if (failure == boost::asio::error::operation_aborted) return;
      self->is_waiting_for_output_ = false;
      for (const auto& [to, line] : self->lines) line.front()->cancel();
    };
    output_.async_wait(output_.wait_write, boost::asio::bind_executor(executor, std::move(wake)));
  }

  void stop_watching_output() {
    is_waiting_for_output_ = false;
    if (output_.is_open()) output_.release();  // The descriptor is the socket's.
  }

  void cancel() {
    ++cancellations;
    AsioError not_open;
    input.cancel(not_open);
    for (const auto& [to, line] : lines) {
      for (boost::asio::steady_timer* timer : line) timer->cancel();
    }
  }

  // rds_close waits for acks only if it closes the socket's last descriptor. When the system's
  // close does that, the library lets the messages linger in the background. rds-run replaces
  // libc's fcntl and close with the library's, so these are plain system calls.
  void close() {
    cancel();
    stop_watching_output();
    AsioError ignored;
    input.close(ignored);
    const long last = ::syscall(SYS_fcntl, socket.fd(), F_DUPFD_CLOEXEC, 3);
    socket.close();
    if (last < 0) return;
    ::syscall(SYS_close, last);
    rds_poll(nullptr, 0, 0);  // The library notices now, and frees the port.
  }

  Socket socket;
  boost::asio::posix::stream_descriptor input;
  std::map<Address, Line> lines;  // None is empty.
  std::uint64_t cancellations = 0;

 private:
  boost::asio::posix::stream_descriptor output_;
  bool is_waiting_for_output_ = false;
};

// A waiting send's place in its destination's line.
class AsioPlace {
 public:
  AsioPlace(std::shared_ptr<AsioState> state, const Address& to)
      : timer(state->input.get_executor()), state_(std::move(state)), to_(to) {
    AsioState::Line mine{&timer};
    place_ = mine.begin();
    AsioState::Line& line = state_->lines[to_];
    line.splice(line.end(), mine);
  }
  ~AsioPlace() {
    const auto line = state_->lines.find(to_);
    line->second.erase(place_);
    if (line->second.empty()) state_->lines.erase(line);
  }

  bool is_first() const { return state_->lines.at(to_).front() == &timer; }

  boost::asio::steady_timer timer;

 private:
  std::shared_ptr<AsioState> state_;
  Address to_;
  AsioState::Line::iterator place_;
};

// What the two operations have in common.
class AsioOperation {
 protected:
  explicit AsioOperation(std::shared_ptr<AsioState> state) : state_(std::move(state)) {}

  // A token such as use_awaitable starts an operation some time after it was made.
  template <typename Self>
  void start([[maybe_unused]] Self& self) {
    cancellations_before_ = state_->cancellations;
#if BOOST_ASIO_VERSION >= 101900
    // A cancelled operation has moved no message, which is enough for every kind of cancellation.
    self.reset_cancellation_state(boost::asio::enable_total_cancellation());
#endif
  }

  static std::optional<AsioError> aborted() {
    return AsioError(boost::asio::error::operation_aborted);
  }

  template <typename Self>
  bool is_cancelled([[maybe_unused]] Self& self) const {
#if BOOST_ASIO_VERSION >= 101900
    if (!!self.get_cancellation_state().cancelled()) return true;
#endif
    return state_->cancellations != cancellations_before_;
  }

  std::shared_ptr<AsioState> state_;
  std::uint64_t cancellations_before_ = 0;
  // A handler may not run inside the call that starts its operation. So an operation that is done
  // at once keeps its result here, and posts itself.
  std::optional<AsioError> result_;
  bool has_waited_ = false;
};

class AsioReceive : AsioOperation {
 public:
  AsioReceive(std::shared_ptr<AsioState> state, std::optional<Buffer> into)
      : AsioOperation(std::move(state)), into_(into) {}

  template <typename Self>
  void operator()(Self& self, AsioError waited = {}) {
    if (!has_waited_) start(self);
    if (!result_) result_ = has_waited_ && is_cancelled(self) ? aborted() : attempt(waited);
    boost::asio::posix::stream_descriptor& input = state_->input;
    const bool had_waited = std::exchange(has_waited_, true);
    if (!result_) return input.async_wait(input.wait_read, std::move(self));
    if (!had_waited) return void(boost::asio::post(input.get_executor(), std::move(self)));
    self.complete(*result_, std::move(message_));
  }

 private:
  std::optional<AsioError> attempt(AsioError waited) {
    if (waited) return waited;
    std::error_code error;
    Socket& socket = state_->socket;
    message_ = into_ ? socket.receive(*into_, {.wait = false}, error)
                     : socket.receive({.wait = false}, error);
    if (error.value() == EAGAIN) return std::nullopt;
    return to_asio(error);
  }

  std::optional<Buffer> into_;
  Message message_;
};

class AsioSend : AsioOperation {
 public:
  AsioSend(std::shared_ptr<AsioState> state, const Address& to, KeptBytes data)
      : AsioOperation(std::move(state)), to_(to), data_(std::move(data)) {}

  template <typename Self>
  void operator()(Self& self, AsioError /*how_the_timer_ended*/ = {}) {
    if (!has_waited_) start(self);
    if (!result_) result_ = has_waited_ && is_cancelled(self) ? aborted() : attempt();
    const bool had_waited = std::exchange(has_waited_, true);
    if (!result_) return take_place(self.get_executor()).async_wait(std::move(self));
    if (!had_waited) return void(boost::asio::post(state_->input.get_executor(), std::move(self)));
    leave_place();
    self.complete(*result_);
  }

 private:
  std::optional<AsioError> attempt() {
    const bool has_turn = place_ ? place_->is_first() : !state_->lines.contains(to_);
    if (!has_turn && state_->socket.fd() >= 0) return std::nullopt;
    std::error_code error;
    state_->socket.send(to_, data_, {.wait = false}, error);
    if (is_refusal(error)) return std::nullopt;
    return to_asio(error);
  }

  template <typename Executor>
  boost::asio::steady_timer& take_place(const Executor& executor) {
    if (!place_) place_ = std::make_unique<AsioPlace>(state_, to_);
    if (!place_->is_first()) {
      place_->timer.expires_at(boost::asio::steady_timer::time_point::max());
    } else if (std::exchange(has_watched_output_, !has_watched_output_)) {
      place_->timer.expires_after(kPauseAfterFalsePollout);
    } else {
      state_->watch_output(executor);
      place_->timer.expires_after(kRetryOfRefusedSend);
    }
    return place_->timer;
  }

  void leave_place() {
    if (!place_) return;
    place_.reset();
    if (const auto line = state_->lines.find(to_); line != state_->lines.end()) {
      line->second.front()->cancel();
    } else if (state_->lines.empty()) {
      state_->stop_watching_output();
    }
  }

  Address to_;
  KeptBytes data_;
  std::unique_ptr<AsioPlace> place_;
  bool has_watched_output_ = false;  // Whether the last wait was for POLLOUT
};

}  // namespace detail

// Like Asio's own sockets, it is for one thread or strand at a time.
class AsioSocket {
 public:
  using executor_type = boost::asio::any_io_executor;

  // It makes the socket non-blocking.
  AsioSocket(const executor_type& executor, Socket socket)
      : state_(std::make_shared<detail::AsioState>(executor, std::move(socket))) {}
  AsioSocket(AsioSocket&&) noexcept = default;
  AsioSocket& operator=(AsioSocket other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~AsioSocket() {  // NOLINT(bugprone-exception-escape): cancelling a timer cannot fail.
    if (state_) state_->close();
  }

  executor_type get_executor() { return state_->input.get_executor(); }
  // For its options and addresses. Close it only through this object.
  Socket& socket() { return state_->socket; }

  // Completes with (error_code) once the message is queued, which waits for as long as the
  // destination or the send buffer is full. A temporary is kept until then, and
  // any other data has to last that long.
  template <typename Token>
  auto async_send(const Address& to, detail::KeptBytes data, Token&& token) {
    return boost::asio::async_compose<Token, void(detail::AsioError)>(
        detail::AsioSend(state_, to, std::move(data)), token, state_->input);
  }

  // These complete with (error_code, Message), where the message is that of Socket::receive.
  template <typename Token>
  auto async_receive(Token&& token) {
    return boost::asio::async_compose<Token, void(detail::AsioError, Message)>(
        detail::AsioReceive(state_, std::nullopt), token, state_->input);
  }
  template <typename Token>
  auto async_receive(Buffer into, Token&& token) {
    return boost::asio::async_compose<Token, void(detail::AsioError, Message)>(
        detail::AsioReceive(state_, into), token, state_->input);
  }

  // Operations that are waiting complete with operation_aborted, and have moved no message.
  void cancel() { state_->cancel(); }
  // Cancels too, and waits for no ack: queued messages linger in the background.
  void close() { state_->close(); }

 private:
  std::shared_ptr<detail::AsioState> state_;
};

}  // namespace rds

#endif  // LIBRDS_ASIO_HPP
