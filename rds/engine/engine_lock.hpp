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
    if (mutex_.try_lock()) return;
    ++waiting_;
    mutex_.lock();
    --waiting_;
  }
  bool try_lock() { return mutex_.try_lock(); }
  void unlock() { mutex_.unlock(); }

  // For the preload library, which asks glibc who holds it.
  auto native_handle() { return mutex_.native_handle(); }
  bool is_wanted() const { return waiting_.load(std::memory_order_relaxed) != 0; }
  // The threads that were waiting do not exist in a forked child.
  void unlock_in_child() {
    waiting_ = 0;
    unlock();
  }

 private:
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
