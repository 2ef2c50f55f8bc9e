// A channel's rings and page. channel_requests.cpp has what clients ask over the connection.
#include "rds/attach/channel.hpp"

#include "rds/attach/host.hpp"
#include "rds/core/node.hpp"
#include "rds/engine/no_memory.hpp"

namespace librds::attach {
namespace {

constexpr std::chrono::milliseconds kRetryDelay{10};

void create_shared_mutex(pthread_mutex_t& mutex) {
  pthread_mutexattr_t attributes;
  ::pthread_mutexattr_init(&attributes);
  ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  ::pthread_mutex_init(&mutex, &attributes);
  ::pthread_mutexattr_destroy(&attributes);
}

}  // namespace

Channel::Channel(Host& host, Socket& socket, Parts parts)
    : host_(host),
      socket_(socket),
      context_(socket.node().context()),
      file_(std::move(parts.file)),
      memory_(std::move(parts.memory)),
      page_(memory_.page()),
      descriptor_(std::move(parts.hidden_end), memory_.descriptor_state()),
      holders_watch_(host.engine().reactor(), [this](std::uint32_t) { close(); }),
      account_(std::move(parts.account)),
      owner_(std::move(parts.owner)),
      inode_(socket.label.inode),
      retry_timer_(context_.timers(), [this] {
        wake();
        publish();
      }) {
  create_shared_mutex(page_.client_mutex);
  ++account_->sockets;
  socket.add_observer(*this);
  if (owner_) {
    owner_->is_shared = true;
    owner_->descriptor().move_state_to(memory_.descriptor_state());
    owner_->notify();
  }
  handle_socket_changed();
  wake();
}

Channel::~Channel() {
  --account_->sockets;
  account_->bytes -= charged_bytes_;
}

void Channel::add_session(Session& session) { sessions_.push_back(session); }

void Channel::disconnect() {
  while (!sessions_.empty()) sessions_.front().hang_up();
}

Status Channel::watch_holders() {
  // An owner in this process watches them already.
  return owner_ ? Status() : holders_watch_.start(descriptor_.our_end(), 0);
}

void Channel::close() {
  holders_watch_.stop();
  socket_.close();
}

void Channel::unbind() {
  if (!owner_) close();
}

void Channel::handle_client_gone(std::uint64_t session) {
  if (is_closed()) return;
  page_.descriptor.receiver_is_waiting = 0;
  // The others may all be asleep in poll, and never come to find the mutex abandoned.
  if (page_.session_in_call == session) repair();
  if (!is_closed()) handle_socket_changed();
}

// A process has died between two steps of a call. No other is in one: the next asks for this first.
void Channel::repair() {
  page_.session_in_call = 0;
  wake();
  take_sends();
  if (page_.client.send_head == send_tail_) {
    page_.client.sent_bytes = taken_bytes_;
    page_.client.sent_messages = taken_messages_;
  }
  descriptor_.reread_state();
}

void Channel::close_for_garbage() {
  if (std::exchange(has_garbage_, true)) return;
  ++context_.counters().attach_bad_client;
  context_.log().warning("closed ", socket_.local(),
                         ": its process wrote garbage to shared memory");
  // With an owner here, the socket is as much this process's as the client's.
  if (owner_) return disconnect();
  close();
}

void Channel::handle_socket_closing() {
  was_closed_ = !has_garbage_;
  retry_timer_.stop();
  take_sends();
  if (retry_timer_.running()) {
    ++context_.counters().send_drop_closed;
    context_.log().warning("closing ", socket_.local(),
                           " cancelled messages that the host had no room for");
  }
  retry_timer_.stop();
  ListHook<Channel>::unlink();
}

void Channel::handle_socket_gone() {
  if (was_closed_) page_.host.has_finished = 1;
  host_.remove_channel(inode_);
}

void Channel::handle_socket_changed() {
  const std::uint64_t pushed_before = pushed_messages_;
  take_consumed();
  if (is_closed()) return;
  push_received();
  publish();
  // The client is about to consume, and probably to answer.
  if (pushed_messages_ != pushed_before) wake();
}

void Channel::wake() {
  if (is_closed() || has_garbage_) return;
  last_active_ = context_.now();
  if (ListHook<Channel>::is_linked()) return;
  page_.host_sleeps = 0;
  host_.poll_channel(*this);
}

bool Channel::client_has_moved() const {
  return !has_garbage_ &&
         ((page_.client.send_head != send_tail_ && !retry_timer_.running()) ||
          page_.client.consumed_messages != consumed_messages_ || page_.client.wants_acks != 0);
}

bool Channel::go_to_sleep() {
  page_.host_sleeps = 1;
  if (client_has_moved()) return false;
  ListHook<Channel>::unlink();
  return true;
}

bool Channel::poll() {
  if (!client_has_moved()) return false;
  last_active_ = context_.now();
  const bool wants_acks = page_.client.wants_acks.exchange(0) != 0;
  take_sends();
  if (is_closed()) return true;
  if (wants_acks) socket_.request_acks();
  handle_socket_changed();
  return true;
}

std::optional<std::uint64_t> Channel::read_send_record(std::uint64_t available, Outgoing& outgoing,
                                                       iovec& piece) const {
  std::byte* start = memory_.in_send_ring(send_tail_);
  SendRecord record;
  std::memcpy(&record, start, sizeof record);
  // Keeps the compiler from reading the ring again after the checks.
  asm volatile("" : : "r"(&record) : "memory");
  const std::uint64_t size = record_size<SendRecord>(record.length);
  const std::optional<Address> to = checked(record.to);
  if (available > kRingSize || size > available || record.length > wire::kMaxSendPayload || !to) {
    return std::nullopt;
  }
  piece = {start + sizeof record, record.length};
  outgoing = {.to = {*to, record.port}, .pieces = {&piece, 1}, .length = record.length};
  if (record.has_zerocopy_cookie != 0) outgoing.zerocopy_cookie = record.zerocopy_cookie;
  return size;
}

void Channel::take_sends() {
  if (has_garbage_ || retry_timer_.running()) return;
  const std::uint64_t head = page_.client.send_head;
  if (head == send_tail_) return;
  // One ring's worth past the limit is the price of checking once.
  if (!check_account(0).ok()) return retry_soon();
  while (send_tail_ != head) {
    Outgoing outgoing;
    iovec piece{};
    const std::optional<std::uint64_t> size = read_send_record(head - send_tail_, outgoing, piece);
    if (!size) return close_for_garbage();
    // The client has told its caller that the message is queued, so it is never dropped here.
    if (!or_no_memory([&] { return socket_.send_accepted(outgoing); }).ok()) return retry_soon();
    send_tail_ += *size;
    taken_bytes_ += outgoing.length;
    ++taken_messages_;
  }
}

void Channel::retry_soon() {
  if (!retry_timer_.running()) retry_timer_.start(kRetryDelay);
}

void Channel::take_consumed() {
  const std::uint64_t consumed = page_.client.consumed_messages;
  if (has_garbage_ || consumed == consumed_messages_) return;
  if (consumed < consumed_messages_ || consumed > pushed_messages_) return close_for_garbage();
  if (owner_) {
    // Pulled messages have left the socket already, and come one at a time.
    consumed_messages_ = consumed;
    receive_tail_ = receive_head_;
    return;
  }
  for (; consumed_messages_ != consumed; ++consumed_messages_) {
    receive_tail_ += record_size<ReceiveRecord>(socket_.received().front().length);
    ++context_.counters().recv_delivered;
    socket_.consume();
  }
  if (consumed_messages_ == pushed_messages_) last_pushed_ = nullptr;
}

bool Channel::push(const Message& message) {
  const std::uint64_t size = record_size<ReceiveRecord>(message.length);
  if (receive_head_ + size - receive_tail_ > kRingSize) return false;
  Incoming incoming;
  Socket::describe(message, incoming);
  const ReceiveRecord record{message.length,       incoming.from.port,    incoming.peer_event,
                             incoming.is_stamped,  incoming.from.address, incoming.rdma_key,
                             incoming.rdma_cookie, incoming.arrived,      incoming.reassembly};
  std::byte* start = memory_.in_receive_ring(receive_head_);
  std::memcpy(start, &record, sizeof record);
  std::memcpy(start + sizeof record, incoming.payload.data(), incoming.payload.size());
  receive_head_ += size;
  ++pushed_messages_;
  return true;
}

void Channel::push_received() {
  MessageQueue& received = socket_.received();
  if (owner_ || received.empty()) return;
  for (Message* next = last_pushed_ != nullptr ? received.after(*last_pushed_) : &received.front();
       next != nullptr && push(*next); next = received.after(*next)) {
    last_pushed_ = next;
  }
}

void Channel::publish() {
  const Notices notices = socket_.notices();
  const PortOptions& options = socket_.options();
  // Unchanged values are left alone, so that the client's cache keeps them.
  const auto show = [](auto& field, auto value) {
    if (field.load(std::memory_order_relaxed) != value) field = value;
  };
  ChannelPage::Host& host = page_.host;
  show(host.pushed_messages, pushed_messages_);
  show(host.pending, (notices.transfers ? kTransferNotices : 0) |
                         (notices.congestion ? kCongestionMask : 0) |
                         (notices.zerocopy ? kZerocopyCookies : 0) |
                         (owner_ && !socket_.received().empty() ? kMessageToPull : 0));
  show(host.guarded_ports, socket_.guarded_ports());
  show(host.byte_limit, options.send_limit);
  show(host.message_limit, context_.settings().max_socket_messages);
  show(host.released_bytes, taken_bytes_ - socket_.queued().bytes);
  show(host.released_messages, taken_messages_ - socket_.charged_messages());
  // Before the tail: a client that sees its ring empty then sees whether that has been
  // acknowledged.
  show(host.is_drained, socket_.is_drained() ? 1U : 0U);
  show(host.send_tail, send_tail_);
  if (socket_.take_congestion_lifted()) page_.congestion_lifted = 1;

  account_->bytes -= std::exchange(charged_bytes_, fixed_bytes_ + socket_.queued_footprint());
  account_->bytes += charged_bytes_;
  const Readiness readiness = page_.readiness();
  descriptor_.raise(readiness);
  page_.descriptor.changes.notify(sleepers_to_wake(readiness.readable));
}

Status Channel::check_account(std::uint64_t more_bytes) const {
  if (account_->bytes + more_bytes <= context_.settings().max_client_bytes) return {};
  ++context_.counters().limit_client;
  return {ENOMEM, "the process holds RDS_MAX_CLIENT_BYTES at its host; raise that setting there"};
}

}  // namespace librds::attach
