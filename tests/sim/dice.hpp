// Every choice of a run comes from its seed, and is the same with any compiler and library.
//
// C++ leaves the order of a call's arguments open, so roll at most once among them.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "rds/base/types.hpp"

namespace librds::sim {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : state_(seed * 0xd1342543de82ef95) {}

  std::uint64_t roll() {
    std::uint64_t value = state_ += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
  }

  std::uint32_t below(std::uint64_t limit) { return static_cast<std::uint32_t>(roll() % limit); }
  std::uint32_t between(std::uint32_t least, std::uint32_t most) {
    return least + below(most - least + 1);
  }
  bool chance(unsigned percent) { return below(100) < percent; }
  Duration up_to(Duration most) { return Duration(roll() % (most.count() + 1)); }

  template <typename Value>
  Value one_of(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }

 private:
  std::uint64_t state_;
};

}  // namespace librds::sim
