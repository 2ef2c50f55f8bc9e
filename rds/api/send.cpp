// sendmsg and sendmmsg. The checks come in the kernel's order.
#include <climits>

#include "rds/api/calls.hpp"
#include "rds/api/send_control.hpp"
#include "rds/api/streak.hpp"
#include "rds/base/allocation.hpp"
#include "rds/io/clock.hpp"

namespace librds {
namespace {

[[gnu::noinline]] Status check_destination(const OpenSocket& socket, const msghdr& message,
                                           Endpoint& to) {
  const SocketOptions& options = socket.options;
  if (message.msg_name == nullptr || message.msg_namelen == 0) {
    if (!options.connected)
      return {ENOTCONN, "the message has no destination, and the socket no peer"};
    to = *options.connected;
    return options.local ? Status() : socket.absence();
  }
  const auto named =
      Endpoint::from(static_cast<const sockaddr*>(message.msg_name), message.msg_namelen);
  if (!named || static_cast<int>(message.msg_namelen) < 0) {
    return {EINVAL, "the destination has to be a whole sockaddr_in or sockaddr_in6"};
  }
  to = *named;
  if (!to.address.is_unicast()) {
    return {EINVAL, "the destination cannot be a wildcard, broadcast or multicast address"};
  }
  if (to.address.is_link_local() && to.address.scope == 0) {
    return {EINVAL, "a link-local destination needs its interface in sin6_scope_id"};
  }
  if (!options.local) return socket.absence();
  const Address& local = options.local->address;
  if (to.address.is_ipv4() != local.is_ipv4()) {
    return {EOPNOTSUPP, "the destination and the bound address differ in IP version"};
  }
  if (to.address.scope != 0 && local.scope != 0 && to.address.scope != local.scope) {
    return {EINVAL, "the destination is link-local on another interface than the bound address"};
  }
  return {};
}

Status check_size(const Call& call, std::uint64_t payload, std::uint64_t transfer) {
  if (std::max(payload, transfer) > call.lane().settings().max_send_bytes) {
    return {EMSGSIZE, "a message or a transfer holds at most 1 MiB, or RDS_MAX_SEND_BYTES"};
  }
  const SocketOptions& options = call.options();
  if (payload > options.port.send_limit) {
    return {EMSGSIZE, concat("the message is larger than the send limit of ",
                             options.port.send_limit, " bytes; raise SO_SNDBUF")};
  }
  return {};
}

Status check_pieces(std::span<const iovec> pieces) {
  for (const iovec& piece : pieces) {
    if (piece.iov_base == nullptr && piece.iov_len > 0) return kNullPointer;
  }
  return {};
}

bool uses_lane(const Call& call) {
  const Binding* binding = call.socket().binding();
  return binding != nullptr && binding->is_hosted_here();
}

// Runs `attempt` under RDS_EXACT_POLLOUT.
[[gnu::noinline]] Status attempt_exactly(OpenSocket& socket, const Outgoing& outgoing,
                                         auto attempt) {
  DescriptorState& state = *socket.descriptor().state();
  // This is cleared first, so that congestion which ends during the attempt still shows.
  state.withholds_pollout = 0;
  if (socket.port()->take_congestion_lifted()) socket.refusals.handle_lifted();
  Status result = attempt();
  if (result.ok()) socket.refusals.handle_success(outgoing.to);
  if ((result.code() != EAGAIN && result.code() != ENOBUFS) || outgoing.will_wait) return result;
  // With RDS_CONG_MONITOR, only its own notification tells of the end of congestion.
  const bool is_blocked = result.code() == ENOBUFS && socket.options.port.monitors_congestion == 0;
  static_cast<void>(try_allocating([&] {
    socket.descriptor().state()->withholds_pollout =
        socket.refusals.handle_refusal(outgoing.to, is_blocked, clock_now()) ? 1 : 0;
  }));
  return result;
}

// Runs a send, or its checks alone, and keeps track of the refusals that poll has to answer.
Status attempt_send(OpenSocket& socket, const Outgoing& outgoing, auto attempt) {
  if (socket.descriptor().state()->has_exact_pollout.load(std::memory_order_relaxed) != 0) {
    return attempt_exactly(socket, outgoing, attempt);
  }
  if (socket.congestion_hint.handle_send(*socket.port(), outgoing.to))
    socket.owes_input_edge = true;
  Status result = attempt();
  if (result.code() == ENOBUFS && !outgoing.will_wait) {
    socket.congestion_hint.handle_refusal(outgoing.to);
  }
  return result;
}

// Whether the end of this refusal shows as POLLOUT.
bool awaits_pollout(OpenSocket& socket, const Status& refusal) {
  return refusal.code() == EAGAIN ||
         (refusal.code() == ENOBUFS && socket.descriptor().state()->withholds_pollout != 0);
}

// `copy` may have the payload already.
Status queue_or_wait(Call& call, Outgoing& outgoing, int flags, Message* copy = nullptr) {
  call.options().has_sent = true;
  // A loop that answers may go back to its wait without having read until EAGAIN.
  call.socket().has_just_driven = false;
  // Whether the descriptor blocks costs a system call, so that is asked only after a refusal.
  outgoing.will_wait = (flags & MSG_DONTWAIT) == 0;
  for (;;) {
    const std::uint32_t seen = call.changes();
    Port* port = call.socket().port();
    if (port == nullptr) return call.socket().absence();
    Status sent = attempt_send(call.socket(), outgoing, [&] {
      Socket* socket = copy != nullptr ? unshared_socket(call.socket()) : nullptr;
      return socket != nullptr ? socket->send_copied(outgoing, *copy) : port->send(outgoing);
    });
    call.socket().owes_output_edge =
        !sent.ok() && !outgoing.will_wait && awaits_pollout(call.socket(), sent);
    if (sent.ok()) return {};
    if (sent.code() != EAGAIN && sent.code() != ENOBUFS) return sent;
    if (outgoing.will_wait && !call.may_block(flags)) {
      outgoing.will_wait = false;
      continue;
    }
    if (Status waited = call.wait(Call::Direction::kSend, seen, flags, sent); !waited.ok())
      return waited;
  }
}

[[gnu::noinline]] Status copy_aside_and_queue(Call& call, const Socket& socket, Outgoing& outgoing,
                                              int flags) {
  Lane& lane = call.lane();
  // A send that is refused should not pay for the copy.
  const bool is_likely = socket.readiness().writable || call.may_block(flags);
  const MessageRef copy =
      is_likely ? lane.context().pool().allocate(outgoing.length, socket.path()) : nullptr;
  if (copy) {
    {
      const SteppedAside aside(lane.mutex());
      outgoing.copy_to(copy->storage().data());
    }
    if (lane.is_abandoned()) return interruption(lane);
    lane.update_time();
    if (Status locked = call.follow_binding(); !locked.ok()) return locked;
  }
  return queue_or_wait(call, outgoing, flags, copy.get());
}

[[gnu::noinline]] Status send_with_control(Call& call, Outgoing& outgoing, std::size_t size,
                                           Bytes control, int flags) {
  const Result<std::uint64_t> transfer_size = measure_control(control);
  if (!transfer_size.ok()) return transfer_size.status();
  if (Status fits = check_size(call, size, *transfer_size); !fits.ok()) return fits;
  const bool zerocopy = (flags & MSG_ZEROCOPY) != 0 && call.options().zerocopy;
  if (zerocopy && call.options().transport != TransportKind::kTcp) {
    return {EOPNOTSUPP, "MSG_ZEROCOPY needs a socket on the TCP transport"};
  }
  Result<SendControl> parsed = parse_control(control, (flags & MSG_ZEROCOPY) != 0);
  if (!parsed.ok()) return parsed.status();
  if (parsed->zerocopy_cookie && (!zerocopy || size == 0)) {
    return {EINVAL, "a zero-copy send needs SO_ZEROCOPY and a payload"};
  }
  if (Status checked = check_pieces(outgoing.pieces); !checked.ok()) return checked;

  outgoing.zerocopy_cookie = parsed->zerocopy_cookie;
  outgoing.may_borrow = zerocopy;
  outgoing.rdma_cookie = parsed->rdma_cookie.value_or(0);
  if (parsed->transfer) {
    parsed->transfer->silent &= size == 0;
    outgoing.transfer = &*parsed->transfer;
    call.socket().has_made_transfers = true;
    call.socket().uses_own_memory |= uses_lane(call) && outgoing.has_one_sided_operation();
  }
  if (!parsed->region_to_map) return queue_or_wait(call, outgoing, flags);

  const Result<std::uint64_t> cookie = register_region(call, *parsed->region_to_map);
  if (!cookie.ok()) return cookie.status();
  outgoing.rdma_cookie = *cookie;
  Status sent = or_no_memory([&] { return queue_or_wait(call, outgoing, flags); });
  if (!sent.ok()) static_cast<void>(free_region(call, {*cookie, RDS_RDMA_INVALIDATE}));
  return sent;
}

Status queue_message(Call& call, const msghdr& message, int flags, std::size_t& size) {
  const Result<std::size_t> total = total_size(message);
  if (!total.ok()) return total.status();
  size = *total;
  if (message.msg_control == nullptr && message.msg_controllen > 0) return kNullPointer;
  if (message.msg_controllen > INT_MAX) return {ENOBUFS, "msg_controllen is too large"};
  if ((flags & ~(MSG_DONTWAIT | MSG_NOSIGNAL | MSG_ZEROCOPY)) != 0) {
    return {EOPNOTSUPP, "RDS sends take no flag but MSG_DONTWAIT, MSG_NOSIGNAL and MSG_ZEROCOPY"};
  }
  Outgoing outgoing{.pieces = {message.msg_iov, message.msg_iovlen},
                    .length = static_cast<std::uint32_t>(size)};
  if (Status found = find_destination(call.socket(), message, outgoing.to); !found.ok())
    return found;
  if (message.msg_controllen > 0 || (flags & MSG_ZEROCOPY) != 0) {
    const Bytes control(static_cast<const std::byte*>(message.msg_control), message.msg_controllen);
    return send_with_control(call, outgoing, size, control, flags);
  }
  if (Status fits = check_size(call, size, 0); !fits.ok()) return fits;
  if (Status checked = check_pieces(outgoing.pieces); !checked.ok()) return checked;
  if (outgoing.to.address == call.options().local->address &&
      call.socket().pairs.count(outgoing.to.port, outgoing.length, coarse_clock_now())) {
    if (Status locked = call.open_ring(outgoing); !locked.ok()) return locked;
  }
  if (const Socket* socket = call.socket_for_copy_aside(size)) {
    return copy_aside_and_queue(call, *socket, outgoing, flags);
  }
  return queue_or_wait(call, outgoing, flags);
}

}  // namespace

// Most sends go where the last one went.
Status find_destination(OpenSocket& socket, const msghdr& message, Endpoint& to) {
  OpenSocket::LastDestination& last = socket.last_destination;
  if (last.matches(message)) {
    to = last.endpoint;
    return {};
  }
  if (Status checked = check_destination(socket, message, to); !checked.ok()) return checked;
  if (message.msg_name == nullptr ||
      (message.msg_namelen != sizeof(sockaddr_in) && message.msg_namelen != sizeof(sockaddr_in6))) {
    return {};
  }
  last.length = message.msg_namelen;
  last.endpoint = to;
  std::memcpy(&last.name, message.msg_name, last.length);
  return {};
}

Status check_send(Call& call, void* name, socklen_t length) {
  Outgoing outgoing;
  Status checked = check_destination(call.socket(), {name, length}, outgoing.to);
  if (!checked.ok()) return checked;
  call.options().has_sent = true;
  for (;;) {
    Port* port = call.socket().port();
    if (port == nullptr) return call.socket().absence();
    call.lane().update_time();
    checked = attempt_send(call.socket(), outgoing, [&] { return port->check_send(outgoing); });
    if (checked.code() != EAGAIN && checked.code() != ENOBUFS) return checked;
    Status waited = call.wait(Call::Direction::kSend, 0, MSG_DONTWAIT, checked);
    if (!waited.ok()) return waited;
  }
}

Result<std::size_t> total_size(const msghdr& message) {
  if (message.msg_iovlen > IOV_MAX) return Status(EMSGSIZE, "a message has at most 1024 pieces");
  if (message.msg_iov == nullptr && message.msg_iovlen > 0) return kNullPointer;
  std::size_t total = 0;
  for (const iovec& piece : std::span(message.msg_iov, message.msg_iovlen)) {
    if (piece.iov_len > SSIZE_MAX) return Status(EINVAL, "a piece has a negative length");
    total = std::min<std::size_t>(total + piece.iov_len, INT_MAX);
  }
  return total;
}

Result<ssize_t> send_message(Call& call, const msghdr& message, int flags) {
  const bool hosted = uses_lane(call);
  if (hosted) call.lane().begin_send();
  std::size_t size = 0;
  if (Status queued = queue_message(call, message, flags, size); !queued.ok()) return queued;
  if (hosted) call.lane().end_send();
  Streak::note_send(call);
  return static_cast<ssize_t>(size);
}

RDS_HOT Result<int> send_messages(Call& call, std::span<mmsghdr> messages, int flags) {
  const bool hosted = uses_lane(call);
  Lane& lane = call.lane();
  if (hosted) lane.begin_send();
  int sent = 0;
  for (mmsghdr& message : messages) {
    std::size_t size = 0;
    // The caller has to learn how many were queued, or it would send them again.
    Status queued = or_no_memory([&] { return queue_message(call, message.msg_hdr, flags, size); });
    if (!queued.ok()) {
      if (sent == 0) return queued;
      break;
    }
    message.msg_len = size;
    ++sent;
    call.restart_timeout();
    if (!hosted || !lane.batch_is_full()) continue;
    lane.end_send();
    if (!call.follow_binding().ok()) break;
  }
  if (hosted) lane.end_send();
  return sent;
}

}  // namespace librds
