#include "rds/mailbox/peer_notes.hpp"

#include "rds/base/allocation.hpp"
#include "rds/core/ledger.hpp"

namespace librds {
namespace {

// The notes' size is also their offset in the file, because the first arena begins at twice that.
constexpr std::size_t kNotesSize = Arena::kFirstSegmentSize;
constexpr std::uint32_t kMostNotes = kNotesSize / sizeof(PeerNotes::Note);

}  // namespace

Status PeerNotes::reach(std::uint32_t count) {
  const int file = mailbox_.file().get();
  Status allocated = allocate_pages(file, kNotesSize, count * sizeof(Note));
  if (!allocated.ok() || notes() != nullptr) return allocated;
  Result<Mapping> mapping = Mapping::of(file, kNotesSize, kNotesSize);
  if (mapping.ok()) mapping_ = std::move(*mapping);
  return mapping.status();
}

Status PeerNotes::restore() {
  const std::uint32_t count = mailbox_.page().host.noted_peers;
  if (count > kMostNotes) return {EPROTO, "no host would note so many peers"};
  if (Status reached = count > 0 ? reach(count) : Status(); !reached.ok()) return reached;
  for (; count_ < count; ++count_) {
    index_of_peer_.emplace(copy_of(notes()[count_]).connection.peer, count_);
  }
  return {};
}

void PeerNotes::write(ConnectionKey connection, PeerEvent event) {
  connection.path = 0;  // The first path watches the peer.
  if (event == PeerEvent::kRestarted) event = PeerEvent::kUp;
  if (event != PeerEvent::kUp && event != PeerEvent::kDown) return;
  if (const auto known = index_of_peer_.find(connection.peer); known != index_of_peer_.end()) {
    notes()[known->second] = {connection, event};
    return;
  }
  if (count_ == kMostNotes || !reach(count_ + 1).ok() ||
      !try_allocating([&] { index_of_peer_.emplace(connection.peer, count_); })) {
    return;
  }
  notes()[count_] = {connection, event};
  order_stores();
  mailbox_.page().host.noted_peers = ++count_;
}

void PeerNotes::clear() {
  if (std::exchange(count_, 0) == 0) return;
  index_of_peer_.clear();
  mailbox_.page().host.noted_peers = 0;
}

}  // namespace librds
