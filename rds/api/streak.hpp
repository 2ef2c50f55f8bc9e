// Sends and receives in the middle of a streak, on a socket that has no mailbox: a send that joins
// an open batch, and a receive that leaves more to read. They change nothing but the queues, so
// they make no system call, log nothing, and need none of a Call's care. If anything is unusual
// they do nothing, and an ordinary Call follows.
#pragma once

#include <atomic>
#include <climits>
#include <optional>

#include "rds/api/c_boundary.hpp"
#include "rds/api/calls.hpp"
#include "rds/client/shortcut_table.hpp"
#include "rds/core/connection.hpp"

namespace librds {

class Streak : Pinned {
 public:
  // An ordinary call tells whether the next is likely to be part of a streak, so that a dialogue
  // does not pay for the attempts.
  static void note_send(Call& call) { note(sends_go_on_, call.lane().has_open_batch()); }
  static void note_receive(const Call& call) {
    const Socket* socket = unshared_socket(call.socket());
    note(receives_go_on_, socket != nullptr && socket->received().size() > 1);
  }

  static std::optional<ssize_t> send(int fd, const msghdr& message, int flags) {
    if (!may_begin(sends_go_on_, fd, message, flags & ~MSG_NOSIGNAL)) return std::nullopt;
    const std::size_t size = message.msg_iov->iov_len;
    if (size >= Call::kSmallestCopyAside) return std::nullopt;
    const Streak streak(fd);
    if (streak.socket_ == nullptr) return std::nullopt;
    OpenSocket& open = *streak.open_;
    Lane& lane = open.client().lane();
    Outgoing outgoing{.pieces = {message.msg_iov, 1}, .length = static_cast<std::uint32_t>(size)};
    const bool is_unnamed = message.msg_name == nullptr && message.msg_namelen == 0;
    if (!lane.batch_takes_quietly(size) || size > lane.settings().max_send_bytes ||
        open.congestion_hint.has_refusal() ||
        !(is_unnamed ? open.options.connected.has_value()
                     : open.last_destination.matches(message))) {
      return std::nullopt;
    }
    outgoing.to = is_unnamed ? *open.options.connected : open.last_destination.endpoint;
    if (!streak.socket_->send_quietly(outgoing)) return std::nullopt;
    lane.count_quiet_send();
    open.has_just_driven = false;
    return size;
  }

  static std::optional<ssize_t> receive(int fd, msghdr& message, int flags) {
    if (!may_begin(receives_go_on_, fd, message, flags & ~MSG_TRUNC) ||
        message.msg_namelen > INT_MAX) {
      return std::nullopt;
    }
    const Streak streak(fd);
    if (streak.socket_ == nullptr) return std::nullopt;
    const Message* first = streak.socket_->find_quiet_message();
    const SocketOptions& options = streak.open_->options;
    const DescriptorState& state = *streak.open_->descriptor().state();
    if (first == nullptr || first->length > message.msg_iov->iov_len ||
        first->length >= Call::kSmallestCopyAside || options.reports_unread_bytes ||
        options.trace.rx_traces > 0 || state.shows_readable.load(std::memory_order_relaxed) != 1 ||
        state.changes.has_sleeping_receivers()) {
      return std::nullopt;
    }
    const ssize_t size = first->length;
    copy_bytes(first->payload(), static_cast<std::byte*>(message.msg_iov->iov_base));
    if (message.msg_name != nullptr) {
      copy_name({first->connection->peer(), first->source_port}, message.msg_name,
                message.msg_namelen);
    }
    message.msg_flags = 0;
    streak.socket_->consume_quietly();
    return size;
  }

 private:
  explicit Streak(int fd) {
    Library* library = Library::current();
    open_ = library != nullptr ? library->table().find(fd) : nullptr;
    Socket* socket = open_ != nullptr ? unshared_socket(*open_) : nullptr;
    if (socket != nullptr &&
        open_->descriptor().state()->has_exact_pollout.load(std::memory_order_relaxed) == 0) {
      socket_ = socket;
    }
  }

  static void note(std::atomic<bool>& hint, bool value) {
    if (hint.load(std::memory_order_relaxed) != value) hint.store(value, std::memory_order_relaxed);
  }
  static bool may_begin(const std::atomic<bool>& hint, int fd, const msghdr& message, int flags) {
    // A socket that has a Shortcut must not queue up for the lane's lock.
    if (!hint.load(std::memory_order_relaxed) || ShortcutTable::is_open(fd) ||
        (flags & ~MSG_DONTWAIT) != 0 || message.msg_controllen != 0 || message.msg_iovlen != 1 ||
        message.msg_iov == nullptr || message.msg_iov->iov_base == nullptr ||
        message.msg_iov->iov_len > INT_MAX || is_inside_call()) {
      return false;
    }
    ::pthread_testcancel();
    return true;
  }

  static inline constinit std::atomic<bool> sends_go_on_ = false;
  static inline constinit std::atomic<bool> receives_go_on_ = false;

  std::lock_guard<LaneLock> lock_{Library::mutex()};
  OpenSocket* open_ = nullptr;
  Socket* socket_ = nullptr;
};

}  // namespace librds
