#include "rds/host/rings.hpp"

#include <fcntl.h>

#include <algorithm>

#include "rds/attach/protocol.hpp"
#include "rds/core/node.hpp"

namespace librds::attach {
namespace {

constexpr std::uint64_t kMostBytesInRings = 256 << 20;

Status no_ring(std::string_view reason) { return {EBUSY, reason}; }

}  // namespace

Rings::Rings(Mailbox& mailbox, Socket& socket, std::uint64_t& hosts_bytes)
    : mailbox_(mailbox),
      table_(mailbox.page().rings),
      socket_(socket),
      context_(socket.node().context()),
      hosts_bytes_(hosts_bytes),
      reads_counted_(table_.reads) {}

Rings::~Rings() {
  for (const Ring& ring : rings_) hosts_bytes_ -= ring.bytes;
}

// ---- A ring's life ----

Status Rings::restore() {
  for (std::size_t slot = 0; slot < kMostRings; ++slot) {
    const std::uint32_t id = table_.slots[slot].id;
    if (id == 0) continue;
    Result<Mapping> head = map_checked(mailbox_.file().get(), ring_offset(id), sizeof(RingHead));
    if (!head.ok()) return head.status();
    rings_.push_back(
        {slot, id, table_.slots[slot].port, std::move(*head), 0, table_.slots[slot].end});
  }
  table_.host_is_watching = 0;
  end_all();
  ++table_.changes;
  return {};
}

Status Rings::allocate(Ring& ring, std::uint32_t area) {
  if (area >= kRingAreas) return bad_request();
  const std::uint32_t size = ring_area_size(area);
  if (hosts_bytes_ + size > kMostBytesInRings) return no_ring("the host has too many rings");
  Status allocated = allocate_pages(mailbox_.file().get(), ring_offset(ring.id) + size, size);
  if (!allocated.ok()) return allocated;
  ring.bytes += size;
  hosts_bytes_ += size;
  table_.slots[ring.slot].areas |= 1U << area;
  return {};
}

Result<std::uint32_t> Rings::open(std::uint16_t port, std::uint32_t area, std::uint64_t pushed) {
  // Two rings from one port would have no order between them.
  end_from(port);
  free_finished();
  if (std::ranges::count(rings_, port, &Ring::port) != 0) {
    return no_ring("the last ring from that port has not been read");
  }
  Ring ring{.port = port};
  while (std::ranges::count(rings_, ring.slot, &Ring::slot) != 0) ++ring.slot;
  if (ring.slot == kMostRings || table_.last_id == UINT32_MAX) {
    return no_ring("the socket has too many rings");
  }
  rings_.reserve(rings_.size() + 1);
  ring.id = ++table_.last_id;
  RingTable::Slot& slot = table_.slots[ring.slot];
  slot.areas = 0;
  Status made = allocate_pages(mailbox_.file().get(), ring_offset(ring.id), sizeof(RingHead));
  Result<Mapping> head =
      made.ok() ? map_checked(mailbox_.file().get(), ring_offset(ring.id), sizeof(RingHead)) : made;
  made = head.ok() ? allocate(ring, area) : head.status();
  if (!made.ok()) {
    punch(ring.id, 1);
    return made;
  }
  ring.head_memory = std::move(*head);

  const std::uint64_t start = RingCursor::at_start_of(area).word();
  ring.head().written = ring.head().read = table_.cursors[ring.slot] = start;
  ring.head().bell = Bell::kTellHost;
  ring.head().after_inbox = pushed;
  slot.port = port;
  slot.end = 0;
  slot.id = ring.id;
  ++table_.changes;
  ++context_.counters().ring_opened;
  rings_.push_back(std::move(ring));
  count_unread();
  return rings_.back().id;
}

Status Rings::add_area(std::uint16_t port, std::uint32_t id, std::uint32_t area) {
  const auto ring = std::ranges::find(rings_, id, &Ring::id);
  if (ring == rings_.end() || ring->port != port || ring->end != 0) {
    return no_ring("the ring has ended");
  }
  // Each area is larger than all the earlier ones together.
  if (area < kRingAreas && ring->bytes >= ring_area_size(area)) return bad_request();
  return allocate(*ring, area);
}

void Rings::end(Ring& ring) {
  if (ring.end != 0) return;
  const std::uint64_t ended = RingCursor{.has_ended = 1}.word();
  table_.slots[ring.slot].end = ring.end = ring.head().written.fetch_or(ended) | ended;
}

void Rings::end_from(std::uint16_t port) {
  for (Ring& ring : rings_) {
    if (ring.port == port) end(ring);
  }
}

void Rings::end_all() {
  for (Ring& ring : rings_) end(ring);
}

void Rings::end_idle() {
  for (Ring& ring : rings_) {
    const std::uint64_t written = ring.head().written;
    if (std::exchange(ring.written_at_last_look, written) == written) end(ring);
  }
}

void Rings::punch(std::uint32_t first_id, std::uint64_t count) const {
  ::fallocate(mailbox_.file().get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(ring_offset(first_id)), static_cast<off_t>(count * kRingSpan));
}

void Rings::free_finished() {
  for (auto ring = rings_.begin(); ring != rings_.end();) {
    if (RingCursor::from(table_.cursors[ring->slot]).has_ended != 0) {
      end(*ring);
      ++context_.counters().attach_bad_client;
      context_.log().warning("dropped messages from port ", ring->port, " to ", socket_.local(),
                             ": the sender's process wrote garbage to shared memory");
    } else if (ring->end == 0 || unread_in(*ring).messages != 0) {
      ++ring;
      continue;
    }
    table_.slots[ring->slot].id = 0;
    ++table_.changes;
    hosts_bytes_ -= ring->bytes;
    const std::uint32_t id = ring->id;
    ring = rings_.erase(ring);
    // A sender that was too late for its ring has brought pages of it back.
    rings_.empty() ? punch(0, id + 1ULL) : punch(id, 1);
  }
}

// ---- Traffic ----

Unacked Rings::unread_in(const Ring& ring) const {
  // The receiver's cursor comes first, because it must not be ahead of the sender's.
  const RingCursor read = RingCursor::from(table_.cursors[ring.slot]);
  const std::uint64_t written = ring.end != 0 ? ring.end : ring.head().written.load();
  return read.has_ended != 0 ? Unacked{} : RingCursor::from(written).since(read);
}

void Rings::handle_arrival(const Message& message, std::uint64_t serial) {
  const bool is_local = message.connection->peer() == socket_.node().address();
  for (const Ring& ring : rings_) {
    if (is_local && ring.port == message.source_port) ring.head().after_inbox = serial;
  }
  // An old count must not make the port congest.
  if (!socket_.is_congested() && socket_.unread_in_rings().messages > 0) count_unread();
}

void Rings::count_unread() {
  const auto show = [](auto& field, auto value) {
    if (field.load(std::memory_order_relaxed) != value) field = value;
  };
  const std::uint64_t bytes_read = table_.bytes_read;
  Unacked total;
  for (Ring& ring : rings_) {
    ring.unread = unread_in(ring);
    total.bytes += ring.unread.bytes;
    total.messages += ring.unread.messages;
  }
  socket_.set_unread_in_rings(total);
  const std::uint64_t reads = table_.reads;
  context_.counters().ring_received += reads - std::exchange(reads_counted_, reads);

  const std::int64_t limit = socket_.options().receive_limit;
  const auto unread = static_cast<std::int64_t>(socket_.unread_bytes());
  const std::int64_t spare_messages = std::int64_t{context_.settings().max_socket_messages} -
                                      std::ssize(socket_.received()) - total.messages;
  for (const Ring& ring : rings_) {
    const auto own = static_cast<std::int64_t>(ring.unread.bytes);
    show(ring.head().most_bytes, socket_.is_congested() ? -1 : limit - unread + own);
    show(ring.head().most_messages, spare_messages + ring.unread.messages);
  }
  show(table_.clears_at,
       socket_.is_congested() ? bytes_read + std::max<std::int64_t>(unread - limit / 2, 0) + 1 : 0);
}

void Rings::arm_bells() {
  for (const Ring& ring : rings_) ring.head().arm(Bell::kShow);
}

bool Rings::take_progress() {
  const std::uint64_t reads = table_.reads;
  return std::exchange(reads_at_last_look_, reads) != reads;
}

void Rings::count_drops() {
  end_all();
  count_unread();
  Node& node = socket_.node();
  Message dropped;
  dropped.destination_port = socket_.local().port;
  for (const Ring& ring : rings_) {
    if (ring.unread.messages == 0) continue;
    const Socket* sender = node.find_socket(ring.port);
    const std::uint8_t tos = sender != nullptr ? sender->options().tos : 0;
    dropped.source_port = ring.port;
    dropped.connection = node.find_connection({node.address(), TransportKind::kLoop, tos});
    for (std::uint32_t i = 0; i < ring.unread.messages && dropped.connection != nullptr; ++i) {
      node.unbound_ports().count_drop(dropped);
    }
  }
}

}  // namespace librds::attach
