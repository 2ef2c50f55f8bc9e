#include "rds/api/shortcut_calls.hpp"

#include <climits>

#include "rds/api/c_boundary.hpp"
#include "rds/api/calls.hpp"
#include "rds/client/shortcut.hpp"

namespace librds {
namespace {

using attach::Shortcut;

// Nothing if a piece is null, or if the total is out of all proportion.
std::optional<std::uint32_t> plain_size(const msghdr& message) {
  if (message.msg_iov == nullptr || message.msg_iovlen > IOV_MAX) return std::nullopt;
  std::size_t total = 0;
  for (const iovec& piece : std::span(message.msg_iov, message.msg_iovlen)) {
    if (piece.iov_base == nullptr || piece.iov_len > INT_MAX) return std::nullopt;
    total += piece.iov_len;
  }
  return total <= INT_MAX ? std::optional<std::uint32_t>(total) : std::nullopt;
}

std::optional<ssize_t> send_plain(Shortcut& shortcut, const msghdr& message) {
  OpenSocket& socket = shortcut.socket();
  const std::optional<std::uint32_t> size = plain_size(message);
  if (!size || message.msg_controllen > 0 || *size > socket.options.port.send_limit ||
      *size > socket.client().lane().settings().max_send_bytes) {
    return std::nullopt;
  }
  Outgoing outgoing{.pieces = {message.msg_iov, message.msg_iovlen}, .length = *size};
  if (!find_destination(socket, message, outgoing.to).ok() || !shortcut.send(outgoing)) {
    return std::nullopt;
  }
  return *size;
}

std::optional<ssize_t> receive_plain(Shortcut& shortcut, msghdr& message, bool may_wait) {
  const std::optional<std::uint32_t> room = plain_size(message);
  if (!room || message.msg_namelen > INT_MAX) return std::nullopt;
  Incoming incoming;
  while (!shortcut.peek(incoming)) {
    if (!may_wait || !shortcut.spin()) return std::nullopt;
  }
  if (incoming.payload.size() > *room) return std::nullopt;
  const ssize_t size = scatter(incoming.payload, message);
  if (message.msg_name != nullptr) copy_name(incoming.from, message.msg_name, message.msg_namelen);
  message.msg_controllen = 0;
  message.msg_flags = 0;
  shortcut.consume();
  return size;
}

// The messages have been moved, so a failure here has nobody to be reported to.
RDS_COLD void follow_up(int fd, Shortcut::FollowUp next) {
  const Uncancellable uncancellable;
  static_cast<void>(try_allocating([&] {
    const Call call(fd, Call::WithoutPort::kYes);
    if (!call || call.socket().port() == nullptr || !call.socket().binding()->has_mailbox()) return;
    auto& port = static_cast<attach::MailboxPort&>(*call.socket().binding());
    call.lane().update_time();
    next == Shortcut::FollowUp::kWaitForHost ? port.let_host_catch_up() : port.tell_host();
  }));
}

RDS_COLD ssize_t end_in_child() {
  return report_failure({EINTR, "the program forked during the call; call again"});
}

// Runs `move`, which returns its follow-up, with a Shortcut if there is one. False in a child that
// a signal handler has forked meanwhile, where no ordinary Call may repeat what the parent does.
bool with_shortcut(int fd, Shortcut::Direction direction, auto move) {
  if (is_inside_call()) return true;
  ::pthread_testcancel();
  Shortcut::FollowUp next = Shortcut::FollowUp::kNone;
  {
    const LaneLock::Bypass bypass;
    Shortcut shortcut(fd, direction);
    if (shortcut) next = move(shortcut);
    // Only the fork clears the mark that the Bypass has set.
    if (!LaneLock::is_held_here()) return false;
  }
  if (next != Shortcut::FollowUp::kNone) follow_up(fd, next);
  return true;
}

bool sending(int fd, int flags, auto send) {
  if ((flags & ~(MSG_DONTWAIT | MSG_NOSIGNAL)) != 0) return true;
  return with_shortcut(fd, Shortcut::Direction::kSend, [&](Shortcut& shortcut) {
    send(shortcut);
    return shortcut.finish_sending();
  });
}

bool receiving(int fd, int flags, bool& has_spun, auto receive) {
  if ((flags & ~(MSG_DONTWAIT | MSG_TRUNC | MSG_WAITFORONE)) != 0) return true;
  const bool may_wait = (flags & MSG_DONTWAIT) == 0;
  return with_shortcut(fd, Shortcut::Direction::kReceive, [&](Shortcut& shortcut) {
    receive(shortcut, may_wait);
    has_spun = shortcut.has_spun();
    return shortcut.finish_receiving(may_wait);
  });
}

// Moves messages until one cannot be, and returns how many it has moved.
int move_each(std::span<mmsghdr> messages, auto move) {
  int count = 0;
  for (mmsghdr& message : messages) {
    const std::optional<ssize_t> size = move(message.msg_hdr, count == 0);
    if (!size) break;
    message.msg_len = *size;
    ++count;
  }
  return count;
}

}  // namespace

RDS_HOT std::optional<ssize_t> send_by_shortcut(int fd, const msghdr& message, int flags) {
  std::optional<ssize_t> sent;
  const bool goes_on =
      sending(fd, flags, [&](Shortcut& shortcut) { sent = send_plain(shortcut, message); });
  return goes_on ? sent : end_in_child();
}

RDS_HOT std::optional<ssize_t> receive_by_shortcut(int fd, msghdr& message, int flags,
                                                   bool& has_spun) {
  std::optional<ssize_t> received;
  const bool goes_on = receiving(fd, flags, has_spun, [&](Shortcut& shortcut, bool may_wait) {
    received = receive_plain(shortcut, message, may_wait);
  });
  return goes_on ? received : end_in_child();
}

int send_by_shortcut(int fd, std::span<mmsghdr> messages, int flags) {
  int sent = 0;
  const bool goes_on = sending(fd, flags, [&](Shortcut& shortcut) {
    sent = move_each(messages,
                     [&](const msghdr& message, bool) { return send_plain(shortcut, message); });
  });
  // The parent sends the rest.
  return goes_on ? sent : static_cast<int>(messages.size());
}

int receive_by_shortcut(int fd, std::span<mmsghdr> messages, int flags, bool& has_spun) {
  int received = 0;
  receiving(fd, flags, has_spun, [&](Shortcut& shortcut, bool may_wait) {
    received = move_each(messages, [&](msghdr& message, bool is_first) {
      return receive_plain(shortcut, message, may_wait && is_first);
    });
  });
  return received;
}

}  // namespace librds
