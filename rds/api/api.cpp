// <rds/rds.h>: each function checks its pointers, and hands over to a socket call.
#include <climits>
#include <cstdarg>

#include "rds/api/c_boundary.hpp"
#include "rds/api/calls.hpp"
#include "rds/api/descriptor_wait.hpp"
#include "rds/api/shortcut_calls.hpp"
#include "rds/api/streak.hpp"
#include "rds/api/unbound_note.hpp"
#include "rds/client/shortcut_table.hpp"

namespace librds {
namespace {

// Plain data, so that a call from a destructor at thread exit is safe.
thread_local std::array<char, 512> last_error_text;

// What a call uses besides this process's own view of the socket.
enum class Uses : std::uint8_t { kNothing, kPort, kPortWithoutWaiting };

// Runs `body` with the locks that it needs of the socket behind the descriptor.
template <typename Body>
auto on_socket(int fd, Uses uses, Body body) {
  return c_call([&]() -> std::invoke_result_t<Body, Call&> {
    std::optional<Call::Traffic> traffic;
    if (uses == Uses::kPortWithoutWaiting) traffic = {Call::Direction::kSend, MSG_DONTWAIT};
    Call call = uses == Uses::kNothing ? Call(fd, Call::WithoutPort::kYes)
                                       : Call(fd, Cancellable::kNo, traffic);
    if (!call) return call.failure();
    return body(call);
  });
}

// Like `on_socket`, for a call that may change the options, which an unbound socket's note repeats.
template <typename Body>
int configuring_socket(int fd, Uses uses, Body body) {
  return on_socket(fd, uses, [&](Call& call) {
    call.socket().close_shortcuts();
    Status done = body(call);
    if (done.ok() && !call.options().local) write_unbound_note(fd, call.socket());
    return done;
  });
}

Uses used_by_option(int level, int name) {
  if (level == SOL_RDS && name == RDS_PEER_WRITABLE) return Uses::kPortWithoutWaiting;
  const bool is_this_processes =
      level == SOL_RDS ? name == RDS_WAKE_RECEIVERS
                       : name == SO_ERROR || name == SO_RCVTIMEO || name == SO_SNDTIMEO;
  return is_this_processes ? Uses::kNothing : Uses::kPort;
}

// Like `on_socket`, for a send or a receive, which may wait and be cancelled.
template <typename Body>
auto waiting_on_socket(int fd, Call::Traffic traffic, Body body) {
  return cancellable_c_call([&](Cancellable cancellable) -> std::invoke_result_t<Body, Call&> {
    Call call(fd, cancellable, traffic);
    if (!call) return call.failure();
    return body(call);
  });
}

// A failure after some messages have gone is left to the next call.
int add_up(int earlier, int result) {
  return result < 0 && earlier > 0 ? earlier : earlier + result;
}

Status unknown_level(int level) {
  return {ENOPROTOOPT, concat("an RDS socket has no options at level ", level)};
}

}  // namespace

[[gnu::noinline]] int report_failure(const Status& failure) {
  const std::size_t size =
      std::string_view(failure.text()).copy(last_error_text.data(), last_error_text.size() - 1);
  last_error_text[size] = '\0';
  errno = failure.code();
  return -1;
}

}  // namespace librds

using namespace librds;
using enum Call::Direction;

const char* rds_last_error() { return last_error_text.data(); }

int rds_socket(int domain, int type, int protocol) {
  return c_call([&] { return open_socket(domain, type, protocol); });
}

int rds_close(int fd) {
  return c_call([&] { return close_socket(fd); });
}

int rds_bind(int fd, const sockaddr* address, socklen_t length) {
  return c_call([&] {
    {
      const std::lock_guard lock(Library::mutex());
      Library::check_descriptors();
    }
    Call call(fd);
    return call ? bind_socket(call, address, length) : call.failure();
  });
}

int rds_connect(int fd, const sockaddr* address, socklen_t length) {
  return configuring_socket(fd, Uses::kPort,
                            [&](Call& call) { return connect_socket(call, address, length); });
}

int rds_getsockname(int fd, sockaddr* address, socklen_t* length) {
  return on_socket(fd, Uses::kNothing,
                   [&](Call& call) { return get_local_name(call, address, length); });
}

int rds_getpeername(int fd, sockaddr* address, socklen_t* length) {
  return on_socket(fd, Uses::kNothing,
                   [&](Call& call) { return get_peer_name(call, address, length); });
}

ssize_t rds_send(int fd, const void* data, size_t size, int flags) {
  return rds_sendto(fd, data, size, flags, nullptr, 0);
}

RDS_HOT ssize_t rds_sendto(int fd, const void* data, size_t size, int flags, const sockaddr* to,
                           socklen_t to_length) {
  iovec piece{const_cast<void*>(data), std::min<size_t>(size, INT_MAX)};
  const msghdr message{const_cast<sockaddr*>(to), to_length, &piece, 1, nullptr, 0, 0};
  if (const auto sent = Streak::send(fd, message, flags)) return *sent;
  if (ShortcutTable::is_open(fd) && to_length <= sizeof(sockaddr_storage)) {
    if (const auto sent = send_by_shortcut(fd, message, flags)) return *sent;
  }
  return waiting_on_socket(fd, {kSend, flags}, [&](Call& call) -> Result<ssize_t> {
    if (to != nullptr && to_length > sizeof(sockaddr_storage)) {
      return Status(EINVAL, "the address length is larger than any address");
    }
    return send_message(call, message, flags);
  });
}

RDS_HOT ssize_t rds_sendmsg(int fd, const msghdr* message, int flags) {
  if (message != nullptr) {
    if (const auto sent = Streak::send(fd, *message, flags)) return *sent;
  }
  if (ShortcutTable::is_open(fd) && message != nullptr) {
    if (const auto sent = send_by_shortcut(fd, *message, flags)) return *sent;
  }
  return waiting_on_socket(fd, {kSend, flags}, [&](Call& call) -> Result<ssize_t> {
    if (message == nullptr) return kNullPointer;
    return send_message(call, *message, flags);
  });
}

int rds_sendmmsg(int fd, mmsghdr* messages, unsigned count, int flags) {
  std::span<mmsghdr> rest(messages, messages != nullptr ? std::min<size_t>(count, IOV_MAX) : 0);
  const int sent = ShortcutTable::is_open(fd) ? send_by_shortcut(fd, rest, flags) : 0;
  rest = rest.subspan(sent);
  if (sent > 0 && rest.empty()) return sent;
  return add_up(sent, waiting_on_socket(fd, {kSend, flags}, [&](Call& call) -> Result<int> {
                  if (messages == nullptr && count > 0) return kNullPointer;
                  return send_messages(call, rest, flags);
                }));
}

ssize_t rds_recv(int fd, void* data, size_t size, int flags) {
  return rds_recvfrom(fd, data, size, flags, nullptr, nullptr);
}

RDS_HOT ssize_t rds_recvfrom(int fd, void* data, size_t size, int flags, sockaddr* from,
                             socklen_t* from_length) {
  const bool lacks_length = from != nullptr && from_length == nullptr;
  iovec piece{data, std::min<size_t>(size, INT_MAX)};
  msghdr message{from, from != nullptr && !lacks_length ? *from_length : 0, &piece, 1, nullptr, 0,
                 0};
  if (const auto received = lacks_length ? std::nullopt : Streak::receive(fd, message, flags)) {
    if (from != nullptr) *from_length = message.msg_namelen;
    return *received;
  }
  Call::Traffic traffic{kReceive, flags};
  if (ShortcutTable::is_open(fd) && !lacks_length) {
    if (const auto received = receive_by_shortcut(fd, message, flags, traffic.has_spun)) {
      if (from != nullptr) *from_length = message.msg_namelen;
      return *received;
    }
  }
  return waiting_on_socket(fd, traffic, [&](Call& call) -> Result<ssize_t> {
    if (lacks_length) return kNullPointer;
    Result<ssize_t> received = receive_message(call, message, flags);
    if (from != nullptr) *from_length = message.msg_namelen;
    return received;
  });
}

RDS_HOT ssize_t rds_recvmsg(int fd, msghdr* message, int flags) {
  if (message != nullptr) {
    if (const auto received = Streak::receive(fd, *message, flags)) return *received;
  }
  Call::Traffic traffic{kReceive, flags};
  if (ShortcutTable::is_open(fd) && message != nullptr) {
    if (const auto received = receive_by_shortcut(fd, *message, flags, traffic.has_spun)) {
      return *received;
    }
  }
  return waiting_on_socket(fd, traffic, [&](Call& call) -> Result<ssize_t> {
    if (message == nullptr) return kNullPointer;
    return receive_message(call, *message, flags);
  });
}

int rds_recvmmsg(int fd, mmsghdr* messages, unsigned count, int flags, timespec* timeout) {
  Call::Traffic traffic{kReceive, flags, (flags & RDS_MSG_TIMED) != 0 ? timeout : nullptr};
  const std::span<mmsghdr> all(messages,
                               messages != nullptr ? std::min<size_t>(count, INT_MAX) : 0);
  // Only this form may return with the messages that a Shortcut finds.
  if (ShortcutTable::is_open(fd) && timeout == nullptr && (flags & MSG_WAITFORONE) != 0) {
    const int received = receive_by_shortcut(fd, all, flags, traffic.has_spun);
    if (received > 0) return received;
  }
  return waiting_on_socket(fd, traffic, [&](Call& call) -> Result<int> {
    if (messages == nullptr && count > 0) return kNullPointer;
    return receive_messages(call, all, flags, timeout);
  });
}

int rds_setsockopt(int fd, int level, int name, const void* value, socklen_t length) {
  return configuring_socket(fd, used_by_option(level, name), [&](Call& call) -> Status {
    if (length > INT_MAX) return {EINVAL, "the length is negative"};
    if (level != SOL_RDS && level != SOL_SOCKET) return unknown_level(level);
    if (value == nullptr && length > 0) return kNullPointer;
    const Bytes bytes(static_cast<const std::byte*>(value), length);
    return level == SOL_RDS ? set_rds_option(call, name, bytes)
                            : set_generic_option(call, name, bytes);
  });
}

int rds_getsockopt(int fd, int level, int name, void* value, socklen_t* length) {
  return on_socket(fd, used_by_option(level, name), [&](Call& call) -> Result<int> {
    if (level != SOL_RDS && level != SOL_SOCKET) return unknown_level(level);
    if (length == nullptr) return kNullPointer;
    if (*length > INT_MAX) return Status(EINVAL, "the length is negative");
    if (level == SOL_RDS) return get_rds_option(call, name, value, *length);
    if (Status got = get_generic_option(call, name, value, *length); !got.ok()) return got;
    return 0;
  });
}

int rds_ioctl(int fd, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  return c_call([&]() -> Result<int> {
    {
      Call call(fd);
      if (call) {
        Result<int> done = control_device(call, request, argument);
        if (!call.options().local) write_unbound_note(fd, call.socket());
        return done;
      }
      if (call.failure().code() != ENOTSOCK) return call.failure();
    }
    // As in libc, any descriptor will do. It may block, so the locks are gone by now.
    return control_any_device(fd, request, argument);
  });
}

int rds_fcntl(int fd, int command, ...) {
  // As in libc, a pointer is wide enough for any command's argument.
  va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  return c_call([&] { return control_file(fd, command, argument); });
}

int rds_poll(pollfd* fds, nfds_t count, int timeout_ms) {
  return cancellable_c_call([&](Cancellable cancellable) {
    return poll_descriptors({fds, count}, WaitLimits::from_milliseconds(timeout_ms, cancellable));
  });
}

int rds_epoll_wait(int epoll_fd, epoll_event* events, int count, int timeout_ms) {
  return cancellable_c_call([&](Cancellable cancellable) {
    return wait_for_epoll(epoll_fd, events, count,
                          WaitLimits::from_milliseconds(timeout_ms, cancellable));
  });
}
