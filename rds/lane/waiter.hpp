// One blocking call's wait, in three stages: it spins and drives the lane; then it naps, which is
// to sleep on the lane's descriptors and still drive; then it leaves the driving to the background
// thread.
#pragma once

#include <poll.h>

#include <span>

#include "rds/lane/lane.hpp"

namespace librds {

// The failure of a call whose wait was interrupted.
Status interruption(const Lane& lane);

// Sleeps without the lock. False if a signal has interrupted the call, as it would a system call.
bool pause_interruptibly(Lane& lane, Duration time, Cancellable cancellable);

class Waiter : Pinned {
 public:
  enum class Outcome : std::uint8_t { kLookAgain, kTimedOut, kInterrupted };

  // `drives` is false for a socket whose node is in another process.
  Waiter(Lane& lane, Duration timeout, bool drives, Cancellable cancellable);
  ~Waiter();

  // For a call that has spun already.
  void skip_spin() { spin_end_ = start_; }
  // Whether the next `wait` may sleep for long. Until then the caller is sure to look again soon.
  bool is_about_to_rest() const;

  // Both hold the lane's lock when they begin and end, and may return early. They report an
  // interruption when the lane has been abandoned.
  // `alarm` notifies the signal, and serves all that wait for it.
  Outcome wait(ChangeSignal& signal, std::uint32_t seen, ChangeSignal::Sleepers among,
               Timer& alarm);
  // `fds` has one spare place at its end. What is ready is not reported.
  // It sleeps under `mask`.
  Outcome wait(std::span<pollfd> fds, const sigset_t& mask);

  // On a crowded lane, a caller that knows which link will bring what it waits for reads that link
  // itself, whether or not it drives. It asks the first, has the link read in the next round, and
  // calls the second in place of `wait`.
  bool may_watch_link() const;
  Outcome watch_link(std::uint8_t path);

  // For a child that a signal handler has forked: ends the wait that the handler has interrupted,
  // if any.
  static void interrupt_in_child();

  static constexpr Duration kForever = Duration::max();

 private:
  bool is_spinning() const { return now_ < spin_end_; }
  bool is_napping() const { return drives_ && now_ < nap_end_; }
  void spin_once();
  void let_others_run();
  // False if there was work instead of a sleep.
  bool begin_nap();
  Time end_of_nap() const;
  Outcome nap(ChangeSignal& signal);
  Outcome drive_in_place_of_nap();
  // Returns whether the round had work.
  bool drive(Lane::Look look, std::uint8_t path = 0);
  void stop_driving();
  void set_alarm(Timer& alarm);
  Outcome finish_stage();

  Lane& lane_;
  bool drives_;
  Cancellable cancellable_;
  Time start_;
  Time now_;
  Time last_yield_;
  Time signals_let_in_;
  Time deadline_;
  Time spin_end_;
  Time nap_end_;
  Time watch_end_;  // Zero unless the lane is crowded, and hosts the caller's socket.
  bool has_driven_ = false;
};

}  // namespace librds
