// How a holder sends through rings (see mailbox/ring.hpp). Whatever a ring cannot take goes through
// the host instead. Each question to the host lets other threads change the pairs, so a pair is
// looked up again after it.
#include "rds/client/client.hpp"
#include "rds/client/mailbox_port.hpp"
#include "rds/io/clock.hpp"

namespace librds::attach {
namespace {

// The host answers a question before it delivers what it has just taken, so it takes two.
constexpr int kQuestionsForDelivery = 2;
// A ring may have to grow, and then have its limit renewed.
constexpr int kTriesOfRing = 3;
constexpr std::uint64_t kMessagesOfStuckHost = 128;

}  // namespace

Result<Answer> MailboxPort::ask_for_area(std::uint16_t port, std::uint32_t id, std::uint32_t area) {
  return ask({.operation = Operation::kOpenRing,
              .number = area,
              .cookie = id,
              .endpoint = {local_.address, port}},
             HostLink::Patience::kBrief);
}

// A send does not wait for a ring from a host that is far behind, until that is seen to move.
bool MailboxPort::seems_host_stuck() {
  const std::uint64_t taken = page_.host.taken;
  const bool has_moved = std::exchange(taken_at_ring_request_, taken).value_or(taken) != taken;
  return !has_moved && page_.holders.sent - taken > kMessagesOfStuckHost;
}

void MailboxPort::open_ring(const Outgoing& outgoing) {
  if (!has_host() || seems_host_stuck()) return;
  const std::uint64_t hosts_lost = link_->hosts_lost();
  const std::uint32_t area = RingWriter::area_for(outgoing.length);
  const Result<Answer> answer = ask_for_area(outgoing.to.port, 0, area);
  if (!answer.ok() || !has_host() || link_->hosts_lost() != hosts_lost) return;
  Result<std::unique_ptr<RingWriter>> ring = RingWriter::open(
      answer->descriptors[0].get(), static_cast<std::uint32_t>(answer->reply.value), area);
  if (!ring.ok()) return;
  Pairs::Pair pair{.port = outgoing.to.port, .ring = std::move(*ring)};
  const OpenSocket* receiver = owner_.client().table().find_by_inode(answer->reply.receiver);
  if (receiver != nullptr && !receiver->listed_descriptors.empty()) {
    pair.receiver = receiver->inode();
    pair.receivers_descriptor = receiver->listed_descriptors.front();
  }
  owner_.pairs.add_ring(std::move(pair), coarse_clock_now());
  shrink_later();
}

Pairs::Pair* MailboxPort::find_ring(const Outgoing& outgoing) {
  return outgoing.to.address == local_.address
             ? owner_.pairs.find_ring(outgoing.to.port, coarse_clock_now())
             : nullptr;
}

void MailboxPort::grow_ring(Pairs::Pair& pair, const Outgoing& outgoing) {
  const std::uint32_t id = pair.ring->id();
  const std::uint32_t area = std::max(pair.ring->area() + 1, RingWriter::area_for(outgoing.length));
  pair.may_grow = false;
  if (area >= kRingAreas) return;
  const Result<Answer> answer = ask_for_area(pair.port, id, area);
  Pairs::Pair* same = answer.ok() ? find_ring(outgoing) : nullptr;
  if (same != nullptr)
    same->may_grow = same->ring->move_to(answer->descriptors[0].get(), area).ok();
}

void MailboxPort::wait_for_local_delivery() {
  for (int asked = 0; asked < kQuestionsForDelivery && !page_.has_delivered_locally(); ++asked) {
    let_host_catch_up();
    if (is_hosted_here_) owner_.client().lane().flush();
  }
}

[[gnu::noinline]] std::optional<Status> MailboxPort::send_through_ring(const Outgoing& outgoing) {
  if (outgoing.rdma_cookie != 0 || outgoing.zerocopy_cookie || shadows_.has_regions() ||
      find_ring(outgoing) == nullptr) {
    return std::nullopt;
  }
  if (!page_.has_delivered_locally() && owner_.pairs.should_wait_for_host(outgoing.length)) {
    wait_for_local_delivery();
  }
  for (int tries = 0; tries < kTriesOfRing; ++tries) {
    Pairs::Pair* pair = find_ring(outgoing);
    if (pair == nullptr || !page_.has_delivered_locally() || !page_.readiness().writable) break;
    switch (pair->ring->write(outgoing)) {
      case RingWriter::Outcome::kWritten:
        owner_.pairs.handle_written(*pair, outgoing.length);
        if (pair->ring->take_bell() != Bell::kSilent) {
          page_.holders.requests |= kHasRungBell;
          tell_host();
        }
        return Status();
      case RingWriter::Outcome::kEnded: Pairs::drop_ring(*pair); break;
      case RingWriter::Outcome::kOverLimit:
        if (Status permitted = ask_for_permit(outgoing); !permitted.ok()) return permitted;
        break;
      case RingWriter::Outcome::kNoRoom:
        if (!pair->may_grow) return std::nullopt;
        grow_ring(*pair, outgoing);
        break;
    }
  }
  return has_failed() || owner_.is_closed() ? std::optional(owner_.absence()) : std::nullopt;
}

}  // namespace librds::attach
