// The lock of the lane, which every call takes unless it has a Shortcut.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

#include "rds/base/types.hpp"

namespace librds {

// A mutex that tells whether a thread waits for it, so that one which spins can stand back.
class LaneLock {
 public:
  void lock() {
    set_held_here(true);
    if (mutex_.try_lock()) return;
    ++waiting_;
    mutex_.lock();
    --waiting_;
  }
  bool try_lock() {
    if (is_held_here()) return false;
    set_held_here(true);
    const bool locked = mutex_.try_lock();
    set_held_here(locked);
    return locked;
  }
  void unlock() {
    mutex_.unlock();
    set_held_here(false);
  }

  // Whether this thread has the lock or is taking it, so that a signal handler must not try.
  static bool is_held_here() { return held_here_.load(std::memory_order_relaxed); }
  bool is_wanted() const { return waiting_.load(std::memory_order_relaxed) > 0; }

  // Marks a call that does without the lock, so that a signal handler treats it like any other.
  struct Bypass : Pinned {
    Bypass() { set_held_here(true); }
    ~Bypass() { set_held_here(false); }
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
    std::construct_at(&mutex_);
    set_held_here(false);
  }

 private:
  friend class Unlocked;

  static void set_held_here(bool held) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    held_here_.store(held, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  static inline thread_local constinit std::atomic<bool> held_here_ = false;
  static inline thread_local constinit bool set_aside_here_ = false;
  static inline thread_local constinit int forks_without_lock_ = 0;
  std::mutex mutex_;
  std::atomic<int> waiting_ = 0;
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
