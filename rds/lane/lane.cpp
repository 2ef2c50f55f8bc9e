#include "rds/lane/lane.hpp"

#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "rds/base/allocation.hpp"
#include "rds/io/clock.hpp"
#include "rds/io/process.hpp"
#include "rds/io/signals.hpp"

namespace librds {
namespace {

using namespace std::chrono_literals;

// This many sends go out one by one before a batch opens, so a short burst is never delayed.
constexpr unsigned kSendsBeforeBatching = 3;
constexpr Duration kLeastSendCost = 2us;
constexpr Duration kMostSendCost = 1ms;
constexpr std::size_t kSmallSend = 2048;

// The shift grows with the time that callers have been driving, because each lapse that the
// background thread checks for takes a core from them. It is also how long a batch, or another
// thread's message, can wait; so it grows furthest while one thread is in a dialogue.
constexpr Duration kShortestShift = 50us;
constexpr int kLongestShiftFactor = 10;
constexpr int kDialogueShiftFactor = 80;
constexpr Duration kQuietBeforeDialogue = 20ms;
// On a machine so slow that this many sends outlast the shortest shift, all shifts scale up.
constexpr int kSendsPerShift = 3;

// A caller whose empty calls follow each other this closely, this often, is spinning.
constexpr Duration kSpinningGap = 10us;
constexpr unsigned kSpinningCalls = 16;

// Reading a stream again costs a third of a whole round, so a message is found that much sooner.
constexpr unsigned kRetriesInSpin = 15;
// While its work comes from memory, a spinning thread asks the descriptors only this often. Their
// system call takes longer than all the rest of a round.
constexpr unsigned kRoundsInMemory = 15;
constexpr Duration kTimeInMemory = 1ms;
// Threads that each read a link of their own leave the other descriptors for this long.
constexpr Duration kTimeAtLinks = 200us;
constexpr Duration kLongPause = 50ms;

// No event tells that the program's last thread has ended, so the background thread has to look.
constexpr std::chrono::milliseconds kTimeBetweenLooks = 500ms;
// What failed for lack of memory is usually ready again at once.
constexpr Duration kPauseWithoutMemory = 2ms;

Context::Start starting_point() {
  Context::Start start{clock_now(), wall_clock_now()};
  if (::getrandom(&start.seed, sizeof start.seed, GRND_NONBLOCK) != sizeof start.seed) {
    start.seed = start.wall_time.count() ^ ::getpid();
  }
  return start;
}

}  // namespace

Lane::Lane(Settings settings, LaneLock& mutex, std::function<void()> on_abandoned)
    : mutex_(mutex),
      on_abandoned_(std::move(on_abandoned)),
      context_(std::move(settings), starting_point(), log_to_stderr),
      timer_watch_(reactor_,
                   [this](std::uint32_t) {
                     eventfd_t expirations = 0;
                     ::eventfd_read(timer_.get(), &expirations);
                     timer_deadline_ = kNever;
                   }),
      send_cost_(kLeastSendCost),
      // Other threads may have processors that the main one has not.
      most_spinners_(std::max(count_processors() - 1, 1)),
      longest_shift_(kLongestShiftFactor * kShortestShift) {
  context_.add_transport(TransportKind::kLoop, loop_);
}

Result<std::unique_ptr<Lane>> Lane::start(Settings settings, LaneLock& mutex,
                                          std::function<void()> on_abandoned) {
  std::unique_ptr<Lane> lane(new Lane(std::move(settings), mutex, std::move(on_abandoned)));
  if (Status opened = lane->open(); !opened.ok()) return opened;
  return lane;
}

Status Lane::open() {
  const StandardNumbersReserved reserved;
  if (Status opened = tripwire_.open(); !opened.ok()) return opened;
  if (Status opened = reactor_.open(); !opened.ok()) return opened;
  timer_ = UniqueFd(::timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
  if (!timer_) return system_failure("cannot create a timer");
  driver_wake_ = UniqueFd(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  if (!driver_wake_) return system_failure("cannot create an eventfd");
  if (Status watched = timer_watch_.start(timer_.get(), EPOLLIN); !watched.ok()) return watched;
  if (Status watched = driver_wake_watch_.start(driver_wake_.get(), EPOLLIN); !watched.ok()) {
    return watched;
  }
  return start_background();
}

Status Lane::start_background() {
  const BlockedSignals inherited_by_thread;
  programs_signal_mask_ = inherited_by_thread.mask_before();
  try {
    has_background_started_ = false;
    background_ = std::thread([this] { run_background(); });
  } catch (const std::system_error& error) {
    return {ENOMEM, concat("cannot start the background thread: ", error.what())};
  }
  // A thread takes locks of libc or a sanitizer while it starts, which a fork must not copy.
  has_background_started_.wait(false);
  return {};
}

void Lane::stop_background() {
  if (!background_.joinable()) return;
  stopping_ = true;
  end_shift();
  round_timer_.start(Duration::zero());
  arm_timer();
  const Unlocked unlocked(mutex_);
  background_.join();
}

Lane::~Lane() {
  stop_background();
  context_.remove_nodes();
}

void Lane::check_descriptors() {
  if (library_descriptors_were_closed()) abandon();
}

// The tripwire has a high number, so it misses a close of the low ones alone.
void Lane::check_low_descriptors() {
  if (library_has_low_descriptors()) [[unlikely]]
    check_descriptors();
}

void Lane::abandon() {
  if (is_abandoned()) return;
  abandon_library_descriptors();
  if (!context_.nodes().empty()) {
    context_.log().warning(
        "the program has closed descriptors that belong to librds, so the sockets that it hosted "
        "have ended, with any unacknowledged messages; close in bulk before the first rds_socket");
  }
  end_shift();
  on_abandoned_();
}

void Lane::note_shortage() {
  ++context_.counters().recv_no_memory;
  is_short_of_memory_ = true;
  ensure_round();
}

Status Lane::prepare_to_host() {
  if (hosts_network_ || settings().transport == TransportMode::kLoop) return {};
  if (settings().transport != TransportMode::kRdma && !tcp_.transport) {
    Result<TcpParts> tcp = make_tcp_transport(context_, reactor_);
    if (!tcp.ok()) return tcp.status();
    tcp_ = std::move(*tcp);
    context_.add_transport(TransportKind::kTcp, *tcp_.transport);
  }
#ifdef RDS_HAVE_RDMA
  rdma_ = make_rdma_transport(context_, reactor_);
  context_.add_transport(TransportKind::kRdma, *rdma_);
#endif
  // A sandbox may forbid this, which is no reason not to host.
  if (const Status watched = address_watch_.start(); !watched.ok()) {
    context_.log().warning(watched.text(), "; librds will not notice if one leaves");
  }
  hosts_network_ = true;
  return {};
}

void Lane::update_time() { context_.set_time(clock_now()); }

bool Lane::step() {
  update_time();
  return run_round();
}

void Lane::look() {
  update_time();
  run_round_with_errands(Look::kOnce, pace_.path);
}

bool Lane::poll_reactor(Look look) {
  const Duration unasked = context_.now() - descriptors_asked_;
  const bool stays_in_memory =
      look == Look::kBeforeSleep ||
      (look == Look::kSpinning && reactor_.finds_work_in_memory() && unasked < kTimeInMemory);
  if (stays_in_memory && rounds_left_in_memory_ > 0) {
    --rounds_left_in_memory_;
    return reactor_.poll_sources();
  }
  if (look == Look::kAtLink && unasked < kTimeAtLinks) return reactor_.poll_sources();
  rounds_left_in_memory_ = kRoundsInMemory;
  descriptors_asked_ = context_.now();
  return reactor_.poll(crowding_.is_crowded() ? 0 : retries_for(look));
}

unsigned Lane::retries_for(Look look) const {
  return (look == Look::kSpinning || look == Look::kAtLink) && !shares_core_ ? kRetriesInSpin : 0;
}

bool Lane::run_round_with_errands(Look look, std::uint8_t path) {
  // After a long pause the timers must not fire before what has come meanwhile is read.
  const bool has_errands = context_.now() - descriptors_asked_ < kLongPause && leave_errands();
  const bool worked = run_round(look);
  return (has_errands && run_errands(path, retries_for(look))) || worked;
}

void Lane::flush_with_errands() {
  const bool has_errands = leave_errands();
  flush();
  if (has_errands) run_errands(pace_.path, 0);
}

bool Lane::run_round(Look look) {
  // What is batched goes first: the answer that this round hopes for may depend on it.
  if (batch_is_open_) flush();
  check_low_descriptors();
  if (is_abandoned()) return false;
  const bool worked = poll_reactor(look);
  if (reactor_.was_closed()) {
    abandon();
    return false;
  }
  if (!try_allocating([this] { context_.fire_timers(); })) note_shortage();
  if (reactor_.take_shortage()) note_shortage();
  if (worked) ensure_round();
  flush();
  return worked;
}

void Lane::ensure_round() {
  if (!background_sleeps_ || round_timer_.running()) return;
  round_timer_.start(kShortestShift);
  arm_timer();
}

void Lane::flush() {
  batch_is_open_ = false;
  if (context_.has_work()) check_low_descriptors();
  if (is_abandoned()) return;
  if (!try_allocating([this] { context_.flush(); })) note_shortage();
  if (timer_is_late()) arm_timer();
}

void Lane::flush_now() {
  update_time();
  flush();
}

RDS_HOT bool Lane::drive(Look look, std::uint8_t path) {
  // The round gets the longest shift: it can be long, and the background thread would only queue up
  // for the lock meanwhile.
  if (context_.now() > shift_end_.load(std::memory_order_relaxed)) driving_since_ = context_.now();
  shift_end_.store(context_.now() + longest_shift_.load(std::memory_order_relaxed),
                   std::memory_order_relaxed);
  const bool had_work = context_.has_work();
  const bool worked = run_round_with_errands(look, path) || had_work;
  if (worked) update_time();
  set_shift();
  return worked;
}

void Lane::look_at_batch() {
  update_time();
  const Time now = context_.now();
  const bool is_quick = now - last_look_at_batch_ <= kSendsPerLook * send_cost_;
  if (batch_is_due() || !is_quick ||
      now - batch_opened_ >= longest_shift_.load(std::memory_order_relaxed)) {
    // A caller that only sends collects the acks too, or it would fight the background thread.
    drive();
  } else {
    extend_shift();
  }
  pace_.last_send_end = last_look_at_batch_ = context_.now();
}

void Lane::send_or_open_batch() {
  const Time start = context_.now();
  Pace& pace = pace_;
  pace.path = context_.batch().last_path;
  // Among other threads, a send may have waited for the lock, or had its batch ended by another.
  const Duration longest_gap =
      crowding_.is_crowded() && pace.quick_sends > 0 ? kSendsPerLook * send_cost_ : send_cost_;
  pace.quick_sends = start - pace.last_send_end <= longest_gap ? pace.quick_sends + 1 : 0;
  if (pace.quick_sends >= kSendsBeforeBatching && hosts_network_) {
    pace.last_send_end = last_look_at_batch_ = batch_opened_ = start;
    sends_in_batch_ = 0;
    if (batch_is_due()) return look_at_batch();
    batch_is_open_ = true;
    choose_longest_shift(start);
    if (start < shift_end_.load(std::memory_order_relaxed)) set_shift();
    return ensure_round();
  }
  const bool is_typical = context_.batch().bytes <= kSmallSend;
  flush_with_errands();
  pace.last_send_end = clock_now();
  if (is_typical) {
    // One send that was preempted must not move the estimate far.
    const Duration cost = std::min(pace.last_send_end - start, 4 * send_cost_);
    send_cost_ = std::clamp((3 * send_cost_ + cost) / 4, kLeastSendCost, kMostSendCost);
  }
}

void Lane::arm_timer() {
  const Time deadline = context_.timers().next_deadline();
  if (deadline >= timer_deadline_) return;
  timer_deadline_ = deadline;
  const itimerspec setting{{}, to_timespec(deadline.time_since_epoch())};
  ::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

bool Lane::prepare_to_nap() {
  bool may_sleep = false;
  if (is_abandoned()) return false;
  if (!try_allocating([&] { may_sleep = reactor_.prepare_to_sleep(); })) note_shortage();
  return may_sleep && !context_.has_work() && !batch_is_open_;
}

bool Lane::prepare_to_sleep() {
  if (!prepare_to_nap()) return false;
  arm_timer();
  return true;
}

Duration Lane::shift_unit() const { return std::max(kShortestShift, kSendsPerShift * send_cost_); }

void Lane::choose_longest_shift(Time now) {
  const bool is_dialogue = waiters_ == 1 && now - batch_opened_ >= kQuietBeforeDialogue;
  const Duration longest =
      std::max(is_dialogue ? kDialogueShiftFactor * kShortestShift : Duration::zero(),
               kLongestShiftFactor * shift_unit());
  const Duration before = longest_shift_.load(std::memory_order_relaxed);
  if (longest == before) return;
  longest_shift_ = longest;
  // The background thread may be sleeping out the longer shift.
  if (2 * longest < before) shift_ended_.notify();
}

void Lane::extend_shift() {
  if (context_.now() > shift_end_.load(std::memory_order_relaxed)) driving_since_ = context_.now();
  set_shift();
}

void Lane::set_shift() {
  const Time now = context_.now();
  const Duration longest = longest_shift_.load(std::memory_order_relaxed);
  const Duration shortest = std::min(shift_unit(), longest);
  shift_end_.store(now + std::clamp((now - driving_since_) / 2, shortest, longest),
                   std::memory_order_relaxed);
}

void Lane::end_shift() {
  if (shift_end_.load(std::memory_order_relaxed) == Time()) return;
  shift_end_ = Time();
  shift_ended_.notify();
}

void Lane::handle_empty_call() {
  const Time now = context_.now();
  quick_empty_calls_ = now - last_empty_call_ <= kSpinningGap ? quick_empty_calls_ + 1 : 0;
  last_empty_call_ = now;
  if (quick_empty_calls_ >= kSpinningCalls) {
    extend_shift();
  } else if (!caller_drives_) {
    end_shift();
  }
}

void Lane::wake_driver(const ChangeSignal& signal) {
  if (driver_waits_for_ != &signal) return;
  driver_waits_for_ = nullptr;
  ::eventfd_write(driver_wake_.get(), 1);
}

void Lane::stand_by() {
  for (;;) {
    const std::uint32_t seen = shift_ended_.count();
    const Time now = clock_now();
    const Time end = shift_end_;
    if (end <= now) return;
    shift_ended_.sleep(seen, std::min(end, now + longest_shift_.load()));
  }
}

bool Lane::rest(bool may_sleep, bool spins) {
  const bool pauses = std::exchange(is_short_of_memory_, false);
  std::array<pollfd, 2> fds{{{reactor_.descriptor(), POLLIN, 0}, {tripwire_.descriptor(), 0, 0}}};
  background_sleeps_ = may_sleep && !pauses;

  const Unlocked unlocked(mutex_);
  if (pauses) {
    std::this_thread::sleep_for(kPauseWithoutMemory);
  } else if (may_sleep) {
    if (::poll(fds.data(), fds.size(), kTimeBetweenLooks.count()) < 0 && errno == EINVAL) {
      // A sandbox has set the limit on descriptors too low for poll. This consumes nothing either.
      epoll_event ready{};
      ::epoll_wait(fds[0].fd, &ready, 1, kTimeBetweenLooks.count());
    }
  } else {
    const Time start = clock_now();
    std::this_thread::yield();
    if (spins) last_yield_ = clock_now() - start;
  }
  background_sleeps_ = false;
  if (fds[1].revents != 0) return true;
  stand_by();
  return false;
}

// When a process's last thread returns, libc calls exit on it. The exit handlers may still send and
// wait, so the first of them starts another background thread.
void Lane::leave_as_last_thread() {
  static Lane* exiting = nullptr;
  exiting = this;
  static_cast<void>(std::atexit([] {
    const std::lock_guard lock(exiting->mutex_);
    static_cast<void>(or_no_memory([] { return exiting->start_background(); }));
  }));
}

void Lane::run_background() {
  ::pthread_setname_np(::pthread_self(), "librds");
  has_background_started_ = true;
  has_background_started_.notify_one();
  std::unique_lock lock(mutex_);
  mutex_.adopt_as_background();
  Time last_work;
  Time next_look = clock_now() + kTimeBetweenLooks;
  bool is_last = false;
  while (!stopping_ && !is_abandoned() && !is_last) {
    bool may_sleep = false;
    bool spins = false;
    update_time();
    if (context_.now() >= next_look) {
      next_look = context_.now() + kTimeBetweenLooks;
      check_descriptors();
      is_last = is_last_thread();
      continue;
    }
    // A caller may have begun to drive while this thread waited for the lock.
    if (context_.now() >= shift_end_.load()) {
      if (run_round_with_errands(Look::kOnce, 0)) last_work = context_.now();
      const Time now = context_.now();
      spin_policy_.handle_look(now, std::exchange(last_yield_, {}));
      spins =
          clients_ > 0 && now - last_work < settings().spin && spin_policy_.has_time_to_lose(now);
      may_sleep = !spins && prepare_to_sleep();
    }
    if (rest(may_sleep, spins) && !stopping_) abandon();
  }
  if (stopping_) return;
  background_.detach();
  if (!is_last) return;
  if (!is_abandoned()) leave_as_last_thread();
  lock.unlock();
  ::pthread_sigmask(SIG_SETMASK, &programs_signal_mask_, nullptr);
}

}  // namespace librds
