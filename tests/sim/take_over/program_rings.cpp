// A program's rings. It goes on writing to them while it has no host, until it has found the next.
#include "tests/sim/take_over/program.hpp"

namespace librds::sim {

void Program::ask_for_ring(std::uint16_t port) {
  if (!runs() || !has_host() || host_->trap().is_dead()) return;
  const auto known = rings_.find(port);
  RingWriter* writer = known != rings_.end() ? known->second.writer.get() : nullptr;
  const std::uint32_t area = writer != nullptr ? writer->area() + 1 : world_.dice.one_of({0, 0, 2});
  const Result<attach::Answer> answer =
      host_->open_ring(inode_, {.number = area,
                                .cookie = writer != nullptr ? writer->id() : 0,
                                .endpoint = {local_.address, port}});
  // A host that dies in the middle of a request sends no reply.
  if (!answer.ok() || host_->trap().is_dead() || !runs()) return;
  const int file = answer->descriptors[0].get();
  world_.trace(local_, " has area ", area, " of a ring to port ", port);
  if (writer != nullptr) {
    const auto same = rings_.find(port);
    require(same == rings_.end() || writer->move_to(file, area).ok(), "cannot enlarge a ring");
    return;
  }
  const auto id = static_cast<std::uint32_t>(answer->reply.value);
  Result<std::unique_ptr<RingWriter>> opened = RingWriter::open(file, id, area);
  Result<Mapping> head = map_checked(file, ring_offset(id), sizeof(RingHead));
  Result<Mapping> start = map_checked(file, ring_offset(id) + ring_area_size(area), 256);
  require(opened.ok() && head.ok() && start.ok(), "cannot map a ring");
  rings_[port] = {std::move(*opened), std::move(*head), std::move(*start)};
}

bool Program::send_through_ring(const Outgoing& outgoing) {
  MailboxPage& page = mailbox_->page();
  const auto ring = rings_.find(outgoing.to.port);
  if (outgoing.to.address != local_.address || ring == rings_.end() || outgoing.zerocopy_cookie ||
      !page.has_delivered_locally()) {
    return false;
  }
  const RingWriter::Outcome outcome = ring->second.writer->write(outgoing);
  if (outcome == RingWriter::Outcome::kEnded) rings_.erase(ring);
  if (outcome != RingWriter::Outcome::kWritten) return false;
  world_.trace("    through its ring");
  ++ring_messages_;
  if (ring->second.writer->take_bell() == Bell::kSilent) return true;
  page.holders.requests |= kHasRungBell;
  end_call();
  return true;
}

bool Program::has_spoilt_ring() const {
  return std::ranges::any_of(all_, [this](const auto& other) {
    return other.first.first == local_.address && other.second->spoilt_ports_.contains(local_.port);
  });
}

void Program::spoil_ring() {
  Dice& dice = world_.dice;
  const Ring& ring = rings_.begin()->second;
  spoilt_ports_.insert(rings_.begin()->first);
  const MutableBytes memory = (dice.chance(50) ? ring.head : ring.first_area).bytes();
  const std::size_t words = memory.size() / sizeof(std::uint32_t);
  for (unsigned count = dice.one_of({1, 8, 64}); count > 0; --count) {
    const std::uint32_t value = dice.one_of({0U, 1U, RingRecord::kJump, dice.below(UINT32_MAX)});
    std::memcpy(&memory[dice.below(words) * sizeof value], &value, sizeof value);
  }
}

}  // namespace librds::sim
