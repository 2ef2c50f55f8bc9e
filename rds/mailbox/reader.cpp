#include "rds/mailbox/reader.hpp"

#include <algorithm>

#include "rds/base/allocation.hpp"
#include "rds/wire/header.hpp"

namespace librds {
namespace {

constexpr std::uint32_t kBytesReadAhead = 512;

}  // namespace

// ---- The snapshot ----

bool MailboxReader::keep_snapshot() {
  return knows_all_rings() &&
         (page_.rings.reads.load(std::memory_order_relaxed) == reads_ || follow_other_holders());
}

// The snapshot keeps its ends, because holders that take turns would never reach those of new ones.
[[gnu::noinline]] bool MailboxReader::follow_other_holders() {
  const std::uint64_t reads = page_.rings.reads.load(std::memory_order_relaxed);
  // A cursor's count may have wrapped.
  if (reads - reads_ >= RingCursor::kMostUnread) return false;
  for (Ring& ring : rings_) {
    const RingCursor read = RingCursor::from(page_.rings.cursors[ring.slot]);
    if (page_.rings.slots[ring.slot].id != ring.id) return false;
    if (read.since(ring.read).messages >= ring.written.since(ring.read).messages) {
      ring.written = read;
    }
    ring.read = read;
  }
  reads_ = reads;
  return true;
}

RDS_COLD Result<Mapping> MailboxReader::map(std::uint64_t offset, std::size_t size) {
  Result<Mapping> memory =
      reach_ == Reach::kAll ? map_checked(mailbox_.file().get(), offset, size) : no_memory();
  has_failed_to_map_ = !memory.ok();
  return memory;
}

RDS_COLD bool MailboxReader::follow_table() {
  if (reach_ != Reach::kAll || !try_allocating([this] { rings_.reserve(kMostRings); }))
    return false;
  const std::uint32_t changes = page_.rings.changes;
  for (std::size_t index = rings_.size(); index-- > 0;) {
    if (page_.rings.slots[rings_[index].slot].id == rings_[index].id) continue;
    before_unmapping_();
    rings_.erase(rings_.begin() + static_cast<std::ptrdiff_t>(index));
    if (index < turn_) --turn_;
  }
  for (std::size_t slot = 0; slot < kMostRings; ++slot) {
    const std::uint32_t id = page_.rings.slots[slot].id;
    if (id == 0 || std::ranges::count(rings_, slot, &Ring::slot) != 0) continue;
    Result<Mapping> head = map(ring_offset(id), sizeof(RingHead));
    if (!head.ok()) return false;
    rings_.push_back({.slot = slot,
                      .id = id,
                      .port = page_.rings.slots[slot].port,
                      .head_memory = std::move(*head)});
  }
  if (turn_ >= rings_.size()) turn_ = 0;
  changes_ = changes;
  return true;
}

bool MailboxReader::take_snapshot() {
  // The inbox's count comes first, so that the rings show all that was written before its messages.
  const std::uint64_t pushed = page_.host.pushed;
  if (!knows_all_rings() && !follow_table()) return false;
  for (Ring& ring : rings_) {
    const RingTable::Slot& slot = page_.rings.slots[ring.slot];
    ring.read = RingCursor::from(page_.rings.cursors[ring.slot]);
    const std::uint64_t written = ring.head().written;
    const std::uint64_t end = slot.end;
    // The host may be giving the slot to another ring.
    ring.written = slot.id != ring.id ? ring.read : RingCursor::from(end != 0 ? end : written);
  }
  pushed_ = pushed;
  reads_ = page_.rings.reads.load(std::memory_order_relaxed);
  return true;
}

bool MailboxReader::has_unread_in_snapshot() const {
  return std::ranges::any_of(rings_, &Ring::has_unread);
}

void MailboxReader::arm(Bell bell) {
  for (const Ring& ring : rings_) ring.head().arm(bell);
}

// A ring that cannot be mapped counts as unread, so that a receive reports the failure.
bool MailboxReader::has_unread_in_rings(Bell bell) {
  if (keep_snapshot() && has_unread_in_snapshot()) return true;
  if (!take_snapshot() || has_unread_in_snapshot()) return true;
  if (bell == Bell::kSilent) return false;
  arm(bell);
  return !take_snapshot() || has_unread_in_snapshot();
}

MailboxReader::Lookout MailboxReader::lookout() const {
  Lookout lookout{page_, page_.descriptor.changes.count()};
  for (const Ring& ring : rings_) {
    if (ring.read.has_ended == 0) lookout.rings.emplace_back(&ring.head(), ring.read.messages);
  }
  return lookout;
}

bool MailboxReader::Lookout::has_news() const {
  const auto has_grown = [](const auto& ring) {
    return RingCursor::from(ring.first->written).messages != ring.second;
  };
  return std::ranges::any_of(rings, has_grown) || page.descriptor.changes.count() != changes ||
         page.holders.consumed != page.host.pushed;
}

// ---- Reading ----

MailboxReader::Found MailboxReader::peek(Incoming& first, Bell bell) {
  // The inbox is asked first, for the same reason as in a snapshot.
  const bool had_mail = has_mail();
  if (!has_rings()) return had_mail ? peek_at_inbox(first) : Found::kNothing;
  Found found = keep_snapshot() ? peek_in_snapshot(first) : Found::kNothing;
  if (found != Found::kNothing) return found;
  found = take_snapshot() ? peek_in_snapshot(first) : Found::kOutOfReach;
  if (found != Found::kNothing || bell == Bell::kSilent) return found;
  arm(bell);
  return take_snapshot() ? peek_in_snapshot(first) : Found::kOutOfReach;
}

MailboxReader::Found MailboxReader::peek_in_snapshot(Incoming& first) {
  const std::uint64_t consumed = page_.holders.consumed.load(std::memory_order_relaxed);
  if (serial_chosen_in_inbox_ == consumed + 1) return peek_at_inbox(first);
  for (std::size_t tried = 0; tried < rings_.size(); ++tried) {
    if (rings_[turn_].has_unread()) {
      const Found found = peek_at_ring(rings_[turn_], consumed, first);
      if (found != Found::kNothing) return found;
    }
    if (++turn_ == rings_.size()) turn_ = 0;
  }
  return consumed < pushed_ ? peek_at_inbox(first) : Found::kNothing;
}

MailboxReader::Found MailboxReader::peek_at_inbox(Incoming& first) {
  if (reach_ == Reach::kMappedRings || !inbox_.peek(first)) return Found::kOutOfReach;
  serial_chosen_in_inbox_ = page_.holders.consumed.load(std::memory_order_relaxed) + 1;
  has_peeked_at_ring_ = false;
  return Found::kMessage;
}

const std::byte* MailboxReader::find(Ring& ring, std::uint32_t offset, std::uint32_t size) {
  const std::uint32_t area = (std::bit_width(offset / ring_area_size(0)) - 1U) / 2;
  if (area >= kRingAreas || offset % kRingAlignment != 0) return nullptr;
  const std::uint32_t start = ring_area_size(area);
  if (offset + size > 2 * start) return nullptr;
  if (ring.areas[area].bytes().empty()) [[unlikely]] {
    if ((page_.rings.slots[ring.slot].areas & 1U << area) == 0) return nullptr;
    Result<Mapping> memory = map(ring_offset(ring.id) + start, start);
    if (!memory.ok()) return nullptr;
    ring.areas[area] = std::move(*memory);
  }
  return ring.areas[area].bytes().data() + offset - start;
}

// It finds nothing if the ring's first message has to wait for one in the inbox, or is garbage.
MailboxReader::Found MailboxReader::peek_at_ring(Ring& ring, std::uint64_t consumed,
                                                 Incoming& first) {
  has_failed_to_map_ = false;
  RingRecord record{RingRecord::kJump, ring.read.offset(), 0};
  std::uint32_t offset = 0;
  for (std::uint32_t steps = 0; record.length == RingRecord::kJump && steps <= kRingAreas;
       ++steps) {
    offset = record.serial;
    const std::byte* found = find(ring, offset, sizeof record);
    if (found == nullptr) break;
    copy_once(*reinterpret_cast<const RingRecord*>(found), record);
  }
  const RingCursor after = ring.read.after(offset, record.length);
  const bool is_sound = record.length <= wire::kMaxReceivePayload &&
                        record.serial == after.messages &&
                        (record.after_inbox <= consumed || record.after_inbox <= page_.host.stored);
  const std::byte* whole = is_sound ? find(ring, offset, sizeof record + record.length) : nullptr;
  if (whole == nullptr) {
    if (has_failed_to_map_) return Found::kOutOfReach;
    give_up(ring);
    return Found::kNothing;
  }
  if (record.after_inbox > consumed) return Found::kNothing;
  if (ring.written.since(after).bytes > kBytesReadAhead)
    __builtin_prefetch(whole + kBytesReadAhead);
  after_peeked_ = after;
  first = {.from = {local_, ring.port}, .payload = {whole + sizeof record, record.length}};
  has_peeked_at_ring_ = true;
  return Found::kMessage;
}

// After a sender's garbage the host may have given the slot away, and then nothing is stored.
void MailboxReader::move_cursor(Ring& ring, RingCursor to) {
  page_.rings.reads.store(++reads_, std::memory_order_relaxed);
  std::uint64_t expected = std::exchange(ring.read, to).word();
  page_.rings.cursors[ring.slot].compare_exchange_strong(expected, to.word());
}

RDS_COLD void MailboxReader::give_up(Ring& ring) {
  RingCursor ended = ring.read;
  ended.has_ended = 1;
  move_cursor(ring, ended);
  page_.holders.requests |= kHasFoundGarbage;
}

void MailboxReader::consume() {
  if (!has_peeked_at_ring_) return inbox_.consume();
  Ring& ring = rings_[turn_];
  const std::uint64_t bytes = std::max<std::uint64_t>(after_peeked_.since(ring.read).bytes, 1);
  // This goes before the cursor, whose store orders it ahead of the look at `clears_at`.
  page_.rings.bytes_read.store(page_.rings.bytes_read.load(std::memory_order_relaxed) + bytes,
                               std::memory_order_relaxed);
  move_cursor(ring, after_peeked_);
  ring.head().read.store(after_peeked_.word(), std::memory_order_release);
}

std::uint64_t MailboxReader::unread_bytes() {
  Incoming ignored;
  std::uint64_t bytes = inbox_.peek(ignored) ? inbox_.unread_bytes() : 0;
  for (const Ring& ring : rings_) {
    const RingTable::Slot& slot = page_.rings.slots[ring.slot];
    const std::uint64_t written = slot.end != 0 ? slot.end.load() : ring.head().written.load();
    if (ring.read.has_ended == 0 && slot.id == ring.id) {
      bytes += RingCursor::from(written).since(ring.read).bytes;
    }
  }
  return bytes;
}

}  // namespace librds
