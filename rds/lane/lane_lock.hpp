// The lock of the lane, which every call takes unless it has a Shortcut.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>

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
      sleep_until_locked();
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
    if (state_.exchange(kFree, std::memory_order_release) == kContended) [[unlikely]]
      wake_one();
    set(held, false);
  }

  // Whether this thread has the lock or is taking it, so that a signal handler must not try.
  static bool is_held_here() { return held_here_.load(std::memory_order_relaxed); }
  bool is_wanted() const { return waiting_.load(std::memory_order_relaxed) > 0; }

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
    waiting_ = 0;
    set_aside_here_ = false;
    if (std::exchange(forks_without_lock_, 0) == 0) return unlock();
    state_ = kFree;
    set(held_here_, false);
  }

 private:
  friend class Unlocked;

  using Flag = std::atomic<bool>;
  // kContended says that a thread may be asleep, so the unlock has to wake one.
  enum State : std::uint32_t { kFree, kHeld, kContended };

  bool take_if_free() {
    State expected = kFree;
    return state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire);
  }
  void sleep_until_locked();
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
