#include "tests/sim/take_over/program.hpp"

#include <poll.h>

#include "rds/attach/names.hpp"

namespace librds::sim {
namespace {

using namespace std::chrono_literals;

// No run is so long that a peer could count as down.
constexpr std::uint32_t kPeerTimeoutMs = 3'600'000;
constexpr unsigned kRefusalsOfGarbage = 4;

}  // namespace

Program::Program(World& world, const Programs& all, const Endpoint& local, HostProcess& host)
    : world_(world), all_(all), local_(local), inode_(all.size() + 1), host_(&host) {
  Result<Descriptor::Pair> ends = Descriptor::open(0);
  require(ends.ok(), ends.status().text());
  ends_.emplace(std::move(*ends));
  Dice& dice = world.dice;
  const PortOptions options{.send_limit = dice.one_of({1000U, kDefaultBufferLimit, 4U << 20}),
                            .receive_limit = dice.one_of({200U, kDefaultBufferLimit}),
                            .peer_timeout_ms = dice.chance(20) ? kPeerTimeoutMs : 0,
                            .linger_ms = dice.one_of({0U, 1000U}),
                            .owns_path = dice.chance(30)};
  UniqueFd file = host.bind(visitor(), options);
  Result<std::shared_ptr<Mailbox>> mailbox = Mailbox::open(file);
  require(mailbox.ok(), mailbox.status().text());
  mailbox_ = std::move(*mailbox);
  reader_ = std::make_unique<MailboxReader>(*mailbox_, local.address, [] {});
  deeds_ = host.deeds();
  ends_->descriptor.use_state(descriptor_state_in(mailbox_));
  ends_->descriptor.set_name(attach::SocketName{private_tcp_port(), local}.to_string(inode_));
}

HostProcess::Visitor Program::visitor() const {
  return {local_.port, inode_, ends_->descriptor.our_end()};
}

const Program& Program::program_at(const Endpoint& endpoint) const {
  const auto found = all_.find({endpoint.address, endpoint.port});
  require(found != all_.end(), local_, " got a message from ", endpoint,
          ", which nobody has bound");
  return *found->second;
}

// ---- Calls ----

void Program::end_call() {
  MailboxPage& page = mailbox_->page();
  if (host_ != nullptr && page.host_sleeps.exchange(0) != 0) host_->wake(inode_);
  ends_->descriptor.update(ends_->their_end.get(), *this);
}

Place Program::append(const Outgoing& outgoing, SendRecord::Kind kind) {
  OutboxWriter outbox(*mailbox_);
  const Result<Place> place = outbox.write(outgoing, kind);
  MailboxPage::Holders& holders = mailbox_->page().holders;
  if (outgoing.to.address == local_.address) holders.last_local = holders.sent + 1;
  const Status appended = place.ok() ? outbox.append(*place) : place.status();
  require(appended.ok(), local_, " cannot send: ", appended.text());
  end_call();
  return *place;
}

void Program::send(const Endpoint& to, std::uint32_t size) {
  if (!mailbox_->page().readiness().writable) return;
  const MessageId id = world_.ledger.next_id();
  std::vector<std::byte> payload(size);
  Ledger::compose(id, payload);
  const iovec piece{payload.data(), size};
  Outgoing outgoing{.to = to, .pieces = {&piece, 1}, .length = size};
  if (world_.plan.has_zerocopy && world_.dice.chance(30)) {
    outgoing.zerocopy_cookie = id;
    awaited_cookies_.insert(id);
  }
  world_.trace(local_, " sends #", id, " to ", to);
  world_.ledger.note_sent(local_, to, size);
  sent_.push_back({id, to});
  if (send_through_ring(outgoing)) return;
  places_.push_back(append(outgoing, SendRecord::Kind::kMessage));
}

void Program::cancel(const Endpoint& to) {
  world_.trace(local_, " cancels its messages to ", to);
  for (const Sent& sent : sent_) {
    if (sent.to == to) world_.ledger.excuse(sent.id);
  }
  append({.to = to}, SendRecord::Kind::kCancel);
}

void Program::take(const Incoming& incoming) {
  if (!is_owed_everything()) return;
  if (incoming.peer_event != PeerEvent::kNone) {
    world_.trace(local_, " hears of the peer ", incoming.from.address);
    require(incoming.peer_event == PeerEvent::kUp, local_, " was told that ", incoming.from.address,
            " is down or has restarted");
    require(peers_up_.insert(incoming.from.address).second, local_, " was told twice that ",
            incoming.from.address, " is up");
  } else if (!program_at(incoming.from).has_written_garbage_) {
    const MessageId id = world_.ledger.note_received(incoming.from, local_, incoming.payload);
    world_.trace(local_, " receives #", id);
  }
}

void Program::take_cookies() {
  std::array<std::uint32_t, 8> cookies{};
  while (mailbox_->page().has_cookies != 0) {
    const std::size_t count = OutboxWriter(*mailbox_).take_cookies(cookies);
    for (const std::uint32_t cookie : std::span(cookies).first(count)) {
      require(awaited_cookies_.erase(cookie) == 1, "the cookie of #", cookie, " came twice");
    }
  }
}

void Program::read(unsigned most) {
  for (Incoming incoming; most > 0; --most) {
    if (reader_->peek(incoming, Bell::kTellHost) != MailboxReader::Found::kMessage) break;
    take(incoming);
    reader_->consume();
  }
  take_cookies();
  mailbox_->page().congestion_lifted = 0;
  end_call();
}

void Program::read_as_event_loop() {
  if (!runs() || !has_host()) return;
  const Readiness readiness = this->readiness();
  pollfd shown{ends_->their_end.get(), POLLIN | POLLOUT, 0};
  ::poll(&shown, 1, 0);
  // Garbage can make a ring look as if it had a message, and rings no bell.
  const bool is_shown = (shown.revents & POLLIN) != 0;
  require(!readiness.readable || is_shown || has_spoilt_ring(), local_, " is not shown readable");
  require(!readiness.writable || (shown.revents & POLLOUT) != 0, local_, " is not shown writable");
  const auto received_before = world_.ledger.received();
  if (readiness.readable) read(UINT32_MAX);
  require(is_shown || world_.ledger.received() == received_before, local_,
          " has a message that is not shown");
}

// ---- Faults ----

void Program::stop_until(Time time) {
  world_.trace("FAULT ", local_, " is stopped");
  stopped_until_ = time;
  was_stopped_ = true;
  rings_.clear();
}

void Program::exit() {
  world_.trace("FAULT ", local_, " is killed");
  end();
}

void Program::end() {
  fate_ = Fate::kGone;
  returns_ = kNever;
  ends_.reset();
  rings_.clear();
  reader_.reset();
  mailbox_.reset();
  deeds_.reset();
  if (host_ != nullptr) std::exchange(host_, nullptr)->notice_hang_up();
}

void Program::write_garbage() {
  if (fate_ == Fate::kGone || places_.empty()) return;
  world_.trace("FAULT ", local_, " writes garbage");
  fate_ = Fate::kWritesGarbage;
  has_written_garbage_ = true;
  Dice& dice = world_.dice;
  if (!rings_.empty() && dice.chance(70)) return spoil_ring();
  const Place place = places_[places_.size() - 1 - dice.below(std::min(places_.size(), 4UL))];
  auto* record = mailbox_->outbox().find<SendRecord>(place);
  const auto spoil_a_word = [&](auto* memory) {
    const std::uint32_t value = dice.one_of({0U, 1U, 1025U, dice.below(UINT32_MAX)});
    const std::size_t offset = dice.below(sizeof *memory / sizeof value) * sizeof value;
    std::memcpy(reinterpret_cast<std::byte*>(memory) + offset, &value, sizeof value);
  };
  if (record == nullptr || dice.chance(20)) {
    spoil_a_word(&mailbox_->page());
  } else if (dice.chance(30)) {
    spoil_a_word(record);
  } else {
    // It claims a number that is another socket's, or one from before the connection began.
    record->sequence = record->sequence != 0 ? record->sequence + dice.below(9) - 6 : 1;
  }
  if (host_ != nullptr) host_->wake(inode_);
}

// ---- A change of host ----

void Program::lose_host(Time returns) {
  if (fate_ == Fate::kGone) return;
  if (has_host()) {
    hosts_missed_ = 0;
    was_stopped_ = world_.now < stopped_until_;
  }
  host_ = nullptr;
  returns_ = returns;
  refusals_ = 0;
  if (++hosts_missed_ > 1 && was_stopped_ && fate_ == Fate::kSound) fate_ = Fate::kOutOfStep;
}

void Program::rejoin(HostProcess& host) {
  rings_.clear();
  if (deeds_ && mailbox_->page().host.generation > deeds_->head().generation) deeds_.reset();
  const Status joined = host.rejoin(visitor(), mailbox_->file().get(), deeds_.get());
  if (host.trap().is_dead()) return;
  world_.trace(local_, joined.ok() ? " is back" : " is refused: ", joined.text());
  if (joined.ok()) {
    host_ = &host;
    deeds_ = host.deeds();
    returns_ = kNever;
  } else if (joined.code() == EAGAIN && (!has_written_garbage_ || refusals_ < kRefusalsOfGarbage)) {
    returns_ = world_.now + 1ms * (1 << std::min(refusals_++, 6U));
  } else {
    require(has_written_garbage_ || was_stopped_, local_, " has ended: ", joined.text());
    end();
  }
}

// ---- The verdict ----

const char* Program::unfinished_business() const {
  if (fate_ > Fate::kOutOfStep) return nullptr;
  if (!runs() || !has_host()) return "has no host";
  const MailboxPage& page = mailbox_->page();
  const std::uint64_t sent = page.holders.sent;
  if (page.host.taken != sent || page.host.is_drained == 0) return "has unacknowledged messages";
  if (page.host.released_messages != sent ||
      page.host.released_bytes != page.holders.tails[sent % 2].bytes) {
    return "has not got its send buffer back";
  }
  if (page.holders.consumed != page.host.stored || readiness().readable)
    return "has unread messages";
  return awaited_cookies_.empty() ? nullptr : "lacks a zero-copy cookie";
}

void Program::excuse_losses() const {
  for (const Sent& sent : sent_) {
    // What it sent while it was out of step has to arrive all the same.
    if (fate_ > Fate::kOutOfStep || !program_at(sent.to).is_owed_everything()) {
      world_.ledger.excuse(sent.id);
    }
  }
}

}  // namespace librds::sim
