// The real descriptor behind a socket: one end of a Unix socket pair, whose other end is ours.
// Other files call ours the hidden end.
//
// A byte from our end makes the application's end readable. A datagram from its end that we leave
// unread makes it unwritable. We keep no copy of its end, so ours hangs up when its last holder has
// gone; and only a call, which brings that end along, can make it less ready.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "rds/base/status.hpp"
#include "rds/base/unique_fd.hpp"
#include "rds/core/port.hpp"
#include "rds/io/change_signal.hpp"

namespace librds {

// This lies in shared memory if several processes use the socket. Whoever changes the port writes
// the port's state and then reads these flags; whoever clears a flag then reads the port's state
// again.
struct DescriptorState {
  ChangeSignal changes;
  std::atomic<std::uint32_t> shows_readable = 0;  // 2 stands for several bytes.
  std::atomic<std::uint32_t> shows_full = 0;
  // A receiver is about to take what arrives, so two system calls per message can be saved.
  std::atomic<std::uint32_t> receiver_is_waiting = 0;

  // RDS_EVERY_EDGE: each arrival sends a byte, and holders count the bytes instead of trusting
  // `shows_readable`.
  std::atomic<std::uint32_t> gives_every_edge = 0;
  // RDS_EXACT_POLLOUT, and whether a refused send keeps the descriptor unwritable just now.
  std::atomic<std::uint32_t> has_exact_pollout = 0;
  std::atomic<std::uint32_t> withholds_pollout = 0;
};

class Descriptor {
 public:
  struct Pair;
  // `flags` is SOCK_NONBLOCK or 0.
  static Result<Pair> open(int flags);
  Descriptor(UniqueFd our_end, std::shared_ptr<DescriptorState> state)
      : our_end_(std::move(our_end)), state_(std::move(state)) {}

  int our_end() const { return our_end_.get(); }
  const std::shared_ptr<DescriptorState>& state() const { return state_; }
  // Both wake those who sleep on the old state. The first carries over the options that are on,
  // and the second the flags too.
  void use_state(std::shared_ptr<DescriptorState> state);
  void move_state_to(std::shared_ptr<DescriptorState> state);

  // Makes the application's end at least as ready as the port.
  void raise(const Readiness& of_port, bool has_arrivals = false);
  // Makes the application's end exactly as ready as the port, which is anything that has a
  // `readiness`.
  void update(int their_end, const auto& port) {
    const Readiness readiness = as_shown(port.readiness());
    if (std::uint32_t{wants_readable(readiness)} != state_->shows_readable.load() ||
        readiness.writable == (state_->shows_full.load() != 0)) {
      if (!our_end_) return;
      if (state_->gives_every_edge != 0) {
        const int bytes = count_bytes(their_end);
        // The port is asked again, because by now it has the message of every byte counted.
        leave_bytes(their_end, bytes, wants_readable(as_shown(port.readiness())) ? 1 : 0);
      }
      lower(their_end, readiness);
      raise(port.readiness());
    }
  }
  // These make the application's end unreadable and unwritable, so that the next `update` gives a
  // new edge if one is due.
  void take_byte(int their_end);
  void put_filler(int their_end);
  // With RDS_EXACT_POLLOUT the end of congestion shows as writable, and not as readable.
  Readiness as_shown(Readiness readiness) const {
    if (state_->has_exact_pollout.load(std::memory_order_relaxed) != 0) [[unlikely]] {
      const bool is_lifted = std::exchange(readiness.congestion_lifted, false);
      readiness.writable &= is_lifted || state_->withholds_pollout == 0;
    }
    return readiness;
  }
  // Sets the flags from what the pair holds, after a process has died while it changed both.
  void reread_state();
  // From now on the application's end reports POLLERR. `their_end` may be -1.
  void fail(int their_end);
  bool has_holders() const;
  // For a forked child, which goes on with the descriptor.
  UniqueFd& our_end_for_child() { return our_end_; }

  // Names our end, so that any process that holds the other can learn where it is bound.
  void set_name(std::string_view name) const;
  static std::string name_at_other_end(int their_end);

 private:
  static bool wants_readable(const Readiness& readiness) {
    return readiness.readable || readiness.congestion_lifted;
  }
  void lower(int their_end, const Readiness& readiness);
  int count_bytes(int their_end);
  void leave_bytes(int their_end, int bytes, int wanted);

  UniqueFd our_end_;
  std::shared_ptr<DescriptorState> state_;
};

struct Descriptor::Pair {
  Descriptor descriptor;
  UniqueFd their_end;
};

// Whether the last holder of the application's end has gone.
bool has_hung_up(int our_end);
// The inode of a socket; EBADF or ENOTSOCK for anything else.
Result<std::uint64_t> socket_inode(int fd);
enum class Blocking : std::uint8_t { kYes, kNo, kClosed };
Blocking blocking_of(int fd);
inline bool is_nonblocking(int fd) { return blocking_of(fd) != Blocking::kYes; }

}  // namespace librds
