#include "rds/mailbox/inbox.hpp"

#include "rds/wire/header.hpp"

namespace librds {
namespace {

constexpr int kTriesForSteadyCursor = 100;

// The place of the record after the one at `before`, whose serial is given.
Place place_after(MailboxPage& page, Arena& arena, Place before, std::uint64_t serial) {
  if (page.host.first_serial == serial + 1) return page.host.first;
  auto* record = arena.find<ReceiveRecord>(before);
  return record != nullptr ? shared(record->next).load(std::memory_order_relaxed) : 0;
}

// Null, with the arena's failure set, unless the whole record is there.
ReceiveRecord* find_whole(Arena& arena, Place place, ReceiveRecord& copy) {
  const auto* found = arena.find<ReceiveRecord>(place);
  if (found == nullptr) return nullptr;
  copy_once(*found, copy);
  copy.length = std::min(copy.length, wire::kMaxReceivePayload);
  return arena.find<ReceiveRecord>(place, copy.length);
}

}  // namespace

Status InboxWriter::restore(const Visit& visit) {
  int tries = 0;
  do {
    if (++tries > kTriesForSteadyCursor) return {EAGAIN, "a holder of the socket is reading"};
    popped_ = page_.holders.consumed;
    last_popped_ = page_.holders.last_consumed[popped_ % 2];
  } while (page_.holders.consumed != popped_);
  if (page_.host.first_serial > popped_) last_popped_ = 0;
  ReceiveRecord record{};
  if (last_popped_ != 0 && find_whole(arena_, last_popped_, record) == nullptr) {
    return arena_.failure();
  }
  last_popped_length_ = record.length;

  const std::uint64_t pushed = page_.host.stored;
  if (pushed < popped_) return {EPROTO, "more has been consumed than was there"};
  last_pushed_ = last_popped_;
  for (pushed_ = popped_; pushed_ < pushed; ++pushed_) {
    last_pushed_ = place_after(page_, arena_, last_pushed_, pushed_);
    if (find_whole(arena_, last_pushed_, record) == nullptr) return arena_.failure();
    if (record.serial != static_cast<std::uint32_t>(pushed_ + 1)) {
      return {EPROTO, "the records are out of order"};
    }
    if (Status visited = visit(record, last_pushed_); !visited.ok()) return visited;
  }
  return {};
}

Result<Place> InboxWriter::push(const Message& message, const ConnectionKey& key) {
  auto* last = last_pushed_ != 0 ? arena_.find<ReceiveRecord>(last_pushed_) : nullptr;
  if (last == nullptr && last_pushed_ != 0) return arena_.failure();
  const Place place = arena_.allocate(message.length);
  if (place == 0) return arena_.failure();
  // Field by field: a temporary would be written in pieces and read back whole, which stalls.
  ReceiveRecord& record = *arena_.find<ReceiveRecord>(place, message.length);
  record.next = 0;
  record.length = message.length;
  record.serial = static_cast<std::uint32_t>(pushed_ + 1);
  record.port = message.source_port;
  record.peer_event = message.peer_event;
  record.is_stamped = message.is_stamped ? 1 : 0;
  record.rdma_cookie = message.rdma_cookie;
  record.arrived = message.arrived;
  record.reassembly_ns = message.reassembly_ns;
  record.rdma_key = message.rdma_key;
  record.transport = static_cast<std::uint8_t>(key.transport);
  record.tos = key.tos;
  record.path = key.path;
  record.from = key.peer;
  copy_bytes(message.payload(), payload_of(record));
  if (last != nullptr) {
    shared(last->next).store(place, std::memory_order_relaxed);
  } else {
    page_.host.first = place;
  }
  last_pushed_ = place;
  page_.host.stored.store(++pushed_, std::memory_order_release);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return place;
}

void InboxWriter::pop(Place place, std::uint32_t length) {
  if (last_popped_ != 0) arena_.free(last_popped_, last_popped_length_);
  last_popped_ = place;
  last_popped_length_ = length;
  ++popped_;
}

void InboxWriter::shrink() {
  if (popped_ != pushed_) return;
  page_.host.first_serial = pushed_ + 1;
  last_pushed_ = last_popped_ = 0;
  arena_.clear();
}

bool InboxReader::peek(Incoming& first) {
  const std::uint64_t consumed = page_.holders.consumed.load(std::memory_order_relaxed);
  if (consumed == page_.host.pushed) return false;
  peeked_ = place_after(page_, arena_, page_.holders.last_consumed[consumed % 2], consumed);
  ReceiveRecord record;
  ReceiveRecord* whole = find_whole(arena_, peeked_, record);
  if (whole == nullptr) return false;
  arena_.prefetch_list(peeked_, record.next);
  first.from.address = record.from;
  first.from.port = record.port;
  first.payload = {payload_of(*whole), record.length};
  first.rdma_cookie = record.rdma_cookie;
  first.rdma_key = record.rdma_key;
  first.peer_event = record.peer_event;
  first.is_stamped = record.is_stamped != 0;
  first.arrived = record.arrived;
  first.reassembly = Duration(record.reassembly_ns);
  return true;
}

void InboxReader::consume() {
  const std::uint64_t consumed = page_.holders.consumed.load(std::memory_order_relaxed) + 1;
  page_.holders.last_consumed[consumed % 2].store(peeked_, std::memory_order_relaxed);
  page_.holders.consumed = consumed;
}

std::uint64_t InboxReader::unread_bytes() {
  const std::uint64_t consumed = page_.holders.consumed.load(std::memory_order_relaxed);
  if (consumed >= counted_.last || consumed - counted_.consumed > 1) {
    counted_ = {consumed, consumed, 0, page_.holders.last_consumed[consumed % 2]};
  } else if (consumed != counted_.consumed) {
    counted_.consumed = consumed;
    counted_.bytes -= counted_.first_length;
  }
  counted_.first_length = arena_.find<ReceiveRecord>(peeked_)->length;
  for (const std::uint64_t pushed = page_.host.pushed; counted_.last < pushed; ++counted_.last) {
    const Place place = place_after(page_, arena_, counted_.last_place, counted_.last);
    const auto* record = arena_.find<ReceiveRecord>(place);
    if (record == nullptr || record->serial != static_cast<std::uint32_t>(counted_.last + 1)) break;
    counted_.last_place = place;
    counted_.bytes += record->length;
  }
  return counted_.bytes;
}

}  // namespace librds
