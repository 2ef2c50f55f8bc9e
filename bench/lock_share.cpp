// Preloaded into rds-bench, this finds the share of the time for which librds's shared lock is
// held. It wraps the mutex calls, and a thread of its own samples what they leave. The wrappers
// slow the program down, so no other figure is taken from such a run.
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <thread>

namespace {

constexpr std::chrono::microseconds kTimeBetweenSamples{50};

std::atomic<const pthread_mutex_t*> held = nullptr;
std::atomic<bool> has_ended = false;

template <typename Function>
Function* wrapped(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

// A mailbox's mutex is a robust one, and the lane's is the only plain one on a message's path.
int note_locked(const pthread_mutex_t* mutex, int result) {
  if (result == 0 && mutex->__data.__kind == 0) held.store(mutex, std::memory_order_relaxed);
  return result;
}

class Sampler {
 public:
  Sampler() = default;
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;
  ~Sampler() {
    has_ended = true;
    thread_.join();
    std::printf("{\"lock_share\":%f}\n", samples_ > 0 ? held_samples_ / samples_ : 0);
  }

 private:
  void run() {
    for (; !has_ended; std::this_thread::sleep_for(kTimeBetweenSamples)) {
      ++samples_;
      held_samples_ += held.load(std::memory_order_relaxed) != nullptr ? 1 : 0;
    }
  }

  double samples_ = 0;
  double held_samples_ = 0;
  std::thread thread_{[this] { run(); }};
};

Sampler sampler;

}  // namespace

extern "C" {

[[gnu::visibility("default")]] int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static auto* const lock = wrapped<int(pthread_mutex_t*)>("pthread_mutex_lock");
  return note_locked(mutex, lock(mutex));
}

[[gnu::visibility("default")]] int pthread_mutex_trylock(pthread_mutex_t* mutex) noexcept {
  static auto* const try_lock = wrapped<int(pthread_mutex_t*)>("pthread_mutex_trylock");
  return note_locked(mutex, try_lock(mutex));
}

[[gnu::visibility("default")]] int pthread_mutex_unlock(pthread_mutex_t* mutex) noexcept {
  static auto* const unlock = wrapped<int(pthread_mutex_t*)>("pthread_mutex_unlock");
  if (held.load(std::memory_order_relaxed) == mutex) held.store(nullptr, std::memory_order_relaxed);
  return unlock(mutex);
}
}
