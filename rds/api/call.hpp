// One call on one socket: it holds the locks, waits when it has to, and at its end makes the
// descriptor show the socket's state.
#pragma once

#include <mutex>
#include <optional>

#include "rds/api/library.hpp"
#include "rds/core/socket.hpp"

namespace librds {

// The core's socket, which is the port for as long as there is no mailbox. Otherwise null.
inline Socket* unshared_socket(const OpenSocket& open) {
  const Binding* binding = open.binding();
  return binding != nullptr && !binding->has_mailbox() ? static_cast<Socket*>(binding->port())
                                                       : nullptr;
}

class Call : Pinned {
 public:
  enum class Direction : std::uint8_t { kSend, kReceive };

  // A smaller copy takes less time than it does to hand the lock over and back.
  static constexpr std::size_t kSmallestCopyAside = 32 << 10;

  // What decides whether a send or a receive may wait, and for how long.
  struct Traffic {
    Direction direction;
    int flags;
    const timespec* own_timeout = nullptr;  // Overrides the socket's timeout.
    bool has_spun = false;                  // In a Shortcut
  };

  explicit Call(int fd, Cancellable cancellable = Cancellable::kNo,
                std::optional<Traffic> traffic = {})
      : lock_(Library::mutex()), fd_(fd), cancellable_(cancellable), traffic_(traffic) {
    if (!find_socket()) return;
    if (!try_lock_binding()) [[unlikely]]
      give_up_unless_locked();
  }
  // For a call that uses only what this process knows, and so waits for no other holder.
  enum class WithoutPort : std::uint8_t { kYes };
  Call(int fd, WithoutPort /*tag*/)
      : lock_(Library::mutex()), fd_(fd), cancellable_(Cancellable::kNo) {
    find_socket();
  }

  ~Call() {
    if (!socket_) return;
    waiter_.reset();
    if (wakes_seen_) end_blocking();
    socket_->client().lane().end_call();
    if (has_driven_for_loop_) socket_->client().lane().return_to_loop();
    show_state();
    if (socket_->descriptor().state()->changes.has_sleeping_receivers()) [[unlikely]]
      pass_wake_on();
    if (locked_ != nullptr && locked_->has_mailbox()) offer_shortcut();
    unlock_binding();
  }

  // False if the descriptor is no socket of ours; `failure` then says why.
  explicit operator bool() const { return socket_ != nullptr; }
  const Status& failure() const { return failure_; }

  int fd() const { return fd_; }
  OpenSocket& socket() const { return *socket_; }
  SocketOptions& options() const { return socket_->options; }
  Lane& lane() const { return socket_->client().lane(); }

  // Whether there is a port, and the call has the lock that it needs.
  bool has_port() const { return socket_->port() != nullptr && locked_ == socket_->binding(); }

  // Read this before an attempt, and pass it to `wait` if the attempt finds nothing.
  std::uint32_t changes() const { return socket_->descriptor().state()->changes.count(); }
  // `flags` are the call's own. The descriptor's are asked for only when it matters.
  bool may_block(int flags);
  // Success means: try again. A call that may not block gets one round of the lane, and after
  // that `would_block`.
  Status wait(Direction direction, std::uint32_t seen, int flags, const Status& would_block);
  // For calls that move several messages, each of which has the whole timeout.
  void restart_timeout() { waiter_.reset(); }

  // Gives the socket a ring to the message's destination, if it can. That may change its binding.
  Status open_ring(const Outgoing& outgoing);
  // Passes changed options on to the port.
  Status configure(const PortOptions& port_options);
  // While a stopped process has the mailbox, this fails as the call's wait for a message would.
  // After a failure the call must not use the port.
  Status lock_binding() { return try_lock_binding() ? Status() : wait_for_stopped_holder(); }
  // The core's socket, if a payload of this size is better copied without the lane's lock.
  Socket* socket_for_copy_aside(std::size_t size) const {
    if (size < kSmallestCopyAside) [[likely]]
      return nullptr;
    Socket* socket = unshared_socket(*socket_);
    return socket != nullptr && lane().is_crowded() ? socket : nullptr;
  }
  // The socket may get a mailbox in any round, and whenever the lane's lock is released.
  Status follow_binding() {
    if (locked_ == socket_->binding()) [[likely]]
      return {};
    unlock_binding();
    return lock_binding();
  }

 private:
  std::optional<std::uint8_t> expect_input(bool receives);
  bool find_socket() {
    Library* library = Library::current();
    socket_ = library != nullptr ? library->table().find(fd_) : nullptr;
    is_listed_ = socket_ != nullptr;
    return is_listed_ || identify();
  }
  bool identify();
  void renew_edges(int fd);
  void pass_wake_on();
  void offer_shortcut();
  bool has_own_timeout() const { return traffic_ && traffic_->own_timeout != nullptr; }
  Duration timeout_for(Direction direction) const;
  Status poll_once(bool receives, const Status& would_block);
  bool is_woken();
  void end_blocking();
  bool try_lock_binding() {
    Binding* binding = socket_->binding();
    if (binding != nullptr && !binding->lock()) return false;
    locked_ = binding;
    return true;
  }
  Status wait_for_stopped_holder();
  void give_up_unless_locked();
  void unlock_binding() {
    if (locked_ != nullptr) std::exchange(locked_, nullptr)->unlock();
  }
  void set_receiver_waiting(bool waiting) {
    socket_->has_awake_receiver = waiting;
    if (std::exchange(announced_waiting_, waiting) != waiting || waiting) {
      socket_->descriptor().state()->receiver_is_waiting = waiting ? 1 : 0;
    }
  }
  void show_state() {
    set_receiver_waiting(false);
    const Port* port = socket_->port();
    if (port == nullptr || (locked_ != socket_->binding() && socket_->binding()->has_mailbox()))
      return;
    const int fd = still_has_descriptor() ? fd_ : -1;
    if (socket_->owes_input_edge || socket_->owes_output_edge) renew_edges(fd);
    socket_->descriptor().update(fd, *port);
  }
  // Another thread may have closed the descriptor while this one waited.
  bool still_has_descriptor() const {
    return is_listed_ ? socket_->client().table().find(fd_) == socket_ : has_same_inode();
  }
  bool has_same_inode() const;

  std::lock_guard<LaneLock> lock_;
  int fd_;
  Cancellable cancellable_;
  std::optional<Traffic> traffic_;
  SocketRef socket_;
  Binding* locked_ = nullptr;
  Status failure_;
  bool is_listed_ = false;
  bool has_polled_ = false;
  bool was_woken_ = false;
  bool has_driven_for_loop_ = false;
  std::optional<std::uint32_t> wakes_seen_;  // Set once the call counts as a blocked receiver.
  bool announced_waiting_ = false;
  std::optional<Blocking> blocking_;
  std::optional<Waiter> waiter_;
};

}  // namespace librds
