// Lets threads, of any process that shares the memory, sleep until something has changed.
#pragma once

#include <atomic>
#include <cstdint>

#include "rds/base/types.hpp"
#include "rds/io/cancellation.hpp"

namespace librds {

class ChangeSignal {
 public:
  // Receivers sleep through what gives them nothing to read, such as the acks for another thread's
  // sends. A signal that found one awake would not interrupt it.
  enum class Sleepers : std::uint8_t {
    kReceivers = 1,
    kOthers = 2,
    kAll = 3,
    kOthersAndOneReceiver = 6
  };

  // Read this before looking at the state, and pass it to `sleep`.
  std::uint32_t count() const { return count_.load(); }
  void notify(Sleepers woken = Sleepers::kAll);
  // A receiver that leaves something to read passes its wake on with this.
  bool has_sleeping_receivers() const { return sleeping_receivers_.load() != 0; }
  // Wakes every sleeper, even if a process has died in the middle of `notify`.
  void wake_all() {
    sleepers_ = static_cast<std::uint32_t>(Sleepers::kAll);
    notify();
  }

  // May return early. False if a signal handler interrupted it; without a deadline the kernel
  // restarts the sleep after a handler that has SA_RESTART.
  bool sleep(std::uint32_t seen, Time deadline, Sleepers among = Sleepers::kOthers,
             Cancellable cancellable = Cancellable::kNo);

 private:
  // `notify` writes the count and then reads the flags, and `sleep` does the reverse.
  std::atomic<std::uint32_t> count_ = 0;
  std::atomic<std::uint32_t> sleepers_ = 0;
  // This count stays too high after a sleeper has been killed, which only costs system calls.
  std::atomic<std::uint32_t> sleeping_receivers_ = 0;
};

inline ChangeSignal::Sleepers sleepers_to_wake(bool is_readable) {
  return is_readable ? ChangeSignal::Sleepers::kOthersAndOneReceiver
                     : ChangeSignal::Sleepers::kOthers;
}

}  // namespace librds
