// Messages for a destination that the node cannot have a connection to just now, as at
// RDS_MAX_PEERS. Their holder has already told its caller that they are queued. So they wait aside,
// in their order and on the send budget, while those for other destinations go on.
#include "rds/base/allocation.hpp"
#include "rds/host/channel.hpp"

namespace librds::attach {
namespace {

constexpr std::chrono::milliseconds kTimeBetweenTriesOfParked{100};
// This bounds the work of each retry. With more destinations the whole outbox waits.
constexpr std::size_t kMostParkedPeers = 1024;

}  // namespace

RDS_COLD Status Channel::park(const Outgoing& outgoing) {
  const Address& peer = outgoing.to.address;
  if (parked_total_.messages >= context_.settings().max_socket_messages ||
      (parked_.size() >= kMostParkedPeers && !parked_.contains(peer))) {
    return send_buffer_full();
  }
  const bool is_parked = try_allocating([&] {
    std::list<Parked> added{{outgoing.place, outgoing.length, outgoing.to.port}};
    std::list<Parked>& waiting = parked_[peer];
    waiting.splice(waiting.end(), added);
  });
  if (!is_parked) return no_memory();
  parked_total_.bytes += outgoing.length;
  ++parked_total_.messages;
  if (!parked_timer_.running()) parked_timer_.start(kTimeBetweenTriesOfParked);
  return {};
}

void Channel::uncount(const Parked& message) {
  parked_total_.bytes -= message.length;
  --parked_total_.messages;
  context_.schedule(socket_);
}

void Channel::retry_parked() {
  if (has_garbage_ || is_superseded()) return;
  for (auto next = parked_.begin(); next != parked_.end();) {
    std::list<Parked>& waiting = next->second;
    for (; !waiting.empty() && check_account(0).ok(); waiting.pop_front()) {
      OutboxReader::Entry entry;
      Status queued = outbox_.read(waiting.front().place, entry);
      if (queued.ok() && entry.record.kind != SendRecord::Kind::kMessage) queued = bad_request();
      if (queued.ok()) {
        Outgoing outgoing = outgoing_in(entry);
        outgoing.place = entry.place;
        queued = socket_.send_accepted(outgoing);
      }
      if (queued.code() == EPROTO) return close_for_garbage();
      if (!queued.ok()) break;
      uncount(waiting.front());
    }
    next = waiting.empty() ? parked_.erase(next) : std::next(next);
  }
  if (!parked_.empty()) parked_timer_.start(kTimeBetweenTriesOfParked);
}

RDS_COLD void Channel::cancel_parked(const Endpoint& to) {
  const auto found = parked_.find(to.address);
  if (found == parked_.end()) return;
  found->second.remove_if([&](const Parked& message) {
    if (message.port != to.port) return false;
    outbox_.set_done(message.place);
    uncount(message);
    return true;
  });
  if (found->second.empty()) parked_.erase(found);
}

}  // namespace librds::attach
