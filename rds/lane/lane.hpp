// Drives the core: gives it the time and the transports' events, and decides when to flush.
//
// A hand-off between threads costs more than a round trip, so a caller that waits drives the lane
// itself. Each of its rounds extends a short shift: a time for which the driving is left to
// callers. The background thread stays off the descriptors while the shift runs, and takes over
// when it lapses; so nothing ever waits for the application's next call. One lock guards
// everything, and every method needs it unless it says otherwise.
//
// While the program's threads contend for that lock, the lane is crowded. It then leaves the system
// calls on TCP streams as errands, which each thread runs without the lock at the end of its flush
// or round. So `end_send`, `drive`, `look` and a Waiter may release the lock for a moment.
//
// Invariants:
// - At most one waiting caller drives. Others may each watch one link for as long as they spin.
// - Whoever sleeps on the reactor has just had `prepare_to_sleep` succeed, so new work wakes it.
// - The background thread runs a round between the end of a shift and its next sleep.
// - This lock comes before a mailbox's mutex. A thread gives it up before it waits for one.
#pragma once

#include <atomic>
#include <csignal>
#include <functional>
#include <memory>
#include <thread>

#include "rds/core/context.hpp"
#include "rds/io/change_signal.hpp"
#include "rds/io/reactor.hpp"
#include "rds/io/tripwire.hpp"
#include "rds/lane/address_watch.hpp"
#include "rds/lane/crowding.hpp"
#include "rds/lane/lane_lock.hpp"
#include "rds/lane/spin_policy.hpp"
#include "rds/wire/header.hpp"
#include "transport/loop/loop_transport.hpp"
#include "transport/transports.hpp"

namespace librds {

class Lane : Pinned {
 public:
  // While this lives, a flush writes all that the links have room for, as it does without errands.
  // Making it may release the lock, until the errands that are under way have ended.
  class Settled : Pinned {
   public:
    explicit Settled(Lane& lane);
    ~Settled() { --lane_.settlers_; }

   private:
    Lane& lane_;
  };

  // `on_abandoned` is called when the lane has found its descriptors closed by the program.
  static Result<std::unique_ptr<Lane>> start(Settings settings, LaneLock& mutex,
                                             std::function<void()> on_abandoned);
  // Releases the lock for a moment, to let the background thread end.
  ~Lane();

  LaneLock& mutex() const { return mutex_; }
  Context& context() { return context_; }
  const Settings& settings() const { return context_.settings(); }
  Reactor& reactor() { return reactor_; }
  LoopTransport& loop() { return loop_; }
  const TcpParts& tcp() const { return tcp_; }
  // Creates the network transports, which a process that only attaches never needs.
  Status prepare_to_host();
  bool hosts_network() const { return hosts_network_; }

  // In a forked child, and once the program has closed its descriptors, a lane does nothing any
  // more. It is never destroyed then, because calls may still be returning through it.
  bool is_abandoned() const { return reactor_.descriptor() < 0; }
  // Abandons the lane if need be. It makes system calls, so it is not for a message's path.
  void check_descriptors();
  // Ends the background thread, and releases the lock for a moment to let it.
  void stop_background();

  // Call this before the core may start a timer.
  void update_time();
  // One round: events, timers, flush. Returns whether there were events.
  // Neither throws: the call that happens to drive may have queued its message already.
  bool step();
  void flush();
  // Like `step`, for a caller that will not wait.
  void look();
  bool is_crowded() {
    return (crowding_.is_crowded() || mutex_.was_contended()) && review_crowding();
  }

  // These two surround the queueing of messages. The second puts them on the wire, unless sends
  // follow each other faster than that could be done for each.
  void begin_send() {
    if (!batch_is_open_) update_time();
  }
  void end_send() {
    if (!batch_is_open_) return send_or_open_batch();
    if (batch_is_due() || ++sends_in_batch_ % kSendsPerLook == 0) look_at_batch();
  }
  bool has_open_batch() const { return batch_is_open_; }
  // Whether `end_send` would only count a send of this size, which `count_quiet_send` then does.
  bool batch_takes_quietly(std::size_t size) {
    return batch_is_open_ && (sends_in_batch_ + 1) % kSendsPerLook != 0 &&
           !context_.batch().is_urgent &&
           context_.batch().bytes + wire::kHeaderSize + size < kBatchBytes;
  }
  void count_quiet_send() { ++sends_in_batch_; }
  bool batch_is_full() { return context_.batch().bytes >= kBatchBytes; }
  // Ends any other call that may have given the core work.
  void end_call() {
    if (!batch_is_open_ && (context_.has_work() || timer_is_late())) flush_now();
  }

  // A round that a caller runs, under the shift. Returns whether it had work.
  bool drive() {
    update_time();
    return drive(Look::kOnce, pace_.path);
  }
  // The caller is about to wait for the reactor's descriptor in a loop of its own, so it keeps the
  // shift.
  void return_to_loop() {
    if (!prepare_to_sleep() && !caller_drives_) end_shift();
  }

  // A non-blocking call has found nothing, and its caller may now sleep outside the library.
  void handle_empty_call();
  // Ends the sleep of a caller that drives while it waits for this signal.
  void wake_driver(const ChangeSignal& signal);
  // Has the background thread run a round soon, even if it is asleep: something that it relies on
  // to wake it may have been consumed or disarmed.
  void ensure_round();
  bool allows_spin() const { return spin_policy_.allows_spin(context_.now()); }
  // While attached processes exist, the background thread also spins before it sleeps.
  void count_client(int change) { clients_ += change; }

 private:
  friend class Waiter;

  // How a round looks for events.
  enum class Look : std::uint8_t {
    kOnce,
    kSpinning,     // Another round follows at once, unless this one finds work.
    kBeforeSleep,  // A sleep on the descriptors follows, so they need not be asked now.
    kAtLink,       // The caller knows which link to read, so the descriptors are seldom asked.
  };

  // How fast a thread's sends follow each other, and on which path it sent last.
  struct Pace {
    unsigned quick_sends;
    Time last_send_end;
    std::uint8_t path;
  };

  // Large enough to spread the cost of a system call, small enough to stay in the cache.
  static constexpr std::size_t kBatchBytes = 128 << 10;

  // Reading the clock at every batched send would be a tenth of its cost.
  static constexpr int kSendsPerLook = 16;

  Lane(Settings settings, LaneLock& mutex, std::function<void()> on_abandoned);
  Status open();
  void abandon();
  void note_shortage();
  bool batch_is_due() { return batch_is_full() || context_.batch().is_urgent; }
  void send_or_open_batch();
  void look_at_batch();
  // The caller has updated the time.
  bool drive(Look look, std::uint8_t path);
  bool run_round(Look look = Look::kOnce);
  bool run_round_with_errands(Look look, std::uint8_t path);
  void flush_with_errands();
  bool review_crowding();
  // If this returns true, `run_errands` has to follow the round or the flush.
  bool leave_errands() {
    if (!is_crowded() || !tcp_.transport || settlers_ > 0) [[likely]]
      return false;
    tcp_.transport->leave_errands(true);
    return true;
  }
  // Those of the path come first. Returns whether any brought something.
  bool run_errands(std::uint8_t path, unsigned retries);
  bool poll_reactor(Look look);
  unsigned retries_for(Look look) const;
  void flush_now();
  bool timer_is_late() {
    return context_.timers().next_deadline() < timer_deadline_ && background_sleeps_;
  }
  void arm_timer();
  // This leaves the timers to a sleeper that limits its own sleep.
  bool prepare_to_nap();
  bool prepare_to_sleep();
  void extend_shift();
  void set_shift();
  void choose_longest_shift(Time now);
  Duration shift_unit() const;
  void end_shift();
  Status start_background();
  void run_background();
  void check_low_descriptors();
  // The background thread's pause between rounds. Returns whether the tripwire has fired.
  bool rest(bool may_sleep, bool spins);
  void leave_as_last_thread();
  void stand_by();

  LaneLock& mutex_;
  std::function<void()> on_abandoned_;
  Tripwire tripwire_;
  Reactor reactor_;
  Context context_;
  LoopTransport loop_{context_};
  TcpParts tcp_;
  std::unique_ptr<Transport> rdma_;
  AddressWatch address_watch_{context_, reactor_};
  bool hosts_network_ = false;
  int clients_ = 0;

  UniqueFd timer_;
  Watch timer_watch_;
  Time timer_deadline_ = kNever;

  bool batch_is_open_ = false;
  unsigned sends_in_batch_ = 0;
  Time batch_opened_;
  Time last_look_at_batch_;
  static inline thread_local constinit Pace pace_{};
  Duration send_cost_;
  Timer round_timer_{context_.timers(), [] {}};

  unsigned waiters_ = 0;
  bool caller_drives_ = false;
  Crowding crowding_;
  int most_spinners_;  // Besides the thread that has the lock, or the one that drives
  int link_watchers_ = 0;
  int errands_under_way_ = 0;
  int settlers_ = 0;
  bool has_run_errands_ = false;
  bool shares_core_ = false;
  SpinPolicy spin_policy_;
  unsigned quick_empty_calls_ = 0;
  Time last_empty_call_;
  Duration last_wait_{};
  unsigned rounds_left_in_memory_ = 0;
  Time descriptors_asked_;
  UniqueFd driver_wake_;
  // Only the driver reads the descriptor, so that no other thread's round can take its wake. The
  // shift keeps the background thread from spinning on it meanwhile.
  Watch driver_wake_watch_{reactor_, [this](std::uint32_t) { extend_shift(); }};
  const ChangeSignal* driver_waits_for_ = nullptr;

  // The background thread reads these without the lock. They only steer who drives: the lock
  // orders all else, and the thread always runs a round under it before it sleeps again.
  std::atomic<Time> shift_end_;
  std::atomic<Duration> longest_shift_;
  std::atomic<bool> background_sleeps_ = false;
  Time driving_since_;
  ChangeSignal shift_ended_;
  Duration last_yield_{};  // How long the last yield took. Only the background thread uses this.
  bool stopping_ = false;
  bool is_short_of_memory_ = false;
  sigset_t programs_signal_mask_{};
  std::atomic<bool> has_background_started_ = false;
  std::thread background_;
};

}  // namespace librds
