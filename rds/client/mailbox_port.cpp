#include "rds/client/mailbox_port.hpp"

#include <linux/futex.h>

#include "rds/base/allocation.hpp"
#include "rds/client/client.hpp"
#include "rds/client/shortcut_table.hpp"
#include "rds/host/host.hpp"
#include "rds/io/clock.hpp"

namespace librds::attach {
namespace {

using enum HostLink::Patience;

constexpr std::size_t kMaxPermits = 1 << 16;
constexpr std::uint64_t kBytesBetweenLooksAtHost = 1 << 20;
constexpr std::chrono::seconds kShrinkDelay{2};

constexpr std::chrono::milliseconds kTimeBetweenLooksAtHolder{10};
// Limits the wait for a holder that is frozen or in another PID namespace, and so does not show as
// stopped.
constexpr std::chrono::seconds kPatienceForHolder{5};

// Whether the host has not judged the request, and may never have seen it.
bool is_unanswered(const Status& status) {
  return status.code() == ECONNRESET || status.code() == ETIMEDOUT || status.code() == EHOSTDOWN;
}

}  // namespace

MailboxPort::MailboxPort(OpenSocket& owner, std::shared_ptr<HostLink> link,
                         std::shared_ptr<Mailbox> mailbox, const Endpoint& local,
                         TransportKind transport)
    : Binding(/*has_mailbox=*/true),
      owner_(owner),
      link_(std::move(link)),
      mailbox_(std::move(mailbox)),
      page_(mailbox_->page()),
      local_(local),
      transport_(transport),
      shrink_timer_(owner.client().lane().context().timers(), [this] { shrink(); }),
      shadows_([this](const Request& request) -> Result<Answer> {
        Result<Answer> answer = ask(request, kEndless);
        if (answer.ok() || has_failed() || !is_unanswered(answer.status())) return answer;
        return changing_host();
      }) {
  port_ = this;
  link_->reserve(*this);
}

MailboxPort::~MailboxPort() {
  if (!link_) return;
  if (!has_host() && owner_.is_closed() && page_.host.has_finished == 0 && !is_drained()) {
    owner_.client().lane().context().log().warning(
        "the host of ", local_, " has gone, and its unacknowledged messages may be lost");
  }
  link_->remove(*this);
}

// ---- The host ----

void MailboxPort::set_standing(Standing standing) {
  owner_.close_shortcuts();
  standing_ = standing;
  is_hosted_here_ = standing == Standing::kHostedHere;
}

Request MailboxPort::rejoin_request() const {
  Request request{.operation = Operation::kRejoin, .inode = inode(), .endpoint = local_};
  set_transport(request, transport_);
  return request;
}

std::array<int, 2> MailboxPort::rejoin_descriptors() const {
  return {mailbox_->file().get(), owner_.descriptor().our_end()};
}

void MailboxPort::handle_host_gone() {
  set_standing(Standing::kWithoutHost);
  forget_permits();
  owner_.pairs.drop_rings();
  shadows_.handle_host_gone();
  // The next host shows what the rings hold.
  Readiness readiness = page_.readiness();
  readiness.readable |= shadows_.has_notices();
  if (port_ != nullptr) owner_.descriptor().raise(readiness);
  owner_.notify(ChangeSignal::Sleepers::kAll);
}

void MailboxPort::fail(const Status& reason) {
  if (has_failed()) return;
  // A program that only closes the socket or exits would otherwise never hear of it.
  if (page_.host.has_finished == 0 && (!is_drained() || !owner_.is_closed())) {
    owner_.client().lane().context().log().warning(
        local_, " has ended", is_drained() ? "" : ", and its unacknowledged messages may be lost",
        ": ", reason.text());
  }
  set_standing(Standing::kFailed);
  forget_permits();
  owner_.pairs.drop_rings();
  std::exchange(link_, nullptr)->remove(*this);
  owner_.handle_node_gone();
}

Channel* MailboxPort::channel() const {
  return is_hosted_here_ ? owner_.client().host().find_channel(inode()) : nullptr;
}

[[gnu::noinline]] Result<Answer> MailboxPort::ask(Request request, HostLink::Patience patience) {
  if (has_failed() || owner_.is_closed()) return owner_.absence();
  if (Channel* own = channel()) {
    Answer answer;
    UniqueFd& file = answer.descriptors[0];
    owner_.client().lane().update_time();
    Status served = request.operation == Operation::kOpenRing
                        ? owner_.client().host().open_ring(*own, {}, request, answer.reply, file)
                        : own->serve(request, answer.reply, file);
    if (!served.ok()) return served;
    return answer;
  }
  if (standing_ != Standing::kJoined && standing_ != Standing::kRejoining) {
    return Status(ECONNRESET, "the address has no host");
  }
  request.inode = inode();
  return link_->ask(request, patience);
}

void MailboxPort::tell_host() {
  if (Channel* own = channel()) {
    own->poll();
  } else if ((standing_ == Standing::kJoined || standing_ == Standing::kRejoining) &&
             page_.host_sleeps != 0 && page_.host_sleeps.exchange(0) != 0) {
    link_->wake(*this);
  }
}

void MailboxPort::let_host_catch_up() {
  if (!ask({.operation = Operation::kFlush}, kBrief).ok()) tell_host();
}

// ---- The mutex ----

// A failure is remembered, because glibc can leave such a mutex looking as if it were only busy.
int MailboxPort::try_mutex() {
  if (has_broken_mutex_.load(std::memory_order_relaxed)) return ENOTRECOVERABLE;
  const int locked = ::pthread_mutex_trylock(&page_.mutex);
  if (locked != 0 && locked != EBUSY && locked != EOWNERDEAD) has_broken_mutex_ = true;
  return locked;
}

// Calls then go on without the mutex, and find no port to use.
RDS_COLD void MailboxPort::handle_broken_mutex() {
  has_broken_mutex_ = true;
  page_.holders.requests |= kHasBrokenMutex;
  tell_host();
  fail(written_over());
  port_ = nullptr;
}

bool MailboxPort::lock() {
  is_locked_here.store(true, std::memory_order_relaxed);
  int locked = try_mutex();
  if (locked == EBUSY) locked = wait_for_mutex();
  if (locked != 0 && locked != EOWNERDEAD) [[unlikely]] {
    is_locked_here.store(false, std::memory_order_relaxed);
    if (locked == ETIMEDOUT) return false;
    handle_broken_mutex();
    return true;
  }
  silent_holder_.store(-1, std::memory_order_relaxed);
  show_token();
  if (locked == EOWNERDEAD) {
    handle_holder_death();
    let_host_catch_up();
  }
  return true;
}

[[gnu::noinline]] int MailboxPort::wait_for_mutex() {
  // The mutex's holder may be waiting for the host, and will want the lane's lock back.
  const Unlocked unlocked(owner_.client().lane().mutex());
  for (const Time end = clock_now() + kPatienceForHolder;;) {
    const timespec until = to_timespec(wall_clock_now() + kTimeBetweenLooksAtHolder);
    const int locked = ::pthread_mutex_timedlock(&page_.mutex, &until);
    if (locked != ETIMEDOUT) return locked;
    // The kernel's rules for a robust mutex put the owner's thread id into its first word.
    const int word = shared(reinterpret_cast<int&>(page_.mutex)).load();
    const pid_t holder = word & FUTEX_TID_MASK;
    if (holder == silent_holder_ || is_stopped(holder)) return ETIMEDOUT;
    if (clock_now() < end) continue;
    silent_holder_ = holder;
    return ETIMEDOUT;
  }
}

void MailboxPort::show_token() {
  const std::uint64_t token = is_hosted_here_ || !link_ ? kHostsToken : link_->token();
  page_.token_in_call.store(token, std::memory_order_relaxed);
}

void MailboxPort::release_mutex() {
  page_.token_in_call.store(0, std::memory_order_release);
  ::pthread_mutex_unlock(&page_.mutex);
}

void MailboxPort::unlock() {
  if (has_broken_mutex_.load(std::memory_order_relaxed) && !is_locked_here) return;
  release_mutex();
  is_locked_here.store(false, std::memory_order_relaxed);
}

// Every step on the lists is a single store, so only the descriptor can be left half changed.
void MailboxPort::handle_holder_death() {
  ::pthread_mutex_consistent(&page_.mutex);
  page_.holders.is_reclaiming = 0;
  page_.holders.requests |= kWantsRepair;
}

bool MailboxPort::try_lock() {
  const int locked = try_mutex();
  if (locked == EOWNERDEAD) handle_holder_death();
  return locked == 0 || locked == EOWNERDEAD;
}

void MailboxPort::repair_if_abandoned() {
  if (try_lock()) ::pthread_mutex_unlock(&page_.mutex);
}

void MailboxPort::shrink_later() {
  if (shrink_timer_.running()) return;
  owner_.client().lane().update_time();
  shrink_timer_.start(kShrinkDelay);
}

void MailboxPort::shrink() {
  if (has_broken_mutex_) return;
  if (!try_lock()) return shrink_later();
  outbox_.shrink();
  owner_.pairs.drop_idle_rings(coarse_clock_now());
  if (mailbox_->outbox().is_large() || owner_.pairs.has_rings()) shrink_later();
  ::pthread_mutex_unlock(&page_.mutex);
}

void MailboxPort::offer_shortcut(int fd, std::optional<bool> may_spin) {
  if (!has_host() || port_ == nullptr) return;
  if (is_hosted_here_ && !reader_.has_rings() && !owner_.pairs.has_rings()) return;
  ShortcutTable::Entry* entry = ShortcutTable::open(fd, *this);
  if (entry != nullptr && may_spin) entry->may_spin.store(*may_spin, std::memory_order_relaxed);
}

// ---- The socket's life and options ----

void MailboxPort::show_connected(const Endpoint& peer) {
  mailbox_->show_settings(page_.holders.options, peer);
  let_host_catch_up();
}

Status MailboxPort::configure(const PortOptions& options) {
  if (has_failed()) return owner_.absence();
  if (options.peer_send_limit != page_.holders.options.peer_send_limit) forget_permits();
  mailbox_->show_settings(options, page_.holders.connected);
  let_host_catch_up();
  if (options.monitors_congestion == 0) page_.congestion_mask = 0;
  return {};
}

void MailboxPort::request_acks() {
  page_.holders.requests |= kWantsAcks;
  tell_host();
}

bool MailboxPort::is_drained() const {
  const std::uint64_t sent = page_.holders.sent;
  return has_failed() || sent == 0 || (page_.host.taken == sent && page_.host.is_drained != 0);
}

// A host in another process sees the descriptor's last holder go by itself.
void MailboxPort::close() {
  port_ = nullptr;
  if (Channel* own = channel()) own->close();
}

bool MailboxPort::has_finished() const {
  return has_failed() || page_.host.has_finished != 0 || (!has_host() && is_drained());
}

Readiness MailboxPort::readiness() const {
  Readiness readiness = reader_.readiness(Bell::kShow);
  readiness.readable |= shadows_.has_notices();
  readiness.failed = has_failed();
  return readiness;
}

bool MailboxPort::take_congestion_lifted() {
  return page_.congestion_lifted != 0 && page_.congestion_lifted.exchange(0) != 0;
}

// ---- Sending ----

void MailboxPort::forget_permits() {
  permits_.clear();
  last_permit_ = nullptr;
  permits_deeds_.reset();
}

// The permit (see attach/protocol.hpp) that covers a send. Null if the host has to be asked.
Permit* MailboxPort::find_permit(const Endpoint& to) {
  if (last_permit_ == nullptr || last_permit_->first != to.address) {
    const auto found = permits_.find(to.address);
    if (found == permits_.end()) return nullptr;
    last_permit_ = &*found;
  }
  Permit& permit = last_permit_->second;
  if (permit.bytes <= 0 || !permits_deeds_) return nullptr;
  const LedgerHead& ledger = permits_deeds_->head();
  if ((ledger.congested_ports & wire::folded_bit(to.port)) == 0) return &permit;
  const bool covers_port = permit.covers_all_ports != 0 || permit.port == to.port;
  return covers_port && permit.congestion_changes == ledger.congestion_changes ? &permit : nullptr;
}

Status MailboxPort::refuse_as_full() const {
  ++owner_.client().lane().context().counters().send_queue_full;
  return send_buffer_full();
}

// A sender waits for a host that is far behind with the outbox, which may have no room for more.
bool MailboxPort::is_ahead_of_host(std::uint32_t length) {
  bytes_since_look_ += sizeof(SendRecord) + length;
  if (bytes_since_look_ < kBytesBetweenLooksAtHost) return false;
  bytes_since_look_ = 0;
  return page_.host.taken < std::exchange(sent_at_look_, page_.holders.sent);
}

Status MailboxPort::check_destination(const Outgoing& outgoing) {
  if (Permit* permit = outgoing.rdma_cookie == 0 ? find_permit(outgoing.to) : nullptr) {
    if (!page_.readiness().writable) return refuse_as_full();
    permit->bytes -= outgoing.length;
    return {};
  }
  return ask_for_permit(outgoing);
}

[[gnu::noinline]] Status MailboxPort::ask_for_permit(const Outgoing& outgoing) {
  const Result<Answer> answer = ask({.operation = Operation::kMaySend,
                                     .flags = outgoing.will_wait ? kWillWait : 0,
                                     .cookie = outgoing.rdma_cookie,
                                     .endpoint = outgoing.to},
                                    kBrief);
  if (has_failed() || owner_.is_closed()) return owner_.absence();
  // Without an answer the message waits in the mailbox, as it would for a peer that is away.
  if (!answer.ok() && !is_unanswered(answer.status())) return answer.status();
  const bool is_writable = page_.readiness().writable;
  if (answer.ok() && has_host()) {
    if (permits_.size() >= kMaxPermits) permits_.clear();
    last_permit_ = nullptr;
    permits_deeds_ = link_->deeds();
    Permit permit = answer->reply.permit;
    if (is_writable) permit.bytes -= outgoing.length;
    static_cast<void>(try_allocating([&] { permits_[outgoing.to.address] = permit; }));
  }
  return is_writable ? Status() : refuse_as_full();
}

Status MailboxPort::check_send(const Outgoing& outgoing) {
  if (has_failed()) return owner_.absence();
  Pairs::Pair* pair = find_ring(outgoing);
  const bool may_be_congested = pair != nullptr && pair->ring->is_over_limit();
  return may_be_congested ? ask_for_permit(outgoing) : check_destination(outgoing);
}

Status MailboxPort::append(const Outgoing& outgoing, SendRecord::Kind kind) {
  const Result<Place> place = outbox_.write(outgoing, kind);
  if (!place.ok()) return place.status();
  if (mailbox_->outbox().is_large()) shrink_later();
  if (outgoing.to.address == local_.address) page_.holders.last_local = page_.holders.sent + 1;
  return outbox_.append(*place);
}

RDS_HOT Status MailboxPort::send(const Outgoing& outgoing) {
  if (has_failed()) return owner_.absence();
  if (outgoing.transfer != nullptr) return send_with_transfer(outgoing);
  const bool is_local = outgoing.to.address == local_.address;
  if (is_local) {
    if (const std::optional<Status> sent = send_through_ring(outgoing)) return *sent;
  }
  if (Status usable = check_destination(outgoing); !usable.ok()) return usable;
  if (shadows_.has_regions()) shadows_.handle_send(outgoing);
  if (Status appended = append(outgoing, SendRecord::Kind::kMessage); !appended.ok()) {
    return appended;
  }
  if (is_local) owner_.pairs.handle_sent_through_host(outgoing.to.port);
  tell_host();
  if (is_ahead_of_host(outgoing.length)) let_host_catch_up();
  return {};
}

// The message bypasses the outbox's list, because it has to end with the host that has its
// transfer.
[[gnu::noinline]] Status MailboxPort::send_with_transfer(const Outgoing& outgoing) {
  if (Channel* own = channel()) return own->send_directly(outgoing);
  if ((page_.host.pending & kTransferNotices) != 0) shadows_.collect_notices();
  if (shadows_.has_regions()) shadows_.handle_send(outgoing);
  const Result<Place> place = outbox_.write(outgoing);
  if (!place.ok()) return place.status();
  const Request request{.operation = Operation::kTransfer,
                        .flags = outgoing.will_wait ? kWillWait : 0,
                        .place = *place};
  Status sent = or_no_memory([&] {
    return shadows_.send_with_transfer(request, *outgoing.transfer,
                                       owner_.options.port.reports_errors != 0);
  });
  outbox_.discard(*place, outgoing.length);
  return sent;
}

Status MailboxPort::cancel(const Endpoint& to) {
  if (has_failed()) return owner_.absence();
  Status appended = append({.to = to}, SendRecord::Kind::kCancel);
  if (appended.ok()) let_host_catch_up();
  return appended;
}

Status MailboxPort::reset_connections(const std::optional<Address>& peer, std::uint8_t tos) {
  const Result<Answer> answer = ask({.operation = Operation::kReset,
                                     .flags = peer ? 0 : kAllPeers,
                                     .number = tos,
                                     .endpoint = {peer.value_or(Address())}},
                                    kBrief);
  // An address without a host has no connections, and a stopped host finds the request later.
  return !has_failed() && is_unanswered(answer.status()) ? Status() : answer.status();
}

// ---- Receiving ----

RDS_HOT bool MailboxPort::peek(Incoming& first) {
  const MailboxReader::Found found = reader_.peek(first, Bell::kTellHost);
  if (found == MailboxReader::Found::kOutOfReach) throw std::bad_alloc();
  if (found == MailboxReader::Found::kNothing) {
    if ((page_.holders.requests & kHasFoundGarbage) != 0) tell_host();
    return false;
  }
  // Nobody has timed a ring's message, so it shows as having only just come.
  if (owner_.options.trace.rx_traces > 0 && reader_.has_peeked_at_ring())
    first.arrived = clock_now();
  if (shadows_.has_regions()) shadows_.handle_receive(first);
  return true;
}

RDS_HOT void MailboxPort::consume() {
  reader_.consume();
  if (!reader_.has_peeked_at_ring() || page_.rings.may_have_cleared()) tell_host();
}

Notices MailboxPort::notices() {
  const bool host_has_some = has_host() && (page_.host.pending & kTransferNotices) != 0;
  if (host_has_some && !is_hosted_here_) shadows_.collect_notices();
  return {shadows_.has_notices() || (host_has_some && is_hosted_here_), page_.congestion_mask != 0,
          page_.has_cookies != 0};
}

std::size_t MailboxPort::take_transfer_notices(std::span<TransferNotice> into) {
  Channel* own = shadows_.has_notices() ? nullptr : channel();
  return own != nullptr ? own->take_transfer_notices(into) : shadows_.take_notices(into);
}

std::size_t MailboxPort::take_zerocopy_cookies(std::span<std::uint32_t> into) {
  return outbox_.take_cookies(into);
}

// ---- Regions ----

// The host's own device reaches this process's memory, so it needs no shadow.
Result<std::uint64_t> MailboxPort::register_region(const RegionRequest& request) {
  Channel* own = channel();
  return own != nullptr ? own->socket().register_region(request)
                        : shadows_.register_region(request);
}

Status MailboxPort::free_region(std::uint64_t cookie, bool invalidate) {
  if (shadows_.forget_if_revoked(cookie)) return {};
  Channel* own = channel();
  return own != nullptr ? own->socket().free_region(cookie, invalidate)
                        : shadows_.free_region(cookie, invalidate);
}

}  // namespace librds::attach
