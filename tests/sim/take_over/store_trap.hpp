// Kills a simulated process between any two of its writes to shared state, in the library's
// ordinary code.
//
// The linker routes mmap through here, so the trap knows the process's shared mappings. While it is
// armed they are read-only, and each store faults and is then run as a single step. The system
// calls that change a memory file or a descriptor count as writes too.
//
// A dead process still runs to the end of its step, and is then destroyed. It leaves no trace,
// because each page that it writes to first becomes private, and those system calls are skipped.
#pragma once

#include <atomic>
#include <csignal>
#include <functional>
#include <utility>
#include <vector>

#include "rds/base/types.hpp"

namespace librds::sim {

class StoreTrap : Pinned {
 public:
#ifdef __x86_64__
  static constexpr bool kIsAvailable = true;
#else
  static constexpr bool kIsAvailable = false;  // A program cannot single-step itself.
#endif

  // Both are called in the middle of the process's code, and must not throw. The first runs other
  // processes, before each write of an armed one.
  StoreTrap(std::function<void()> before_write, std::function<void()> on_death);

  // Runs code of the process that has this trap.
  auto operator()(auto call) {
    const Scope scope(this);
    return call();
  }

  // The process dies in place of the write that follows so many more.
  void arm(unsigned writes);
  void disarm();
  void kill_now();
  bool is_armed() const { return state_ == State::kArmed; }
  bool is_dead() const { return state_ == State::kDead; }

  // Of all runs so far: the instructions that were seen to store, and those that a death preceded.
  static std::size_t instructions_seen();
  static std::size_t instructions_killed_at();

  // For the wrappers of system calls. Null while the simulator's own code runs.
  static StoreTrap* running() { return running_; }
  void add_mapping(MutableBytes bytes);
  void remove_mapping(const void* start);
  // False if the process is dead by then.
  bool admit_write();

 private:
  enum class State : std::uint8_t { kFree, kArmed, kDead };

  class Scope : Pinned {
   public:
    explicit Scope(StoreTrap* trap) : outer_(std::exchange(running_, trap)) {
      std::atomic_signal_fence(std::memory_order_seq_cst);
    }
    ~Scope() {
      std::atomic_signal_fence(std::memory_order_seq_cst);
      running_ = outer_;
    }

   private:
    StoreTrap* outer_;
  };

  static void handle_fault(int signal, siginfo_t* fault, void* context);
  static void handle_step(int signal, siginfo_t* step, void* context);
  void set_state(State state);

  static inline StoreTrap* running_ = nullptr;
  std::function<void()> before_write_;
  std::function<void()> on_death_;
  State state_ = State::kFree;
  unsigned writes_left_ = 0;
  std::vector<MutableBytes> mappings_;
  MutableBytes opened_;  // Writable for one instruction
};

}  // namespace librds::sim
