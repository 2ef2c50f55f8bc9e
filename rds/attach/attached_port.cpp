#include "rds/attach/attached_port.hpp"

#include <algorithm>

#include "rds/engine/no_memory.hpp"
#include "rds/socket/library.hpp"
#include "rds/wire/header.hpp"

namespace librds::attach {
namespace {

constexpr std::size_t kMaxKnownPeers = 1 << 16;

void add_relaxed(std::atomic<std::uint64_t>& count, std::uint64_t more) {
  count.store(count.load(std::memory_order_relaxed) + more, std::memory_order_relaxed);
}

}  // namespace

Result<std::unique_ptr<Binding>> AttachedPort::create(OpenSocket& owner, HostConnection connection,
                                                      const Answer& answer, bool is_first) {
  Result<ChannelMemory> memory =
      or_no_memory([&] { return ChannelMemory::map(answer.descriptors[0].get()); });
  // Or the host would keep the port for a socket whose bind has failed.
  const auto give_up = [is_first](const HostConnection& host, const Status& failure) {
    const Unlocked unlocked(Library::mutex());
    if (is_first) static_cast<void>(host.ask({.operation = Operation::kUnbind}));
    return failure;
  };
  if (!memory.ok()) return give_up(connection, memory.status());
  std::unique_ptr<AttachedPort> port(new (std::nothrow) AttachedPort(
      owner, std::move(connection), std::move(*memory), answer.reply));
  // NOLINTNEXTLINE(bugprone-use-after-move): without memory the constructor has not run.
  if (!port) return give_up(connection, no_memory());
  if (Status watched = port->host_watch_.start(port->connection_.descriptor(), 0); !watched.ok())
    return give_up(port->connection_, watched);
  owner.descriptor().use_state(port->memory_.descriptor_state());
  return std::unique_ptr<Binding>(std::move(port));
}

AttachedPort::AttachedPort(OpenSocket& owner, HostConnection&& connection, ChannelMemory memory,
                           const Reply& reply)
    : Binding(false),
      owner_(owner),
      connection_(std::move(connection)),
      memory_(std::move(memory)),
      page_(memory_.page()),
      local_(reply.local),
      transport_(reply.transport),
      session_(reply.session),
      host_watch_(owner.library().engine().reactor(),
                  [this](std::uint32_t) { handle_host_gone(); }),
      shadows_([this](const Request& request) { return ask(request); }) {
  port_ = this;
}

void AttachedPort::lock() {
  int locked = ::pthread_mutex_trylock(&page_.client_mutex);
  if (locked == EBUSY) {
    // Its holder may be waiting for the host, and will want the engine's lock back.
    const Unlocked unlocked(Library::mutex());
    locked = ::pthread_mutex_lock(&page_.client_mutex);
  }
  if (locked == EOWNERDEAD) {
    ::pthread_mutex_consistent(&page_.client_mutex);
    static_cast<void>(ask({.operation = Operation::kRepair}));
  }
  page_.session_in_call.store(session_, std::memory_order_relaxed);
}

void AttachedPort::unlock() {
  page_.session_in_call.store(0, std::memory_order_release);
  ::pthread_mutex_unlock(&page_.client_mutex);
}

Result<Answer> AttachedPort::ask(const Request& request) {
  if (host_has_gone_ || owner_.is_closed()) return owner_.absence();
  Result<Answer> answer = [&] {
    // The host may at this moment be waiting for an answer from us.
    const Unlocked unlocked(Library::mutex());
    return connection_.ask(request);
  }();
  if (answer.status().code() != ECONNRESET) return answer;
  handle_host_gone();
  return owner_.absence();
}

void AttachedPort::handle_host_gone() {
  if (host_has_gone_) return;
  // A program that only closes the socket or exits would otherwise never hear of it.
  if (page_.host.has_finished == 0 && !is_drained()) {
    owner_.library().engine().context().log().warning(
        "the host of ", local_, " has gone, and its unacknowledged messages may be lost");
  }
  host_has_gone_ = true;
  host_watch_.stop();
  owner_.handle_node_gone();
}

void AttachedPort::wake_host_if_asleep() {
  if (page_.host_sleeps != 0 && page_.host_sleeps.exchange(0) != 0) connection_.wake_host();
}

void AttachedPort::show_connected(const Endpoint& peer) {
  static_cast<void>(ask({.operation = Operation::kConnect, .endpoint = peer}));
}

void AttachedPort::request_acks() {
  page_.client.wants_acks = 1;
  wake_host_if_asleep();
}

bool AttachedPort::is_drained() const {
  return host_has_gone_ ||
         (page_.host.send_tail == page_.client.send_head && page_.host.is_drained != 0);
}

// The host sees the descriptor's last holder go, lingers, and then hangs up on us.
void AttachedPort::close() { port_ = nullptr; }

Status AttachedPort::configure(const PortOptions& options) {
  return ask({.operation = Operation::kConfigure, .options = options}).status();
}

Readiness AttachedPort::readiness() const {
  Readiness readiness = page_.readiness();
  readiness.readable |= shadows_.has_notices();
  readiness.failed = host_has_gone_;
  return readiness;
}

bool AttachedPort::take_congestion_lifted() {
  return page_.congestion_lifted != 0 && page_.congestion_lifted.exchange(0) != 0;
}

bool AttachedPort::ring_has_room(std::uint64_t size) const {
  return page_.client.send_head + size - page_.host.send_tail <= kRingSize;
}

bool AttachedPort::is_known(const Address& peer) {
  if (peer == last_known_peer_) return true;
  if (!known_peers_.contains(peer)) return false;
  last_known_peer_ = peer;
  return true;
}

Status AttachedPort::send(const Outgoing& outgoing) {
  if (host_has_gone_) return owner_.absence();
  if ((page_.host.pending & kTransferNotices) != 0) shadows_.collect_notices();
  const bool needs_host = outgoing.transfer != nullptr || outgoing.rdma_cookie != 0 ||
                          (page_.host.guarded_ports >> outgoing.to.port % 64 & 1) != 0 ||
                          !is_known(outgoing.to.address);
  if (!needs_host && !page_.readiness().writable) return send_buffer_full();
  const std::uint64_t size = record_size<SendRecord>(outgoing.length);
  if (!ring_has_room(size)) {
    if (Status flushed = ask({.operation = Operation::kFlush}).status(); !flushed.ok())
      return flushed;
    if (!ring_has_room(size))
      return {EAGAIN, "the host has no room for more of this process's messages"};
  }
  if (shadows_.has_regions()) shadows_.handle_send(outgoing.rdma_cookie);

  const std::uint64_t head = page_.client.send_head;
  std::byte* start = memory_.in_send_ring(head);
  const SendRecord record{outgoing.length, outgoing.to.port, outgoing.zerocopy_cookie.has_value(),
                          outgoing.zerocopy_cookie.value_or(0), outgoing.to.address};
  std::memcpy(start, &record, sizeof record);
  outgoing.copy_to(start + sizeof record);
  if (needs_host) return send_through_host(outgoing);

  add_relaxed(page_.client.sent_bytes, outgoing.length);
  add_relaxed(page_.client.sent_messages, 1);
  page_.client.send_head = head + size;
  wake_host_if_asleep();
  return {};
}

Status AttachedPort::send_through_host(const Outgoing& outgoing) {
  const Request request{.operation = Operation::kSend,
                        .flags = outgoing.will_wait ? kWillWait : 0,
                        .cookie = outgoing.rdma_cookie};
  Status sent = outgoing.transfer == nullptr
                    ? ask(request).status()
                    : shadows_.send_with_transfer(request, *outgoing.transfer,
                                                  owner_.options.port.reports_errors != 0);
  if (sent.ok()) {
    if (known_peers_.size() >= kMaxKnownPeers) known_peers_.clear();
    // The message is queued. An unknown peer only sends the next one through the host too.
    static_cast<void>(try_allocating([&] { known_peers_.insert(outgoing.to.address); }));
  }
  return sent;
}

Status AttachedPort::cancel(const Endpoint& to) {
  return ask({.operation = Operation::kCancel, .endpoint = to}).status();
}

Result<Unacked> AttachedPort::unacked(const Address& peer) {
  const Result<Answer> answer = ask({.operation = Operation::kUnacked, .endpoint = {peer}});
  if (!answer.ok()) return answer.status();
  return Unacked{answer->reply.value, answer->reply.count};
}

bool AttachedPort::peek(Incoming& first) {
  const auto is_empty = [this] {
    return page_.client.consumed_messages == page_.host.pushed_messages;
  };
  if (is_empty()) {
    if ((page_.host.pending & kMessageToPull) == 0) return false;
    if (!ask({.operation = Operation::kPull}).ok() || is_empty()) return false;
  }
  const std::byte* start =
      memory_.in_receive_ring(page_.receive_tails[page_.client.consumed_messages % 2]);
  ReceiveRecord record;
  std::memcpy(&record, start, sizeof record);
  const std::uint32_t length = std::min(record.length, wire::kMaxReceivePayload);
  peeked_size_ = record_size<ReceiveRecord>(length);
  first = {{record.from, record.port},
           {start + sizeof record, length},
           record.rdma_cookie,
           record.rdma_key,
           record.peer_event,
           record.is_stamped,
           record.arrived,
           record.reassembly};
  if (record.rdma_key != 0) shadows_.handle_use(record.rdma_key);
  return true;
}

void AttachedPort::consume() {
  const std::uint64_t consumed = page_.client.consumed_messages;
  page_.receive_tails[(consumed + 1) % 2] = page_.receive_tails[consumed % 2] + peeked_size_;
  page_.client.consumed_messages = consumed + 1;
  wake_host_if_asleep();
}

Notices AttachedPort::notices() {
  if (!host_has_gone_ && (page_.host.pending & kTransferNotices) != 0) shadows_.collect_notices();
  const std::uint32_t pending = host_has_gone_ ? 0 : page_.host.pending.load();
  return {shadows_.has_notices(), (pending & kCongestionMask) != 0,
          (pending & kZerocopyCookies) != 0};
}

std::size_t AttachedPort::take_transfer_notices(std::span<TransferNotice> into) {
  return shadows_.take_notices(into);
}

std::size_t AttachedPort::take_zerocopy_cookies(std::span<std::uint32_t> into) {
  const Result<Answer> answer = ask({.operation = Operation::kTakeZerocopyCookies,
                                     .number = static_cast<std::uint32_t>(into.size())});
  if (!answer.ok()) return 0;
  const std::size_t count =
      std::min<std::size_t>({answer->reply.count, into.size(), answer->reply.cookies.size()});
  std::copy_n(answer->reply.cookies.begin(), count, into.begin());
  return count;
}

std::uint64_t AttachedPort::take_congestion_mask() {
  const Result<Answer> answer = ask({.operation = Operation::kTakeCongestionMask});
  return answer.ok() ? answer->reply.value : 0;
}

Result<std::uint64_t> AttachedPort::register_region(const RegionRequest& request) {
  return shadows_.register_region(request);
}

Status AttachedPort::free_region(std::uint64_t cookie, bool invalidate) {
  return shadows_.free_region(cookie, invalidate);
}

}  // namespace librds::attach
