// What a client asks about its socket over the control connection. No field is trusted.
#include <algorithm>

#include "rds/attach/write_marks.hpp"
#include "rds/core/node.hpp"
#include "rds/host/channel.hpp"

namespace librds::attach {
namespace {

constexpr std::size_t kLargestShadow = 2 << 20;
// Well below the kernel's limit on a process's mappings.
constexpr std::size_t kMaxShadows = 16384;

}  // namespace

Status Channel::serve(const Request& request, Reply& reply, UniqueFd& file) {
  const bool holders_moved = holders_have_moved();
  if (has_sessions()) wake();
  catch_up();
  if (has_garbage_) close();
  if (is_closed()) return {EHOSTDOWN, "the host has closed the socket"};
  Status served = carry_out(request, reply, file);
  if (is_closed()) return served;
  page_.host.awaited_ports = socket_.awaited_ports();
  // A refused sender sleeps until the next change. Announcing one here would have it ask for ever.
  const bool only_asks =
      request.operation == Operation::kFlush || request.operation == Operation::kMaySend;
  if (holders_moved || (served.ok() && !only_asks)) publish();
  return served;
}

Status Channel::carry_out(const Request& request, Reply& reply, UniqueFd& file) {
  switch (request.operation) {
    case Operation::kFlush: return {};
    case Operation::kUnbind:
      if (!holder_) close();
      return {};
    case Operation::kMaySend: return permit(request, reply.permit);
    case Operation::kTransfer: return send_with_transfer(request);
    case Operation::kTakeTransferNotices:
      reply.count = socket_.take_transfer_notices(reply.notices);
      return {};
    case Operation::kAddShadow: return add_shadow(request, reply, file);
    case Operation::kRegister: {
      const std::optional<MutableBytes> memory = find_shadow(request);
      if (!memory) return bad_request();
      const auto mark = [marks = WriteMarks(shadows_[request.number].bytes()),
                         start = request.offset](std::size_t offset, std::size_t size) {
        marks.mark(start + offset, size);
      };
      const Result<std::uint64_t> cookie = socket_.register_region(
          {*memory, (request.flags & kUseOnce) != 0, (request.flags & kInvalidate) != 0, mark});
      if (cookie.ok()) reply.value = *cookie;
      return cookie.status();
    }
    case Operation::kFree:
      return socket_.free_region(request.cookie, (request.flags & kInvalidate) != 0);
    case Operation::kReset: {
      const std::optional<Address> peer = checked(request.endpoint.address);
      if (peer.has_value() == ((request.flags & kAllPeers) != 0)) return bad_request();
      return socket_.reset_connections(peer, static_cast<std::uint8_t>(request.number));
    }
    default: return bad_request();
  }
}

Status Channel::check_caught_up() {
  if (!retry_timer_.running() && check_account(0).ok()) return {};
  // A waiting client is woken when the timer has run.
  retry_soon();
  return {EAGAIN, "the host has no room for more of this process's messages"};
}

Status Channel::send_past_outbox(const Outgoing& outgoing) {
  if (!has_parked_for(outgoing.to.address)) return socket_.send(outgoing);
  if (Status usable = socket_.check_destination(outgoing).status(); !usable.ok()) return usable;
  return {EAGAIN, "earlier messages to that address have yet to leave"};
}

Status Channel::send_directly(const Outgoing& outgoing) {
  catch_up();
  Status sent = check_caught_up();
  if (sent.ok()) sent = send_past_outbox(outgoing);
  if (sent.ok()) publish();
  return sent;
}

std::size_t Channel::take_transfer_notices(std::span<TransferNotice> into) {
  const std::size_t count = socket_.take_transfer_notices(into);
  publish();
  return count;
}

Status Channel::permit(const Request& request, Permit& permit) {
  const std::optional<Address> peer = checked(request.endpoint.address);
  if (!peer) return bad_request();
  if (Status caught_up = check_caught_up(); !caught_up.ok()) return caught_up;
  const auto known = socket_.flows().find(*peer);
  if (*peer == socket_.node().address() && known != socket_.flows().end()) {
    Channel* receiver = find_neighbour(request.endpoint.port);
    if (receiver != nullptr) receiver->warn_of_congestion(*known->second.connection);
  }
  const Result<Flow*> flow =
      socket_.check_destination({.to = {*peer, request.endpoint.port},
                                 .rdma_cookie = request.cookie,
                                 .will_wait = (request.flags & kWillWait) != 0});
  if (!flow.ok()) return flow.status();
  const std::uint32_t limit = socket_.options().peer_send_limit;
  permit = {limit == 0 ? INT64_MAX : static_cast<std::int64_t>(limit - (*flow)->unacked.bytes),
            tenure_.deeds()->head().congestion_changes, request.endpoint.port,
            (*flow)->connection->peer_map().any() ? 0U : 1U};
  return {};
}

Status Channel::send_with_transfer(const Request& request) {
  if (Status caught_up = check_caught_up(); !caught_up.ok()) return caught_up;
  OutboxReader::Entry entry;
  if (Status found = outbox_.read(request.place, entry); !found.ok()) return found;
  Outgoing outgoing = outgoing_in(entry);
  outgoing.will_wait = (request.flags & kWillWait) != 0;

  constexpr auto kNone = static_cast<std::uint32_t>(Transfer::Kind::kNone);
  const std::optional<MutableBytes> memory =
      request.transfer.kind == kNone ? MutableBytes() : find_shadow(request);
  if (!memory || entry.record.kind != SendRecord::Kind::kMessage || request.transfer.kind > kNone) {
    return bad_request();
  }
  // The client has to hear of every transfer, to copy the result and reuse the shadow.
  const Transfer transfer{static_cast<Transfer::Kind>(request.transfer.kind),
                          request.transfer.key,
                          request.transfer.remote_address,
                          {*memory},
                          request.transfer.compare_or_add,
                          request.transfer.swap,
                          (request.flags & kFence) != 0,
                          (request.flags & kSilent) != 0 && outgoing.length == 0,
                          true,
                          request.number};
  if (transfer.is_atomic() && (request.offset != 0 || request.size != sizeof(std::uint64_t))) {
    return bad_request();
  }
  if (request.size > wire::kMaxReceivePayload) return bad_request();
  outgoing.transfer = &transfer;
  return send_past_outbox(outgoing);
}

Status Channel::add_shadow(const Request& request, Reply& reply, UniqueFd& file) {
  if (request.size == 0 || request.size > kLargestShadow || request.size % WriteMarks::kBlock != 0)
    return bad_request();
  if (shadows_.size() >= kMaxShadows) {
    ++context_.counters().limit_client;
    return {ENOMEM, "an attached socket has at most 16384 regions and transfers at a time"};
  }
  const std::size_t size = WriteMarks::file_size_for(request.size);
  const std::size_t cost = std::max<std::size_t>(size, 4096);
  if (Status allowed = check_account(cost); !allowed.ok()) return allowed;
  Result<UniqueFd> created = create_shared_file(size);
  if (!created.ok()) return created.status();
  Result<Mapping> mapping = Mapping::of(created->get(), 0, size);
  if (!mapping.ok()) return mapping.status();
  reply.value = shadows_.size();
  shadows_.push_back(std::move(*mapping));
  fixed_bytes_ += cost;
  file = std::move(*created);
  return {};
}

std::optional<MutableBytes> Channel::find_shadow(const Request& request) const {
  if (request.number >= shadows_.size() || request.size == 0) return std::nullopt;
  const MutableBytes shadow = WriteMarks::shadow_in(shadows_[request.number].bytes());
  if (std::uint64_t{request.offset} + request.size > shadow.size()) return std::nullopt;
  return shadow.subspan(request.offset, request.size);
}

}  // namespace librds::attach
