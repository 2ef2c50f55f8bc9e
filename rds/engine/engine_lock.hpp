// The one lock of the library.
#pragma once

#include <atomic>
#include <mutex>

#include "rds/base/types.hpp"

namespace librds {

// A mutex that tells whether a thread waits for it, so that one which spins can stand back.
class EngineLock {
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
  bool is_wanted() const { return waiting_.load(std::memory_order_relaxed) != 0; }
  // The threads that were waiting do not exist in a forked child.
  void unlock_in_child() {
    waiting_ = 0;
    unlock();
  }

 private:
  static void set_held_here(bool held) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    held_here_.store(held, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  static inline thread_local constinit std::atomic<bool> held_here_ = false;
  std::mutex mutex_;
  std::atomic<int> waiting_ = 0;
};

// Releases a held lock for as long as it lives.
class Unlocked : Pinned {
 public:
  explicit Unlocked(EngineLock& lock) : lock_(lock) { lock_.unlock(); }
  ~Unlocked() { lock_.lock(); }

 private:
  EngineLock& lock_;
};

}  // namespace librds
