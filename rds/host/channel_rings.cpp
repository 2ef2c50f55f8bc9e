// A channel's part in the rings (see mailbox/ring.hpp) between sockets of its own address: as their
// receiver, and as their sender.
#include <algorithm>

#include "rds/host/channel.hpp"
#include "rds/host/channels.hpp"

namespace librds::attach {
namespace {

// While a receiver keeps reading, the host looks at its rings this often, so that no sender has to
// make a system call. It is also the longest that the descriptor then lags behind a message.
constexpr std::chrono::milliseconds kTimeBetweenLooksAtRings{2};
constexpr std::chrono::seconds kRingIdleAfter{1};

}  // namespace

bool may_have_rings(const Socket& receiver, const DescriptorState& state) {
  // Each of these needs the host to see every message.
  return receiver.options().stamps_messages == 0 && state.gives_every_edge == 0 &&
         receiver.node().context().settings().port_hold == Duration::zero();
}

// ---- As the receiver ----

Status Channel::restore_rings() {
  if (page_.rings.last_id == 0) return {};
  rings_ = std::make_unique<Rings>(*mailbox_, socket_, channels_.bytes_in_rings());
  ring_timer_.start(kRingIdleAfter);
  return rings_->restore();
}

Status Channel::open_ring(Channel& sender, const Request& request, Reply& reply, UniqueFd& file) {
  catch_up();
  if (&sender == this || is_closed() || sender.is_closed() || has_garbage_ || is_superseded() ||
      !may_have_rings(socket_, page_.descriptor)) {
    return {EBUSY, "the socket takes its messages through the host"};
  }
  file = duplicate_descriptor(mailbox_->file().get());
  if (!file) return system_failure("cannot pass the ring on");
  if (!rings_) rings_ = std::make_unique<Rings>(*mailbox_, socket_, channels_.bytes_in_rings());
  const std::uint16_t port = sender.socket_.local().port;
  Status opened;
  if (request.cookie != 0) {
    opened = rings_->add_area(port, static_cast<std::uint32_t>(request.cookie), request.number);
  } else {
    sender.note_receiver(socket_.local().port);
    const Result<std::uint32_t> id = rings_->open(port, request.number, inbox_.pushed());
    opened = id.status();
    reply.value = id.ok() ? *id : 0;
    reply.receiver = inode_;
  }
  if (!opened.ok()) file.reset();
  if (!ring_timer_.running()) ring_timer_.start(kRingIdleAfter);
  return opened;
}

void Channel::handle_bell() {
  if (!rings_ || is_closed()) return;
  context_.schedule(socket_);
  if (watch_timer_.running()) return;
  watch_timer_.start(kTimeBetweenLooksAtRings);
  page_.rings.host_is_watching = 1;
}

void Channel::handle_watch_timer() {
  if (is_superseded()) return;
  context_.schedule(socket_);
  if (rings_->take_progress()) return watch_timer_.start(kTimeBetweenLooksAtRings);
  page_.rings.host_is_watching = 0;
  rings_->arm_bells();
}

// This also makes up for a sender or a holder that was stopped before it had seen to the bell.
void Channel::handle_ring_timer() {
  if (is_superseded()) return;
  rings_->end_idle();
  rings_->free_finished();
  if (!watch_timer_.running()) rings_->arm_bells();
  context_.schedule(socket_);
  if (!rings_->empty()) ring_timer_.start(kRingIdleAfter);
}

void Channel::count_rings() {
  if (!rings_ || is_closed() || is_superseded()) return;
  take_consumed();
  rings_->count_unread();
}

void Channel::warn_of_congestion(Connection& to_own_address) {
  if (!rings_) return;
  count_rings();
  socket_.warn_of_congestion(to_own_address);
  rings_->count_unread();
  // A holder may have read enough already, before it could know that the host waits for that.
  if (socket_.is_congested()) wake();
}

// ---- As the sender ----

Channel* Channel::find_neighbour(std::uint16_t port) const {
  const Socket* bound = socket_.node().find_socket(port);
  return bound != nullptr ? channels_.find(bound->label.inode) : nullptr;
}

void Channel::note_receiver(std::uint16_t port) {
  std::erase_if(ring_receivers_, [&](std::uint16_t other) {
    const Channel* receiver = find_neighbour(other);
    return other == port || receiver == nullptr || !receiver->rings_ || receiver->rings_->empty();
  });
  ring_receivers_.push_back(port);
}

void Channel::ring_bells() {
  for (const std::uint16_t port : ring_receivers_) {
    if (Channel* receiver = find_neighbour(port)) receiver->handle_bell();
  }
}

void Channel::end_own_rings() {
  for (const std::uint16_t port : ring_receivers_) {
    const Channel* receiver = find_neighbour(port);
    if (receiver != nullptr && receiver->rings_) receiver->rings_->end_from(socket_.local().port);
  }
}

void Channel::close_rings() {
  watch_timer_.stop();
  ring_timer_.stop();
  // The mailboxes of a channel that has been abandoned belong to the next host.
  if (record_ == nullptr || is_superseded()) return;
  if (rings_) rings_->count_drops();
  ring_bells();
  end_own_rings();
  ring_receivers_.clear();
}

}  // namespace librds::attach
