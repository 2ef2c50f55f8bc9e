// What a client asks about its socket over the control connection. No field is trusted.
#include <algorithm>

#include "rds/attach/channel.hpp"
#include "rds/core/node.hpp"

namespace librds::attach {
namespace {

constexpr std::size_t kLargestShadow = 2 << 20;
// Well below the kernel's limit on a process's mappings.
constexpr std::size_t kMaxShadows = 16384;

Status bad_request() { return {EPROTO, "the host did not understand the request"}; }

}  // namespace

PortOptions limited(PortOptions options, const Settings& settings) {
  // Beyond this an unread socket could stall its peers for all the host's other clients.
  options.receive_limit = std::min(options.receive_limit, settings.max_buffer);
  return options;
}

void Channel::describe(Reply& reply) const {
  reply.transport = socket_.transport();
  reply.local = socket_.local();
  reply.connected = socket_.label.connected;
  reply.options = socket_.options();
}

Status Channel::serve(const Request& request, Reply& reply, UniqueFd& file) {
  const bool client_moved = client_has_moved();
  if (!is_closed()) {
    wake();
    take_sends();
  }
  if (!is_closed()) take_consumed();
  if (is_closed() || has_garbage_) return {EHOSTDOWN, "the host has closed the socket"};
  Status served = carry_out(request, reply, file);
  // A refused sender sleeps until the next change. Announcing one here would have it ask for ever.
  const bool changed = client_moved || (served.ok() && request.operation != Operation::kFlush);
  if (changed && !is_closed()) handle_socket_changed();
  return served;
}

Status Channel::carry_out(const Request& request, Reply& reply, UniqueFd& file) {
  switch (request.operation) {
    case Operation::kWake:
    case Operation::kFlush: return {};
    case Operation::kRepair: repair(); return {};
    case Operation::kUnbind: unbind(); return {};
    case Operation::kConfigure:
      return socket_.configure(limited(request.options, context_.settings()));
    case Operation::kConnect: socket_.label.connected = request.endpoint; return {};
    case Operation::kSend: return send_staged(request);
    case Operation::kCancel: return socket_.cancel(request.endpoint);
    case Operation::kUnacked: {
      const Unacked unacked = *socket_.unacked(request.endpoint.address);
      reply.value = unacked.bytes;
      reply.count = unacked.messages;
      return {};
    }
    case Operation::kPull: pull(); return {};
    case Operation::kTakeTransferNotices:
      reply.count = socket_.take_transfer_notices(reply.notices);
      return {};
    case Operation::kTakeZerocopyCookies:
      reply.count = socket_.take_zerocopy_cookies(
          std::span(reply.cookies)
              .first(std::min<std::size_t>(request.number, reply.cookies.size())));
      return {};
    case Operation::kTakeCongestionMask: reply.value = socket_.take_congestion_mask(); return {};
    case Operation::kAddShadow: return add_shadow(request, reply, file);
    case Operation::kRegister: {
      const std::optional<MutableBytes> memory = find_shadow(request);
      if (!memory) return bad_request();
      const Result<std::uint64_t> cookie = socket_.register_region(
          {*memory, (request.flags & kUseOnce) != 0, (request.flags & kInvalidate) != 0});
      if (cookie.ok()) reply.value = *cookie;
      return cookie.status();
    }
    case Operation::kFree:
      return socket_.free_region(request.cookie, (request.flags & kInvalidate) != 0);
    default: return bad_request();
  }
}

Status Channel::send_staged(const Request& request) {
  if (retry_timer_.running() || !check_account(0).ok()) {
    // A waiting client is woken when the timer has run.
    retry_soon();
    return {EAGAIN, "the host has no room for more of this process's messages"};
  }
  Outgoing outgoing;
  iovec piece{};
  if (!read_send_record(kRingSize, outgoing, piece)) return bad_request();
  outgoing.rdma_cookie = request.cookie;
  outgoing.will_wait = (request.flags & kWillWait) != 0;
  if ((request.flags & kHasTransfer) == 0) return socket_.send(outgoing);

  const std::optional<MutableBytes> memory = find_shadow(request);
  if (!memory || request.transfer.kind > static_cast<std::uint32_t>(Transfer::Kind::kCompareSwap)) {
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
  if (request.size > wire::kMaxSendPayload) return bad_request();
  outgoing.transfer = &transfer;
  return socket_.send(outgoing);
}

void Channel::pull() {
  if (!owner_ || pushed_messages_ != consumed_messages_ || socket_.received().empty()) return;
  push(socket_.received().front());
  ++context_.counters().recv_delivered;
  socket_.consume();
}

Status Channel::add_shadow(const Request& request, Reply& reply, UniqueFd& file) {
  if (request.size == 0 || request.size > kLargestShadow) return bad_request();
  if (shadows_.size() >= kMaxShadows) {
    ++context_.counters().limit_client;
    return {ENOMEM, "an attached socket has at most 16384 regions and transfers at a time"};
  }
  const std::size_t cost = std::max<std::size_t>(request.size, 4096);
  if (Status allowed = check_account(cost); !allowed.ok()) return allowed;
  Result<UniqueFd> created = create_shared_file(request.size);
  if (!created.ok()) return created.status();
  Result<Mapping> mapping = Mapping::of(created->get(), {{0, request.size}});
  if (!mapping.ok()) return mapping.status();
  reply.value = shadows_.size();
  shadows_.push_back(std::move(*mapping));
  fixed_bytes_ += cost;
  file = std::move(*created);
  return {};
}

std::optional<MutableBytes> Channel::find_shadow(const Request& request) const {
  if (request.number >= shadows_.size() || request.size == 0) return std::nullopt;
  const MutableBytes shadow = shadows_[request.number].bytes();
  if (std::uint64_t{request.offset} + request.size > shadow.size()) return std::nullopt;
  return shadow.subspan(request.offset, request.size);
}

}  // namespace librds::attach
