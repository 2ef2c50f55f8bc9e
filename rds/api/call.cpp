#include "rds/api/call.hpp"

#include "rds/base/allocation.hpp"
#include "rds/client/mailbox_port.hpp"
#include "rds/host/host.hpp"
#include "rds/io/clock.hpp"

namespace librds {
namespace {

constexpr std::chrono::milliseconds kPauseForStoppedHolder{20};
// A Shortcut's spin does not count towards the timeout, so it has to be a small part of that.
constexpr int kSpinsInShortestTimeout = 10;

Status woken() { return {ECANCELED, "RDS_WAKE_RECEIVERS ended the wait"}; }

}  // namespace

RDS_COLD bool Call::identify() {
  const Result<Library*> library = Library::get();
  const Result<OpenSocket*> found =
      library.ok() ? (*library)->identify(fd_) : Result<OpenSocket*>(library.status());
  if (found.ok()) {
    socket_ = *found;
  } else {
    failure_ = found.status();
  }
  return found.ok();
}

RDS_COLD void Call::give_up_unless_locked() {
  try {
    failure_ = wait_for_stopped_holder();
  } catch (...) {
    if (wakes_seen_) end_blocking();  // The thread has been cancelled, and no destructor will run.
    throw;
  }
  if (failure_.ok()) return;
  if (wakes_seen_) end_blocking();
  socket_.reset();
}

Duration Call::timeout_for(Direction direction) const {
  if (has_own_timeout()) {
    // The call refuses a time that is out of range, but only once it has the socket's lock.
    const timespec& own = *traffic_->own_timeout;
    return to_duration(std::max<time_t>(own.tv_sec, 0),
                       Duration(std::clamp<long>(own.tv_nsec, 0, std::nano::den)));
  }
  return direction == Direction::kReceive ? options().receive_timeout : options().send_timeout;
}

RDS_COLD Status Call::wait_for_stopped_holder() {
  constexpr std::string_view kCause =
      "another holder of the socket was stopped in the middle of a call";
  if (traffic_ && !may_block(traffic_->flags)) return {EAGAIN, kCause};
  const Duration timeout = traffic_ ? timeout_for(traffic_->direction) : Waiter::kForever;
  for (const Time start = clock_now(); !try_lock_binding();) {
    if (clock_now() - start >= timeout) return {ETIMEDOUT, kCause};
    if (traffic_ && traffic_->direction == Direction::kReceive && is_woken()) return woken();
    if (!pause_interruptibly(lane(), kPauseForStoppedHolder, cancellable_))
      return interruption(lane());
  }
  return {};
}

RDS_COLD bool Call::has_same_inode() const {
  const Result<std::uint64_t> inode = socket_inode(fd_);
  return inode.ok() && *inode == socket_->inode();
}

bool Call::may_block(int flags) {
  if ((flags & MSG_DONTWAIT) != 0) return false;
  if (!blocking_) blocking_ = blocking_of(fd_);
  return blocking_ == Blocking::kYes;
}

Status Call::poll_once(bool receives, const Status& would_block) {
  const bool is_for_loop = receives && socket_->has_loop_descriptor;
  // A loop reads until EAGAIN. The round that brought its last message has only just run, and the
  // loop's descriptor shows anything newer.
  if (is_for_loop && std::exchange(socket_->has_just_driven, false)) return would_block;
  if (std::exchange(has_polled_, true)) {
    if (!is_for_loop) lane().handle_empty_call();
    return would_block;
  }
  set_receiver_waiting(receives);
  if (is_for_loop) {
    has_driven_for_loop_ = socket_->has_just_driven = true;
    lane().drive();
  } else {
    lane().look();
  }
  return follow_binding();
}

// Returns the link's path.
[[gnu::noinline]] std::optional<std::uint8_t> Call::expect_input(bool receives) {
  Port* port = socket_->port();
  // One receiver is enough to watch for a socket's messages.
  if (port == nullptr || (receives && socket_->blocked_receivers > 1)) return std::nullopt;
  return port->expect_input(receives ? Port::Awaited::kMessage : Port::Awaited::kRoomToSend);
}

[[gnu::noinline]] void Call::renew_edges(int fd) {
  if (std::exchange(socket_->owes_input_edge, false)) socket_->descriptor().take_byte(fd);
  if (std::exchange(socket_->owes_output_edge, false)) socket_->descriptor().put_filler(fd);
}

// Any number of messages wake only one receiver, which has to wake the next if it leaves some.
[[gnu::noinline]] void Call::pass_wake_on() {
  const Port* port = socket_->port();
  if (traffic_ && traffic_->direction == Direction::kReceive && port != nullptr &&
      (locked_ != socket_->binding() || port->readiness().readable)) {
    socket_->notify(ChangeSignal::Sleepers::kOthersAndOneReceiver);
  }
}

[[gnu::noinline]] void Call::offer_shortcut() {
  if (!traffic_ || !is_listed_ || !still_has_descriptor() || lane().is_abandoned()) return;
  std::optional<bool> may_spin;
  if (blocking_ && traffic_->direction == Direction::kReceive) {
    lane().update_time();
    may_spin = blocking_ == Blocking::kYes && lane().allows_spin() &&
               options().receive_timeout >= kSpinsInShortestTimeout * lane().settings().spin;
  }
  locked_->offer_shortcut(fd_, may_spin);
}

RDS_COLD Status Call::open_ring(const Outgoing& outgoing) {
  if (lane().settings().transport == TransportMode::kLoop || socket_->port() == nullptr ||
      outgoing.to.port == options().local->port) {
    return {};
  }
  if (!socket_->binding()->has_mailbox()) {
    if (!attach::gains_from_mailbox(static_cast<Socket&>(*socket_->port())) ||
        !or_no_memory([&] { return socket_->share(outgoing.to.address).status(); }).ok()) {
      return {};
    }
    unlock_binding();
    if (Status locked = lock_binding(); !locked.ok()) return locked;
  }
  auto& port = static_cast<attach::MailboxPort&>(*socket_->binding());
  static_cast<void>(try_allocating([&] { port.open_ring(outgoing); }));
  return {};
}

bool Call::is_woken() {
  if (!wakes_seen_) {
    wakes_seen_ = socket_->wakes;
    ++socket_->blocked_receivers;
  }
  return was_woken_ =
             std::exchange(socket_->has_kept_wake, false) || *wakes_seen_ != socket_->wakes;
}

void Call::end_blocking() {
  --socket_->blocked_receivers;
  // A call that RDS_WAKE_RECEIVERS did not end, as when it found a message, leaves the wake to the
  // next.
  if (!was_woken_ && *wakes_seen_ != socket_->wakes) socket_->has_kept_wake = true;
}

RDS_HOT Status Call::wait(Direction direction, std::uint32_t seen, int flags,
                          const Status& would_block) {
  const bool receives = direction == Direction::kReceive;
  const bool drives = locked_ == nullptr || locked_->is_hosted_here();
  if (!may_block(flags)) {
    if (blocking_ == Blocking::kClosed) return {EBADF, "the descriptor was closed during the call"};
    return drives ? poll_once(receives, would_block) : would_block;
  }
  if (receives && is_woken()) return woken();
  if (!waiter_) {
    waiter_.emplace(lane(), timeout_for(direction), drives, cancellable_);
    if (traffic_ && std::exchange(traffic_->has_spun, false)) waiter_->skip_spin();
    // Its flush may have released the lane's lock.
    if (seen != changes() || locked_ != socket_->binding()) return follow_binding();
  }
  const std::optional<std::uint8_t> path =
      waiter_->may_watch_link() ? expect_input(receives) : std::nullopt;
  if (!receives || (!path && waiter_->is_about_to_rest())) {
    show_state();
  } else {
    set_receiver_waiting(true);
  }
  // The state can move into shared memory during the wait.
  const std::shared_ptr<DescriptorState> state = socket_->descriptor().state();
  unlock_binding();
  Waiter::Outcome outcome{};
  try {
    using enum ChangeSignal::Sleepers;
    outcome = path ? waiter_->watch_link(*path)
                   : waiter_->wait(state->changes, seen, receives ? kReceivers : kOthers,
                                   socket_->alarm());
  } catch (...) {
    // The thread has been cancelled, and the destructor still shows the port's state if it can.
    try_lock_binding();
    throw;
  }
  if (Status locked = lock_binding(); !locked.ok()) return locked;
  switch (outcome) {
    case Waiter::Outcome::kLookAgain: return {};
    case Waiter::Outcome::kInterrupted: return interruption(lane());
    case Waiter::Outcome::kTimedOut: break;
  }
  if (has_own_timeout()) return {ETIMEDOUT, "no message came within the call's timeout"};
  if (receives) return {ETIMEDOUT, "no message came within SO_RCVTIMEO"};
  return {ETIMEDOUT, concat("SO_SNDTIMEO ran out: ", would_block.text())};
}

Status Call::configure(const PortOptions& port_options) {
  if (Port* port = socket_->port()) {
    lane().update_time();
    if (Status configured = port->configure(port_options); !configured.ok()) return configured;
  }
  options().port = port_options;
  return {};
}

}  // namespace librds
