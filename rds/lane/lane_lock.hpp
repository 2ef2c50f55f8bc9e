// The lock of the lane, which every call takes unless it has a Shortcut.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>

#include "rds/base/race_checker.hpp"
#include "rds/base/types.hpp"

namespace librds {

// A mutex that tells whether a thread waits for it, so that one which spins can stand back. It
// is a futex of our own, because libc's mutex takes ten times the instructions when it is free.
class LaneLock {
 public:
  void lock() {
    Flag& held = held_here_;
    set(held, true);
    if (!take_if_free()) [[unlikely]]
      wait_until_locked();
    holders_flag_ = &held;
  }
  bool try_lock() {
    if (is_held_here()) return false;
    set(held_here_, true);
    const bool locked = take_if_free();
    if (locked) holders_flag_ = &held_here_;
    set(held_here_, locked);
    return locked;
  }
  void unlock() {
    Flag& held = *holders_flag_;
    release();
    set(held, false);
  }

  // Whether this thread has the lock or is taking it, so that a signal handler must not try.
  static bool is_held_here() { return held_here_.load(std::memory_order_relaxed); }
  bool is_wanted() const { return waiting_.load(std::memory_order_relaxed) > 0; }
  bool is_held() const { return state_.load(std::memory_order_relaxed) != kFree; }

  // These four need the lock. Only the program's own threads count as contending.
  void adopt_as_background() { backgrounds_flag_ = holders_flag_; }
  bool was_contended() const { return was_contended_; }
  bool take_contention() { return std::exchange(was_contended_, false); }
  // Lets this many threads spin for the lock before they sleep.
  void allow_spinners(int count) { most_spinners_.store(count, std::memory_order_relaxed); }

  // Marks a call that does without the lock, so that a signal handler treats it like any other.
  struct Bypass : Pinned {
    Bypass() { set(held_here_, true); }
    ~Bypass() { set(held_here_, false); }
  };

  // These surround a fork. A signal handler that has interrupted the library forks without
  // the lock: that is safe, because the child starts a library of its own.
  void lock_for_fork() {
    if (!is_held_here()) return lock();
    ++forks_without_lock_;
  }
  void unlock_in_parent() {
    if (forks_without_lock_ == 0) return unlock();
    --forks_without_lock_;
  }
  // Whether the fork is that of a signal handler which has interrupted a call, awake or asleep.
  static bool fork_has_interrupted_call() { return forks_without_lock_ > 0 || set_aside_here_; }
  void unlock_in_child() {
    // The threads that were waiting, or that held the lock, do not exist in the child.
    waiting_ = spinners_ = stepped_aside_ = 0;
    set_aside_here_ = false;
    if (std::exchange(forks_without_lock_, 0) == 0) return unlock();
    state_ = kFree;
    set(held_here_, false);
  }

 private:
  friend class Unlocked;
  friend class SteppedAside;

  using Flag = std::atomic<bool>;
  // kContended says that a thread may be asleep, so the unlock has to wake one.
  enum State : std::uint32_t { kFree, kHeld, kContended };

  bool take_if_free() {
    State expected = kFree;
    if (!state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire)) return false;
    note_acquired(this);
    return true;
  }
  void release() {
    note_releasing(this);
    if (state_.exchange(kFree, std::memory_order_release) == kContended) [[unlikely]]
      wake_one();
  }
  void wait_until_locked();
  bool spin_until_locked();
  void take_over_wake();
  void note_change_of_hands();
  void wake_one();
  static void set(Flag& flag, bool held) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    flag.store(held, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  static inline thread_local constinit Flag held_here_ = false;
  static inline thread_local constinit bool set_aside_here_ = false;
  static inline thread_local constinit int forks_without_lock_ = 0;
  std::atomic<State> state_ = kFree;
  std::atomic<int> waiting_ = 0;
  Flag* holders_flag_ = nullptr;  // In a shared library it takes a call to find a thread's own.
  const Flag* backgrounds_flag_ = nullptr;
  bool was_contended_ = false;
  std::atomic<bool> is_wake_owed_ = false;
  std::atomic<unsigned> wakes_left_to_others_ = 0;
  std::atomic<int> most_spinners_ = 0;
  std::atomic<int> spinners_ = 0;
  std::atomic<int> stepped_aside_ = 0;
};

// Releases a held lock for work that never blocks. To a signal handler the thread still holds it.
class SteppedAside : Pinned {
 public:
  explicit SteppedAside(LaneLock& lock);
  ~SteppedAside();

 private:
  LaneLock& lock_;
};

// Releases a held lock for as long as it lives.
class Unlocked : Pinned {
 public:
  explicit Unlocked(LaneLock& lock)
      : lock_(lock), was_set_aside_(std::exchange(LaneLock::set_aside_here_, true)) {
    lock_.unlock();
  }
  ~Unlocked() {
    lock_.lock();
    LaneLock::set_aside_here_ = was_set_aside_;
  }

 private:
  LaneLock& lock_;
  bool was_set_aside_;  // True inside a signal handler that has interrupted a call's sleep.
};

}  // namespace librds
