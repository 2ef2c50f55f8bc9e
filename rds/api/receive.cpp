// recvmsg and recvmmsg.
#include <sys/time.h>

#include <array>
#include <climits>

#include "rds/api/calls.hpp"
#include "rds/api/streak.hpp"
#include "rds/base/allocation.hpp"
#include "rds/io/clock.hpp"

namespace librds {
namespace {

constexpr std::size_t kMaxNoticesPerCall = 256;
const Status kNothingQueued(EAGAIN, "no message is queued");

// Fills a control buffer as the kernel does: what does not fit is cut off and flagged.
class ControlWriter {
 public:
  explicit ControlWriter(msghdr& message)
      : message_(message), size_(message.msg_control != nullptr ? message.msg_controllen : 0) {}

  std::size_t room() const { return size_ - used_; }
  std::size_t used() const { return used_; }

  template <typename Value>
  void add(int level, int type, const Value& value) {
    const std::size_t length = std::min<std::size_t>(CMSG_LEN(sizeof value), room());
    if (length < CMSG_LEN(sizeof value)) message_.msg_flags |= MSG_CTRUNC;
    if (length < sizeof(cmsghdr)) return;
    const cmsghdr header{length, level, type};
    std::byte* to = static_cast<std::byte*>(message_.msg_control) + used_;
    std::memcpy(to, &header, sizeof header);
    std::memcpy(to + sizeof header, &value, length - sizeof header);
    used_ += std::min<std::size_t>(CMSG_SPACE(sizeof value), room());
  }

 private:
  msghdr& message_;
  std::size_t size_;
  std::size_t used_ = 0;
};

[[gnu::noinline]] void add_transfer_notices(Port& port, ControlWriter& control) {
  std::array<TransferNotice, kMaxNoticesPerCall> notices;
  const std::size_t fitting = control.room() / CMSG_SPACE(sizeof(rds_rdma_notify));
  const std::size_t wanted = std::clamp<std::size_t>(fitting, 1, notices.size());
  // The kernel takes the oldest, and lists them newest first.
  for (std::size_t i = port.take_transfer_notices(std::span(notices).first(wanted)); i-- > 0;) {
    rds_rdma_notify notice;
    std::memset(&notice, 0, sizeof notice);
    notice.user_token = notices[i].token;
    notice.status = static_cast<std::int32_t>(notices[i].status);
    control.add(SOL_RDS, RDS_CMSG_RDMA_STATUS, notice);
  }
}

bool add_zerocopy_cookies(Port& port, ControlWriter& control) {
  if (control.room() < CMSG_SPACE(sizeof(rds_zcopy_cookies))) return false;
  rds_zcopy_cookies done{};
  done.num = port.take_zerocopy_cookies(done.cookies);
  if (done.num > 0) control.add(SOL_RDS, RDS_CMSG_ZCOPY_COMPLETION, done);
  return done.num > 0;
}

[[gnu::noinline]] void add_times(const SocketOptions& options, const Incoming& incoming,
                                 ControlWriter& control) {
  const Duration age = clock_now() - incoming.arrived;
  if (incoming.is_stamped && options.timestamp_option != 0) {
    const timespec when = to_timespec(wall_clock_now() - age);
    const bool is_new = options.timestamp_option == SO_TIMESTAMP_NEW ||
                        options.timestamp_option == SO_TIMESTAMPNS_NEW;
    if (is_new) {
      control.add(SOL_SOCKET, SO_TIMESTAMP_NEW,
                  std::array<std::int64_t, 2>{when.tv_sec, when.tv_nsec / 1000});
    } else {
      control.add(SOL_SOCKET, SO_TIMESTAMP_OLD, timeval{when.tv_sec, when.tv_nsec / 1000});
    }
  }
  if (options.trace.rx_traces > 0) {
    // A header is parsed in one step, so the first stage takes no time.
    const std::array<Duration, RDS_MSG_RX_DGRAM_TRACE_MAX> stages{{{}, incoming.reassembly, age}};
    rds_cmsg_rx_trace trace;
    std::memset(&trace, 0, sizeof trace);
    trace.rx_traces = options.trace.rx_traces;
    for (int i = 0; i < trace.rx_traces; ++i) {
      trace.rx_trace_pos[i] = options.trace.rx_trace_pos[i];
      trace.rx_trace[i] = stages[trace.rx_trace_pos[i]].count();
    }
    control.add(SOL_RDS, RDS_CMSG_RXPATH_LATENCY, trace);
  }
}

[[gnu::noinline]] void add_unread_bytes(Port& port, const Incoming& incoming, int flags,
                                        ControlWriter& control) {
  const std::size_t taken = (flags & MSG_PEEK) == 0 ? incoming.payload.size() : 0;
  const std::uint64_t left = std::min<std::uint64_t>(port.unread_bytes() - taken, INT_MAX);
  control.add(SOL_RDS, RDS_CMSG_INQ, static_cast<int>(left));
}

RDS_COLD void add_peer_event(const Incoming& incoming, ControlWriter& control) {
  rds_port_event event{};
  std::memset(&event.peer, 0, sizeof event.peer);
  socklen_t length = sizeof event.peer;
  copy_name(incoming.from, &event.peer, length);
  if (incoming.peer_event < PeerEvent::kPortClosed) {
    const auto state = static_cast<std::uint32_t>(incoming.peer_event);
    return control.add(SOL_RDS, RDS_CMSG_PEER_EVENT, rds_peer_event{event.peer, state});
  }
  event.state = incoming.peer_event == PeerEvent::kPortClosed ? RDS_PORT_CLOSED : RDS_PORT_BOUND;
  event.dropped = static_cast<std::uint32_t>(incoming.rdma_cookie);
  control.add(SOL_RDS, RDS_CMSG_PORT_EVENT, event);
}

// The socket's first message, if it can be consumed before it is copied. That copy cannot fail.
[[gnu::noinline]] MessageRef keep_for_copy_aside(Socket& socket, const msghdr& message, int flags) {
  const std::span pieces(message.msg_iov, message.msg_iovlen);
  Message& first = socket.received().front();
  const bool is_safe = (flags & MSG_PEEK) == 0 && first.borrowed == nullptr &&
                       std::ranges::count(pieces, nullptr, &iovec::iov_base) == 0;
  return is_safe ? &first : nullptr;
}

// One attempt. `has_name` is set if the result is a datagram.
Result<ssize_t> take_next(Call& call, Port& port, msghdr& message, int flags,
                          ControlWriter& control, bool& has_name) {
  if (call.socket().descriptor().state()->has_exact_pollout.load(std::memory_order_relaxed) == 0) {
    call.socket().congestion_hint.handle_receive(port);
  }
  const Notices notices = port.notices();
  if (notices.transfers) {
    add_transfer_notices(port, control);
    return 0;
  }
  if (notices.congestion) {
    control.add(SOL_RDS, RDS_CMSG_CONG_UPDATE, port.take_congestion_mask());
    return 0;
  }
  Incoming incoming;
  if (!port.peek(incoming)) {
    if (notices.zerocopy && !call.may_block(flags) && add_zerocopy_cookies(port, control)) return 0;
    return kNothingQueued;
  }

  ssize_t result = 0;
  MessageRef uncopied;
  if (incoming.peer_event != PeerEvent::kNone) {
    add_peer_event(incoming, control);
  } else {
    if (Socket* socket = call.socket_for_copy_aside(incoming.payload.size())) {
      uncopied = keep_for_copy_aside(*socket, message, flags);
    }
    result = uncopied
                 ? static_cast<ssize_t>(std::min(*total_size(message), incoming.payload.size()))
                 : scatter(incoming.payload, message);
    if (result < 0) return kNullPointer;
    if (static_cast<std::size_t>(result) < incoming.payload.size()) {
      message.msg_flags |= MSG_TRUNC;
      if ((flags & MSG_TRUNC) != 0) result = static_cast<ssize_t>(incoming.payload.size());
    }
    has_name = true;
    if (message.msg_name != nullptr)
      copy_name(incoming.from, message.msg_name, message.msg_namelen);
    if (incoming.rdma_cookie != 0) control.add(SOL_RDS, RDS_CMSG_RDMA_DEST, incoming.rdma_cookie);
    const SocketOptions& options = call.options();
    if (incoming.is_stamped || options.trace.rx_traces > 0) add_times(options, incoming, control);
    if (options.reports_unread_bytes) add_unread_bytes(port, incoming, flags, control);
  }
  if ((flags & MSG_PEEK) == 0) port.consume();
  if (notices.zerocopy) add_zerocopy_cookies(port, control);
  if (uncopied) {
    const SteppedAside aside(call.lane().mutex());
    scatter(incoming.payload, message);
  }
  return result;
}

// Notices that this caller cannot take would give it new edges without end.
[[gnu::noinline]] bool may_stay_readable(const OpenSocket& socket, const ControlWriter& control) {
  return (control.room() < CMSG_SPACE(sizeof(rds_zcopy_cookies)) &&
          socket.port()->notices().zerocopy) ||
         (socket.has_made_transfers && !socket.binding()->has_host());
}

Result<ssize_t> take_or_wait(Call& call, msghdr& message, int flags, ControlWriter& control,
                             bool& has_name) {
  if ((flags & MSG_OOB) != 0) return 0;
  if ((flags & MSG_ERRQUEUE) != 0) return Status(EAGAIN, "RDS puts nothing on the error queue");
  for (;;) {
    const std::uint32_t seen = call.changes();
    OpenSocket& socket = call.socket();
    if (Port* port = socket.port()) {
      const Result<ssize_t> taken = take_next(call, *port, message, flags, control, has_name);
      if (taken.ok()) return *taken;
      if (taken.status().code() != EAGAIN) return taken.status();
      if (port->readiness().failed) return socket.absence();
    } else if (socket.options.local || socket.is_closed()) {
      return socket.absence();
    }
    Status waited = call.wait(Call::Direction::kReceive, seen, flags, kNothingQueued);
    if (waited.ok()) continue;
    socket.owes_input_edge |=
        waited.code() == EAGAIN && call.has_port() && !may_stay_readable(socket, control);
    return waited;
  }
}

}  // namespace

ssize_t scatter(Bytes payload, const msghdr& message) {
  std::size_t copied = 0;
  for (const iovec& piece : std::span(message.msg_iov, message.msg_iovlen)) {
    const std::size_t size = std::min(piece.iov_len, payload.size() - copied);
    if (size == 0) continue;
    if (piece.iov_base == nullptr) return -1;
    std::memcpy(piece.iov_base, &payload[copied], size);
    copied += size;
  }
  return static_cast<ssize_t>(copied);
}

Result<ssize_t> receive_message(Call& call, msghdr& message, int flags) {
  if (const Result<std::size_t> size = total_size(message); !size.ok()) return size.status();
  if (message.msg_name != nullptr && message.msg_namelen > INT_MAX) {
    return Status(EINVAL, "msg_namelen is negative");
  }
  const int flags_before = std::exchange(message.msg_flags, flags & MSG_CMSG_CLOEXEC);
  ControlWriter control(message);
  bool has_name = false;
  Result<ssize_t> received = take_or_wait(call, message, flags, control, has_name);
  if (!received.ok()) {
    message.msg_flags = flags_before;
    return received;
  }
  if (!has_name && message.msg_name != nullptr) message.msg_namelen = 0;
  message.msg_controllen = control.used();
  Streak::note_receive(call);
  return received;
}

RDS_HOT Result<int> receive_messages(Call& call, std::span<mmsghdr> messages, int flags,
                                     timespec* timeout) {
  Time deadline = kNever;
  if (timeout != nullptr) {
    if (timeout->tv_sec < 0 || timeout->tv_nsec < 0 || timeout->tv_nsec >= std::nano::den) {
      return Status(EINVAL, "the timeout is not a valid time");
    }
    deadline = clock_now() + to_duration(timeout->tv_sec, Duration(timeout->tv_nsec));
  }
  int count = 0;
  for (mmsghdr& message : messages) {
    // The caller has to learn how many were taken, or they would be lost.
    const Result<ssize_t> received = or_no_memory(
        [&] { return receive_message(call, message.msg_hdr, flags & ~MSG_WAITFORONE); });
    if (!received.ok()) {
      if (count == 0) return received.status();
      // The messages have to be reported, so the wake is left to the next call.
      if (received.status().code() == ECANCELED) call.socket().has_kept_wake = true;
      break;
    }
    message.msg_len = *received;
    ++count;
    call.restart_timeout();
    if (!call.follow_binding().ok()) break;
    if ((flags & MSG_WAITFORONE) != 0) {
      // Looking for more, or handing the lane back, would only delay what is here.
      const Port* port = call.socket().port();
      if (port == nullptr || !port->readiness().readable) break;
      flags |= MSG_DONTWAIT;
    }
    // As in the kernel, the timeout is looked at only after each message.
    if (timeout != nullptr && clock_now() >= deadline) break;
  }
  if (timeout != nullptr)
    *timeout = to_timespec(std::max(deadline - clock_now(), Duration::zero()));
  return count;
}

}  // namespace librds
