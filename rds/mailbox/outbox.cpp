#include "rds/mailbox/outbox.hpp"

#include "rds/core/ledger.hpp"
#include "rds/wire/header.hpp"

namespace librds {
namespace {

constexpr std::uint64_t kDoneBeforeReclaiming = 8;
constexpr int kTriesForSteadyCount = 100;

bool is_done(SendRecord& record) {
  return shared(record.mark).load(std::memory_order_acquire) == SendRecord::kDone;
}

// While this object lives, no new host begins to read the list.
class Reclaiming : Pinned {
 public:
  explicit Reclaiming(MailboxPage& page) : page_(page) { page.holders.is_reclaiming = 1; }
  ~Reclaiming() { page_.holders.is_reclaiming.store(0, std::memory_order_release); }

 private:
  MailboxPage& page_;
};

}  // namespace

void OutboxWriter::for_each(auto visit) {
  const std::uint64_t sent = page_.holders.sent;
  Place place = is_empty() ? 0 : page_.holders.first.load();
  for (std::uint64_t serial = 0; serial < sent;) {
    auto* record = arena_.find<SendRecord>(place);
    if (record == nullptr || record->serial <= serial) return;
    serial = record->serial;
    arena_.prefetch_list(place, record->next);
    if (!visit(*record, std::exchange(place, record->next))) return;
  }
}

// It runs when half of the list is done, so that the messages which wait for a dead peer are passed
// over at a bounded cost for each send.
RDS_HOT void OutboxWriter::reclaim() {
  const Reclaiming reclaiming(page_);
  const std::uint64_t taken = page_.host.taken;
  SendRecord* kept = nullptr;
  page_.holders.reclaimed = page_.host.released_messages;
  for_each([&](SendRecord& record, Place place) {
    if (record.serial >= taken) return false;
    if (!is_done(record) || record.has_zerocopy_cookie != 0) {
      kept = &record;
      return true;
    }
    if (kept != nullptr) {
      kept->next = record.next;
    } else {
      page_.holders.first.store(record.next, std::memory_order_relaxed);
    }
    order_stores();
    arena_.free(place, record.length);
    return true;
  });
}

void OutboxWriter::shrink() {
  const Reclaiming reclaiming(page_);
  bool is_all_done = page_.host.taken == page_.holders.sent;
  for_each([&](SendRecord& record, Place) {
    return is_all_done = is_all_done && is_done(record) && record.has_zerocopy_cookie == 0;
  });
  if (!is_all_done) return;
  page_.holders.first_serial = page_.holders.sent + 1;
  arena_.clear();
}

Result<Place> OutboxWriter::write(const Outgoing& outgoing, SendRecord::Kind kind) {
  const std::uint64_t released = page_.host.released_messages.load(std::memory_order_relaxed);
  const auto done = static_cast<std::int64_t>(released - page_.holders.reclaimed);
  const std::uint64_t waiting = page_.holders.sent - released + page_.holders.unreported_cookies;
  // A few large messages are as good a reason as many small ones.
  const std::uint64_t least = outgoing.length > 4096 ? 1 : kDoneBeforeReclaiming;
  if (done >= static_cast<std::int64_t>(std::max(least, waiting / 2))) reclaim();

  const Place place = arena_.allocate(outgoing.length);
  if (place == 0) return arena_.failure();
  SendRecord& record = *arena_.find<SendRecord>(place, outgoing.length);
  record.next = 0;
  record.length = outgoing.length;
  record.serial = page_.holders.sent + 1;
  record.sequence = 0;
  record.rdma_cookie = outgoing.rdma_cookie;
  record.zerocopy_cookie = outgoing.zerocopy_cookie.value_or(0);
  record.port = outgoing.to.port;
  record.kind = kind;
  record.has_zerocopy_cookie = outgoing.zerocopy_cookie ? 1 : 0;
  record.mark = 0;
  record.to = outgoing.to.address;
  outgoing.copy_to(payload_of(record));
  return place;
}

Status OutboxWriter::append(Place place) {
  const std::uint64_t sent = page_.holders.sent.load(std::memory_order_relaxed);
  const MailboxPage::Tail& tail = page_.holders.tails[sent % 2];
  const auto* record = arena_.find<SendRecord>(place);
  if (record == nullptr) return arena_.failure();
  if (is_empty()) {
    page_.holders.first = place;
  } else if (auto* last = arena_.find<SendRecord>(tail.last)) {
    shared(last->next).store(place, std::memory_order_relaxed);
  } else {
    arena_.free(place, record->length);
    return arena_.failure();
  }
  MailboxPage::Tail& next = page_.holders.tails[(sent + 1) % 2];
  next.last.store(place, std::memory_order_relaxed);
  next.bytes.store(tail.bytes + record->length, std::memory_order_relaxed);
  if (record->has_zerocopy_cookie != 0) ++page_.holders.unreported_cookies;
  page_.holders.sent = sent + 1;
  return {};
}

Unacked OutboxWriter::unacked(const Address& peer) {
  Unacked unacked;
  for_each([&](SendRecord& record, Place) {
    if (record.kind == SendRecord::Kind::kMessage && record.to == peer && !is_done(record)) {
      unacked.bytes += record.length;
      ++unacked.messages;
    }
    return true;
  });
  return unacked;
}

std::size_t OutboxWriter::take_cookies(std::span<std::uint32_t> into) {
  page_.has_cookies = 0;
  std::size_t count = 0;
  for_each([&](SendRecord& record, Place) {
    if (record.has_zerocopy_cookie == 0 || !is_done(record)) return true;
    if (count == into.size()) {
      page_.has_cookies = 1;
      return false;
    }
    into[count++] = record.zerocopy_cookie;
    record.has_zerocopy_cookie = 0;
    --page_.holders.unreported_cookies;
    return true;
  });
  return count;
}

Result<std::uint64_t> OutboxReader::rewind() {
  page_.host.taken = 0;
  for (int tries = 0; tries < kTriesForSteadyCount && page_.holders.is_reclaiming == 0; ++tries) {
    const std::uint64_t sent = page_.holders.sent;
    bytes_at_rewind_ = page_.holders.tails[sent % 2].bytes;
    const bool is_empty = page_.holders.first_serial > sent;
    if (page_.holders.sent != sent) continue;
    if (is_empty) taken_ = sent;
    return sent;
  }
  return Status(EAGAIN, "a holder of the socket is in the middle of a call");
}

Status OutboxReader::read(Place place, Entry& entry) {
  const auto* found = arena_.find<SendRecord>(place);
  if (found == nullptr) return arena_.failure();
  entry.place = place;
  copy_once(*found, entry.record);
  SendRecord& record = entry.record;
  if (record.to.scope != 0 && !record.to.is_link_local()) record.to.scope = 0;
  if (record.length > wire::kMaxReceivePayload || record.kind > SendRecord::Kind::kCancel ||
      (record.kind == SendRecord::Kind::kMessage && !record.to.is_unicast())) {
    return {EPROTO, "no holder would write that record"};
  }
  auto* whole = arena_.find<SendRecord>(place, record.length);
  if (whole == nullptr) return arena_.failure();
  entry.payload = {payload_of(*whole), record.length};
  arena_.prefetch_list(place, record.next);
  return {};
}

Status OutboxReader::peek(std::uint64_t last, Entry& entry) {
  Place place = 0;
  if (last_ == 0 || page_.holders.first_serial == taken_ + 1) {
    place = page_.holders.first;
  } else if (auto* before = arena_.find<SendRecord>(last_)) {
    place = shared(before->next).load(std::memory_order_relaxed);
  }
  if (Status found = read(place, entry); !found.ok()) return found;
  if (entry.record.serial > taken_ && entry.record.serial <= last) return {};
  return {EPROTO, "the records are out of order"};
}

void OutboxReader::take(const Entry& entry) {
  last_ = entry.place;
  taken_ = entry.record.serial;
  taken_bytes_ += entry.record.length;
}

void OutboxReader::set_sequence(Place place, std::uint64_t sequence, std::uint32_t seal) {
  auto* record = arena_.find<SendRecord>(place);
  if (record == nullptr) return;
  // A number that is taken back keeps its seal, or a kill in between would leave the two at odds.
  if (sequence != 0) shared(record->mark).store(seal, std::memory_order_relaxed);
  order_stores();
  shared(record->sequence).store(sequence, std::memory_order_relaxed);
  order_stores();
}

bool OutboxReader::has_seal(Place place, std::uint32_t seal) {
  auto* record = arena_.find<SendRecord>(place);
  return record != nullptr && shared(record->mark).load(std::memory_order_relaxed) == seal;
}

void OutboxReader::set_done(Place place) {
  auto* record = arena_.find<SendRecord>(place);
  if (record == nullptr) return;
  // A holder may reuse the block at once, so this is read first. Mostly it need not be fetched.
  const bool has_cookie = page_.holders.unreported_cookies != 0 &&
                          shared(record->has_zerocopy_cookie).load(std::memory_order_relaxed) != 0;
  shared(record->mark).store(SendRecord::kDone, std::memory_order_release);
  if (has_cookie) page_.has_cookies = 1;
}

}  // namespace librds
