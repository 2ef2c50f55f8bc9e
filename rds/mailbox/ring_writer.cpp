#include "rds/mailbox/ring_writer.hpp"

#include <cstring>

#include "rds/base/hints.hpp"

namespace librds {
namespace {

// The receiver was the last to use the memory ahead, and the commit has to wait for each line.
constexpr std::uint32_t kBytesFetchedAhead = 512;

}  // namespace

Result<std::unique_ptr<RingWriter>> RingWriter::open(int file, std::uint32_t id,
                                                     std::uint32_t area) {
  Result<Mapping> head = map_checked(file, ring_offset(id), sizeof(RingHead));
  if (!head.ok()) return head.status();
  auto writer = std::make_unique<RingWriter>(std::move(*head), id);
  if (Status moved = writer->move_to(file, area); !moved.ok()) return moved;
  writer->written_ = writer->read_ = RingCursor::at_start_of(area);
  return writer;
}

std::uint32_t RingWriter::area_for(std::uint32_t length) {
  std::uint32_t area = 0;
  while (area + 1 < kRingAreas && 4 * RingCursor::record_size(length) > ring_area_size(area))
    ++area;
  return area;
}

RingWriter::RingWriter(Mapping head, std::uint32_t id)
    : head_memory_(std::move(head)),
      head_(*reinterpret_cast<RingHead*>(head_memory_.bytes().data())),
      id_(id) {}

Status RingWriter::move_to(int file, std::uint32_t area) {
  const std::uint32_t size = ring_area_size(area);
  Result<Mapping> memory = map_checked(file, ring_offset(id_) + size, size);
  if (!memory.ok()) return memory.status();
  if (offset_ != 0) write_jump(size);
  memory_ = std::move(*memory);
  area_ = area;
  offset_ = size;
  return {};
}

void RingWriter::write_jump(std::uint32_t target) {
  const RingRecord jump{RingRecord::kJump, target, 0};
  std::memcpy(at(offset_), &jump, sizeof jump);
}

bool RingWriter::seems_over_limit() const {
  const Unacked unread = written_.since(read_);
  return static_cast<std::int64_t>(unread.bytes) >
             head_.most_bytes.load(std::memory_order_relaxed) ||
         unread.messages >= head_.most_messages.load(std::memory_order_relaxed);
}

bool RingWriter::is_over_limit() {
  if (!seems_over_limit()) return false;
  read_ = RingCursor::from(head_.read.load(std::memory_order_acquire));
  return seems_over_limit();
}

std::uint32_t RingWriter::find_room(std::uint32_t size) const {
  const std::uint32_t start = ring_area_size(area_);
  const std::uint32_t end = 2 * start;
  // A receiver that is still in an earlier area has all of this one ahead of it.
  const std::uint32_t reader =
      read_.offset() >= start && read_.offset() < end ? read_.offset() : start;
  const std::uint32_t needed = size + sizeof(RingRecord);
  if (reader > offset_) return offset_ + needed <= reader ? offset_ : 0;
  if (offset_ + needed <= end) return offset_;
  return start + needed <= reader ? start : 0;
}

RingWriter::Outcome RingWriter::write(const Outgoing& outgoing) {
  const auto refuse = [this](Outcome reason) {
    return head_.written == written_.word() ? reason : Outcome::kEnded;
  };
  if (is_over_limit()) return refuse(Outcome::kOverLimit);
  const std::uint32_t size = RingCursor::record_size(outgoing.length);
  std::uint32_t offset = find_room(size);
  if (offset == 0 || written_.since(read_).messages >= RingCursor::kMostUnread) [[unlikely]] {
    read_ = RingCursor::from(head_.read.load(std::memory_order_acquire));
    offset = find_room(size);
    if (offset == 0 || written_.since(read_).messages >= RingCursor::kMostUnread) {
      return refuse(Outcome::kNoRoom);
    }
  }
  if (offset != offset_) write_jump(offset);

  const RingCursor next = written_.after(offset, outgoing.length);
  auto& record = *reinterpret_cast<RingRecord*>(at(offset));
  record.length = outgoing.length;
  record.serial = next.messages;
  record.after_inbox = head_.after_inbox.load(std::memory_order_relaxed);
  outgoing.copy_to(at(offset) + sizeof record);
  std::uint64_t expected = written_.word();
  if (!head_.written.compare_exchange_strong(expected, next.word())) return Outcome::kEnded;
  written_ = next;
  offset_ = next.offset();
  for (const std::uint32_t line : {0U, 64U}) {
    __builtin_prefetch(at(offset_) + kBytesFetchedAhead + line, 1);
  }
  return Outcome::kWritten;
}

}  // namespace librds
