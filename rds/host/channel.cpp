// A channel's traffic. channel_start.cpp has how it begins, channel_requests.cpp what clients ask
// over their connection, channel_parking.cpp the messages that cannot leave yet, and
// channel_rings.cpp those that bypass the host.
#include "rds/host/channel.hpp"

#include "rds/base/allocation.hpp"
#include "rds/host/channels.hpp"

namespace librds::attach {
namespace {

constexpr std::chrono::milliseconds kRetryDelay{10};
constexpr std::chrono::seconds kInboxShrinkDelay{2};
constexpr std::chrono::milliseconds kPatienceForReceiver{20};
constexpr std::uint32_t kLargestCopied = 2048;

// Whether the node has refused the destination itself, so that messages for others could go on.
bool refuses_destination(const Status& failure) {
  return failure.code() == EMFILE || failure.code() == ENETDOWN;
}

}  // namespace

PortOptions limited(PortOptions options, const Settings& settings) {
  // Beyond this an unread socket could stall its peers for all the host's other clients.
  options.receive_limit = std::min(options.receive_limit, settings.max_buffer);
  return options;
}

Outgoing outgoing_in(const OutboxReader::Entry& entry) {
  const SendRecord& record = entry.record;
  Outgoing outgoing;
  outgoing.to.address = record.to;
  outgoing.to.port = record.port;
  outgoing.pieces = {&entry.payload, 1};
  outgoing.length = record.length;
  outgoing.rdma_cookie = record.rdma_cookie;
  outgoing.wants_ack = record.has_zerocopy_cookie != 0;
  return outgoing;
}

Channel::Channel(Channels& channels, Tenure& tenure, Socket& socket, Parts parts)
    : channels_(channels),
      tenure_(tenure),
      socket_(socket),
      context_(socket.node().context()),
      mailbox_(std::move(parts.mailbox)),
      page_(mailbox_->page()),
      holders_watch_(channels.reactor(), [this](std::uint32_t) { close(); }),
      holder_(std::move(parts.holder)),
      account_(std::move(parts.account)),
      inode_(socket.label.inode),
      retry_timer_(context_.timers(),
                   [this] {
                     catch_up();
                     context_.schedule(socket_);
                   }),
      shrink_timer_(context_.timers(), [this] { handle_shrink_timer(); }),
      receiver_timer_(context_.timers(), [this] { handle_receiver_timer(); }) {
  if (!holder_) own_descriptor_.emplace(std::move(parts.hidden_end), descriptor_state_in(mailbox_));
  ++account_->sockets;
  page_.host.identity = channels.identity();
}

Channel::~Channel() {
  --account_->sockets;
  account_->bytes -= charged_bytes_;
  while (!sessions_.empty()) {
    Session* session = sessions_.back();
    sessions_.pop_back();
    session->forget(inode_);
  }
}

void Channel::abandon() {
  socket_.set_keeper(nullptr);
  record_ = nullptr;
}

void Channel::add_session(Session& session) {
  if (std::ranges::find(sessions_, &session) == sessions_.end()) sessions_.push_back(&session);
  wake();
}

void Channel::remove_session(Session& session) {
  std::erase(sessions_, &session);
  if (is_closed()) return;
  page_.descriptor.receiver_is_waiting = 0;
  // The other holders may all be asleep in poll, and never come to find the mutex abandoned.
  if (page_.token_in_call == session.token()) page_.holders.requests |= kWantsRepair;
  ring_bells();
  wake();
  context_.schedule(socket_);
}

void Channel::close() {
  holders_watch_.stop();
  socket_.close();
}

RDS_COLD void Channel::close_for_garbage() {
  if (std::exchange(has_garbage_, true)) return;
  ++context_.counters().attach_bad_client;
  context_.log().warning("closed ", socket_.local(),
                         ": its process wrote garbage to shared memory");
  // The socket is closed at the next flush, because the core may be in the middle of a delivery.
  context_.schedule(socket_);
}

void Channel::handle_socket_closing() {
  retry_timer_.stop();
  take_settings();
  take_sends();
  take_consumed();
  retry_parked();
  close_rings();
  if (retry_timer_.running() || !parked_.empty()) {
    ++context_.counters().send_drop_closed;
    context_.log().warning("closing ", socket_.local(),
                           " cancelled messages that the host had no room for");
  }
  retry_timer_.stop();
  shrink_timer_.stop();
  parked_timer_.stop();
  receiver_timer_.stop();
  ListHook<Channel>::unlink();
  if (!has_garbage_) return;
  // Its linger time may be garbage too, and would hold up this process's exit.
  PortOptions options = socket_.options();
  options.linger_ms =
      std::min<std::uint64_t>(options.linger_ms, context_.settings().linger.count());
  static_cast<void>(socket_.configure(options));
  for (Session* session : sessions_) session->tell_ended(inode_);
  if (holder_) holder_->fail(written_over());
}

void Channel::handle_socket_gone() {
  if (record_ != nullptr) {
    tenure_.remove(*record_);
    page_.host.has_finished = 1;
    page_.descriptor.changes.notify();
    if (holder_) holder_->notify(ChangeSignal::Sleepers::kAll);
  }
  channels_.remove(inode_);
}

void Channel::handle_socket_changed() {
  if (is_superseded()) return;
  take_consumed();
  if (has_garbage_) return close();
  publish();
}

void Channel::wake() {
  if (is_closed()) return;
  last_active_ = context_.now();
  if (ListHook<Channel>::is_linked()) return;
  page_.host_sleeps = 0;
  channels_.list_as_awake(*this);
}

// A program that closes the library's descriptors in bulk loses its address at once, and may make a
// call before the library has noticed.
bool Channel::is_superseded() {
  if (page_.host.identity.load(std::memory_order_relaxed) == channels_.identity()) return false;
  if (channels_.reactor().descriptor() < 0 || library_descriptors_were_closed()) return true;
  close_for_garbage();
  return false;
}

bool Channel::holders_have_moved() const {
  return !has_garbage_ &&
         ((outbox_.has_news() && !retry_timer_.running()) ||
          page_.holders.consumed != inbox_.popped() || page_.holders.requests != 0 ||
          page_.holders.settings_changes != settings_changes_ ||
          (rings_ && page_.rings.may_have_cleared()));
}

bool Channel::go_to_sleep() {
  page_.host_sleeps = 1;
  if (holders_have_moved()) return false;
  ListHook<Channel>::unlink();
  return true;
}

[[gnu::noinline]] bool Channel::poll() {
  if (is_closed() || !holders_have_moved()) return false;
  last_active_ = context_.now();
  catch_up();
  if (!has_garbage_) publish();
  return true;
}

void Channel::catch_up() {
  if (is_closed() || is_superseded()) return;
  const std::uint32_t requests =
      page_.holders.requests != 0 ? page_.holders.requests.exchange(0) : 0;
  if ((requests & kHasBrokenMutex) != 0) close_for_garbage();
  take_settings();
  take_sends();
  take_consumed();
  if ((requests & kWantsAcks) != 0) socket_.request_acks();
  if ((requests & kWantsRepair) != 0) descriptor().reread_state();
  if ((requests & kHasRungBell) != 0) ring_bells();
  if ((requests & kWantsRepair) != 0) handle_bell();
  if ((requests & kHasFoundGarbage) != 0 && rings_) rings_->free_finished();
}

// If a holder is changing the settings just now, the count changes once more.
void Channel::take_settings() {
  const std::uint32_t changes = page_.holders.settings_changes;
  if (std::exchange(settings_changes_, changes) == changes) return;
  static_cast<void>(
      socket_.configure(limited(copy_of(page_.holders.options), context_.settings())));
  socket_.label.connected = copy_of(page_.holders.connected);
  if (socket_.options().peer_timeout_ms == 0) peer_notes_.clear();
  // The host has to see the next message of each pair under the new settings.
  if (rings_) rings_->end_all();
  end_own_rings();
}

RDS_HOT void Channel::take_sends() {
  if (has_garbage_ || retry_timer_.running()) return;
  const std::uint64_t sent = page_.holders.sent;
  OutboxReader::Entry entry;
  while (outbox_.taken() != sent) {
    if (!check_account(0).ok()) return retry_soon();
    Status taken = outbox_.peek(sent, entry);
    if (taken.ok()) taken = take_send(entry, false);
    if (taken.code() == EPROTO) return close_for_garbage();
    // A holder has told its caller that the message is queued, so it waits for room.
    if (!taken.ok()) return retry_soon();
  }
}

Status Channel::take_send(const OutboxReader::Entry& entry, bool is_restoring) {
  Outgoing outgoing = outgoing_in(entry);
  outgoing.place = entry.place;
  // The record stays as it is until the message is done, so the link can send straight from there.
  outgoing.may_borrow = !is_restoring && outgoing.length > kLargestCopied;
  if (entry.record.mark == SendRecord::kDone) {
    if (entry.record.has_zerocopy_cookie != 0) page_.has_cookies = 1;
  } else if (entry.record.kind == SendRecord::Kind::kCancel) {
    static_cast<void>(socket_.cancel(outgoing.to));
    cancel_parked(outgoing.to);
    outbox_.set_done(entry.place);
    // No ack will follow that tells the holders that this record has been taken.
    context_.schedule(socket_);
  } else {
    const std::uint64_t sequence = is_restoring ? entry.record.sequence : 0;
    // A message that has a number can only go out in its turn, or not at all.
    const bool may_park = sequence == 0;
    Status queued = may_park && has_parked_for(outgoing.to.address) ? park(outgoing)
                    : is_restoring ? socket_.restore_sent(outgoing, sequence)
                                   : socket_.send_accepted(outgoing);
    if (may_park && refuses_destination(queued)) [[unlikely]] {
      context_.log().warning("messages from ", socket_.local(), " to ", outgoing.to.address,
                             " wait: ", queued.text());
      queued = park(outgoing);
    }
    if (queued.code() == EACCES) {
      // The holder could not ask, and waiting would only block its other messages for ever.
      context_.log().warning("dropped a message from ", socket_.local(), " to ", outgoing.to, ": ",
                             queued.text());
      outbox_.set_done(entry.place);
      context_.schedule(socket_);
    } else if (!queued.ok()) {
      return queued;
    }
  }
  outbox_.take(entry);
  return {};
}

void Channel::retry_soon() {
  if (!retry_timer_.running()) retry_timer_.start(kRetryDelay);
}

// All sockets of a connection share its numbers, so a wrong one in this mailbox would make the peer
// drop or repeat the others' messages. The seal is a hash that ties a number to one record and one
// connection. It is no secret from a process that can read the ledger, but such a one could also
// become the host.
std::uint32_t Channel::seal_for(const Message& message) const {
  const ConnectionKey& key = message.flow->connection->key();
  const auto peer = std::bit_cast<std::array<std::uint64_t, 2>>(key.peer.bytes);
  const std::uint64_t small_fields = message.place | std::uint64_t{key.tos} << 32 |
                                     static_cast<std::uint64_t>(key.transport) << 40 |
                                     std::uint64_t{key.path} << 48;
  std::uint64_t seal = socket_.node().incarnation() + inode_;
  const auto mix_in = [&seal](std::uint64_t word) {
    seal = (seal ^ word) * 0x9e3779b97f4a7c15;
    seal ^= seal >> 32;
  };
  mix_in(peer[0]);
  mix_in(peer[1] + key.peer.scope);
  mix_in(small_fields);
  mix_in(message.sequence);
  return static_cast<std::uint32_t>(seal) | 2 * SendRecord::kDone;
}

RDS_HOT void Channel::handle_numbered(const Message& message) {
  if (is_superseded()) return;
  page_.host.own_path.store(socket_.path() + 1, std::memory_order_relaxed);
  outbox_.set_sequence(message.place, message.sequence, seal_for(message));
}

RDS_HOT void Channel::handle_done(const Message& message) {
  if (!is_superseded()) outbox_.set_done(message.place);
}

RDS_HOT void Channel::take_consumed() {
  const std::uint64_t consumed = page_.holders.consumed;
  if (has_garbage_ || consumed == inbox_.popped()) return;
  if (consumed < inbox_.popped() || consumed > inbox_.pushed()) return close_for_garbage();
  while (inbox_.popped() != consumed) {
    const Message& oldest = socket_.received().front();
    inbox_.pop(oldest.place, oldest.length);
    ++context_.counters().recv_delivered;
    socket_.consume();
  }
  if (mailbox_->inbox().is_large() && !shrink_timer_.running()) {
    shrink_timer_.start(kInboxShrinkDelay);
  }
}

// A receiver that said it waits may have been stopped or killed, and the other holders only watch
// the descriptor.
void Channel::handle_receiver_timer() {
  count_rings();
  if (!readiness().readable) return;
  page_.descriptor.receiver_is_waiting = 0;
  context_.schedule(socket_);
}

void Channel::handle_shrink_timer() {
  take_consumed();
  if (!has_garbage_) inbox_.shrink();
}

RDS_HOT bool Channel::keep_received(Message& message) {
  if (is_superseded()) return false;
  if (has_garbage_) return true;
  ConnectionRecord* record =
      message.peer_event == PeerEvent::kNone ? message.connection->record() : nullptr;
  if (record != nullptr) record->announce({inbox_.pushed() + 1, inode_, message.sequence});
  const Result<Place> place = inbox_.push(message, message.connection->key());
  if (place.ok()) {
    message.place = *place;
    if (rings_) [[unlikely]] {
      rings_->handle_arrival(message, inbox_.pushed());
    }
    if (message.peer_event != PeerEvent::kNone) [[unlikely]] {
      peer_notes_.write(message.connection->key(), message.peer_event);
    }
    return true;
  }
  if (record != nullptr) record->arriving.serial = 0;
  if (place.status().code() == EPROTO) {
    close_for_garbage();
  } else {
    context_.log().warning(socket_.local(), " holds up its peers: ", place.status().text());
  }
  return has_garbage_;
}

Bytes Channel::kept_payload(const Message& message) {
  auto* record = mailbox_->inbox().find<ReceiveRecord>(message.place, message.length);
  return record == nullptr || has_garbage_ ? Bytes() : Bytes(payload_of(*record), message.length);
}

Readiness Channel::readiness() const {
  Readiness readiness = page_.readiness();
  readiness.readable |= socket_.unread_in_rings().messages > 0;
  return readiness;
}

bool Channel::has_local_messages() const {
  const Address& own = socket_.node().address();
  return has_parked_for(own) || socket_.unacked(own)->messages > 0;
}

void Channel::publish() {
  if (is_superseded()) return;
  if (rings_) rings_->count_unread();
  // Unchanged values are left alone, so that the holders' caches keep them.
  const auto show = [](auto& field, auto value) {
    if (field.load(std::memory_order_relaxed) != value) field = value;
  };
  MailboxPage::Host& host = page_.host;
  const bool has_arrivals = host.pushed.load(std::memory_order_relaxed) != inbox_.pushed();
  if (has_arrivals) {
    host.pushed = inbox_.pushed();
    // A holder is about to consume, and probably to answer.
    if (has_sessions()) wake();
  }
  show(host.pending, socket_.notices().transfers ? kTransferNotices : 0);
  show(host.message_limit, retry_timer_.running() ? 0 : context_.settings().max_socket_messages);
  show(host.released_bytes, outbox_.taken_bytes() - socket_.queued().bytes - parked_total_.bytes);
  show(host.released_messages,
       outbox_.taken() - socket_.charged_messages() - parked_total_.messages);
  // These go before `taken`, so that a holder never takes an old value for that of new messages.
  show(host.is_drained, socket_.is_drained() && parked_.empty() ? 1U : 0U);
  show(host.has_local_messages, has_local_messages() ? 1U : 0U);
  show(host.taken, outbox_.taken());
  if (!tenure_.is_recovering()) show(host.generation, tenure_.deeds()->head().generation);
  if (socket_.take_congestion_lifted()) page_.congestion_lifted = 1;
  if (const std::uint64_t ports = socket_.take_congestion_mask()) page_.congestion_mask |= ports;
  show(host.awaited_ports, socket_.awaited_ports());

  account_->bytes -= std::exchange(charged_bytes_, fixed_bytes_ + socket_.queued_footprint());
  account_->bytes += charged_bytes_;
  const Readiness readiness = this->readiness();
  host.is_raising.store(1, std::memory_order_relaxed);
  descriptor().raise(readiness, has_arrivals);
  host.is_raising.store(0, std::memory_order_release);
  if (readiness.readable && !receiver_timer_.running() && page_.descriptor.shows_readable == 0) {
    receiver_timer_.start(kPatienceForReceiver);
  }
  const ChangeSignal::Sleepers woken = sleepers_to_wake(readiness.readable);
  if (holder_) return holder_->notify(woken);
  page_.descriptor.changes.notify(woken);
}

Status Channel::check_account(std::uint64_t more_bytes) const {
  const std::uint64_t others = account_->bytes - charged_bytes_;
  if (others + fixed_bytes_ + socket_.queued_footprint() + more_bytes <= account_->most_bytes) {
    return {};
  }
  ++context_.counters().limit_client;
  return {ENOMEM, "the process holds RDS_MAX_CLIENT_BYTES at its host; raise that setting there"};
}

}  // namespace librds::attach
