#include "rds/client/shortcut.hpp"

#include <thread>

#include "rds/base/allocation.hpp"
#include "rds/client/client.hpp"
#include "rds/io/clock.hpp"
#include "rds/io/process.hpp"

namespace librds::attach {
namespace {

using namespace std::chrono_literals;

// A sender through a ring needs no host, so a yield is only for one that shares this core.
constexpr Duration kRingSpinBetweenYields = 10us;
constexpr Duration kYieldThatRanOther = 2us;
constexpr int kLooksBetweenClocks = 16;
// After a wait that a spin has ended, this many receives may leave the rings' bells silent.
constexpr unsigned kQuietReceivesAfterSpin = 8;

}  // namespace

Shortcut::Shortcut(int fd, Direction direction) : fd_(fd), entry_(ShortcutTable::find(fd)) {
  if (entry_ == nullptr) return;
  std::atomic<bool>& claim =
      direction == Direction::kSend ? entry_->has_sender : entry_->has_receiver;
  if (claim.exchange(true)) return;
  claim_ = &claim;
  port_ = entry_->port;
  if (port_ != nullptr) lock();
}

Shortcut::~Shortcut() { leave(); }

bool Shortcut::lock() {
  if (!port_->try_lock()) return false;
  port_->show_token();
  const bool is_hosted_here = port_->is_hosted_here();
  port_->reader_.set_reach(is_hosted_here ? MailboxReader::Reach::kMappedRings
                                          : MailboxReader::Reach::kMapped);
  if (!is_hosted_here) port_->mailbox_->set_may_map(false);
  return is_locked_ = true;
}

void Shortcut::unlock() {
  if (!std::exchange(is_locked_, false)) return;
  port_->reader_.set_reach(MailboxReader::Reach::kAll);
  if (!port_->is_hosted_here()) port_->mailbox_->set_may_map(true);
  port_->release_mutex();
}

void Shortcut::leave() {
  unlock();
  if (claim_ != nullptr) std::exchange(claim_, nullptr)->store(false, std::memory_order_release);
}

void Shortcut::show_state(Bell bell) {
  struct Readable {
    MailboxReader& reader;
    Bell bell;
    Readiness readiness() const { return reader.readiness(bell); }
  };
  socket().descriptor().update(fd_, Readable{port_->reader_, bell});
}

Shortcut::FollowUp Shortcut::follow_up_for_host() const {
  const MailboxPage& page = port_->page_;
  if (is_ahead_of_host_) return FollowUp::kWaitForHost;
  const bool has_news = has_changed_mailbox_ || page.holders.requests != 0;
  return has_news && (port_->is_hosted_here() || page.host_sleeps != 0) ? FollowUp::kTellHost
                                                                        : FollowUp::kNone;
}

// ---- Sending ----

bool Shortcut::send(const Outgoing& outgoing) {
  const MailboxPage& page = port_->page_;
  const Readiness readiness = page.readiness();
  if (!readiness.writable || readiness.congestion_lifted || is_ahead_of_host_ ||
      page.descriptor.has_exact_pollout != 0 || port_->shadows_.is_in_use()) {
    return false;
  }
  if (outgoing.to.address != port_->local_.address) return send_through_outbox(outgoing);
  // Only an ordinary call counts the messages that may earn a ring.
  Pairs::Pair* pair = port_->find_ring(outgoing);
  return pair != nullptr && page.has_delivered_locally() && send_through_ring(*pair, outgoing);
}

bool Shortcut::send_through_ring(Pairs::Pair& pair, const Outgoing& outgoing) {
  if (pair.ring->write(outgoing) != RingWriter::Outcome::kWritten) return false;
  socket().pairs.handle_written(pair, outgoing.length);
  const Bell bell = pair.ring->take_bell();
  if (bell == Bell::kShow && pair.receivers_descriptor >= 0 && receivers_descriptor_ < 0) {
    receivers_descriptor_ = pair.receivers_descriptor;
    receiver_ = pair.receiver;
  } else if (bell != Bell::kSilent) {
    port_->page_.holders.requests |= kHasRungBell;
  }
  return true;
}

bool Shortcut::send_through_outbox(const Outgoing& outgoing) {
  // The message may fill the socket, and then the descriptor has to be brought up to date.
  if (port_->is_hosted_here() || !port_->reader_.knows_all_rings()) return false;
  Permit* permit = port_->find_permit(outgoing.to);
  const Result<Place> place = permit != nullptr ? port_->outbox_.write(outgoing) : no_memory();
  if (!place.ok() || !port_->outbox_.append(*place).ok()) return false;
  permit->bytes -= outgoing.length;
  is_ahead_of_host_ = port_->is_ahead_of_host(outgoing.length);
  return has_changed_mailbox_ = true;
}

bool Shortcut::show_arrival(int fd, std::uint64_t inode) {
  Shortcut receiver(fd, Direction::kReceive);
  if (!receiver || receiver.port_->inode() != inode) return false;
  // Only the hidden end is used, because the program may have closed `fd` behind our back.
  receiver.socket().descriptor().raise(receiver.port_->reader_.readiness(Bell::kShow));
  receiver.port_->page_.descriptor.changes.notify(sleepers_to_wake(true));
  return true;
}

Shortcut::FollowUp Shortcut::finish_sending() {
  if (has_changed_mailbox_ && !port_->page_.readiness().writable) show_state(Bell::kShow);
  if (receivers_descriptor_ >= 0 && !show_arrival(receivers_descriptor_, receiver_)) {
    port_->page_.holders.requests |= kHasRungBell;
  }
  const FollowUp next = follow_up_for_host();
  leave();
  return next;
}

// ---- Receiving ----

bool Shortcut::peek(Incoming& first) {
  const MailboxPage& page = port_->page_;
  const SocketOptions& options = socket().options;
  has_found_nothing_ = false;
  if (page.host.pending != 0 || page.has_cookies != 0 || page.congestion_mask != 0 ||
      page.congestion_lifted != 0 || page.descriptor.changes.has_sleeping_receivers() ||
      port_->shadows_.is_in_use() || options.reports_unread_bytes || options.trace.rx_traces > 0) {
    return false;
  }
  const MailboxReader::Found found = port_->reader_.peek(first, Bell::kSilent);
  has_found_nothing_ = found == MailboxReader::Found::kNothing;
  return found == MailboxReader::Found::kMessage && first.peer_event == PeerEvent::kNone &&
         first.rdma_cookie == 0 && !first.is_stamped;
}

void Shortcut::consume() {
  port_->reader_.consume();
  has_consumed_ = true;
  has_changed_mailbox_ |=
      !port_->reader_.has_peeked_at_ring() || port_->page_.rings.may_have_cleared();
}

bool Shortcut::begin_spin() {
  // A hosting process has to drive its lane for any message that does not come through a ring.
  if ((port_->is_hosted_here() && !port_->reader_.has_peeked_at_ring()) ||
      !entry_->may_spin.load(std::memory_order_relaxed)) {
    return false;
  }
  const Time now = clock_now();
  if (!entry_->spin_policy.has_time_to_lose(now)) return false;
  spin_start_ = now;
  return true;
}

bool Shortcut::spin() {
  if (!has_found_nothing_ || (!has_spun() && !begin_spin())) return false;
  const MailboxReader::Lookout lookout = port_->reader_.lookout();
  const bool expects_ring = port_->reader_.has_peeked_at_ring();
  port_->page_.descriptor.receiver_is_waiting = 1;
  unlock();
  const bool has_news = spin_until_news(lookout, expects_ring);
  return lock() && has_news;
}

bool Shortcut::spin_until_news(const MailboxReader::Lookout& lookout, bool expects_ring) {
  const Time end = spin_start_ + socket().client().lane().settings().spin;
  for (Time now = clock_now(), last_yield = spin_start_; now < end;) {
    const Time last_look = now;
    const bool keeps_core = expects_ring && !entry_->shares_core;
    for (int look = 0; look < (keeps_core ? kLooksBetweenClocks : 1); ++look) {
      if (lookout.has_news()) return true;
      relax_processor();
    }
    now = clock_now();
    if (!keeps_core || now - last_yield >= kRingSpinBetweenYields) {
      // The program may have made the descriptor non-blocking since its last wait.
      if (!std::exchange(has_asked_descriptor_, true) && is_nonblocking(fd_)) return false;
      const Time before = clock_now();
      std::this_thread::yield();
      now = last_yield = clock_now();
      entry_->shares_core = now - before >= kYieldThatRanOther;
    }
    entry_->spin_policy.handle_look(now, now - last_look);
    if (entry_->port.load(std::memory_order_relaxed) == nullptr) return false;
  }
  return false;
}

Shortcut::FollowUp Shortcut::finish_receiving(bool may_wait) {
  MailboxPage& page = port_->page_;
  unsigned& quiet_receives = entry_->quiet_receives;
  if (has_spun()) page.descriptor.receiver_is_waiting = 0;
  if (has_spun() && has_consumed_) quiet_receives = kQuietReceivesAfterSpin;
  if (has_consumed_) {
    // A receiver that is likely to spin again spares its senders the bell, if the host watches.
    const bool spins_again = may_wait && quiet_receives > 0;
    show_state(!spins_again                       ? Bell::kShow
               : page.rings.host_is_watching != 0 ? Bell::kSilent
                                                  : Bell::kTellHost);
    if (spins_again && page.descriptor.shows_readable == 0) --quiet_receives;
  }
  const FollowUp next = follow_up_for_host();
  leave();
  return next;
}

}  // namespace librds::attach
