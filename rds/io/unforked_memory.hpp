// Keeps shared memory out of a forked child, which must never act on its parent's rings.
#pragma once

#include <utility>

#include "rds/base/types.hpp"

namespace librds {

// It does not own the memory. Creating and destroying one needs the lane's lock.
class UnforkedMemory {
 public:
  // Makes the zeros that replace the memory fit for the call that goes on with them.
  using Repair = void (*)(MutableBytes zeros);

  explicit UnforkedMemory(MutableBytes bytes = {}, Repair repair = nullptr);
  UnforkedMemory(UnforkedMemory&& other) noexcept : UnforkedMemory() { *this = std::move(other); }
  UnforkedMemory& operator=(UnforkedMemory&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(repair_, other.repair_);
    return *this;
  }
  ~UnforkedMemory();

  MutableBytes bytes() const { return bytes_; }

  // For a child that a signal handler has forked, which may return into a call that uses such
  // memory. Puts private zeros in its place, so that the call ends without a crash and without any
  // effect.
  static void replace_all_in_child();

 private:
  // The list is made by hand, because it has to outlive the process's static destructors.
  static inline UnforkedMemory* newest_ = nullptr;
  UnforkedMemory* older_ = newest_;
  UnforkedMemory* newer_ = nullptr;
  MutableBytes bytes_;
  Repair repair_;
};

}  // namespace librds
