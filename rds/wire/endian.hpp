// Big-endian integers at any alignment.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstring>

namespace librds::wire {

template <std::unsigned_integral Number>
constexpr Number big_endian(Number number) {
  if constexpr (std::endian::native == std::endian::big || sizeof number == 1) {
    return number;
  } else if constexpr (sizeof number == 2) {
    return __builtin_bswap16(number);
  } else if constexpr (sizeof number == 4) {
    return __builtin_bswap32(number);
  } else {
    return __builtin_bswap64(number);
  }
}

template <std::unsigned_integral Number>
Number load(const std::byte* from) {
  Number number = 0;
  std::memcpy(&number, from, sizeof number);
  return big_endian(number);
}

template <std::unsigned_integral Number>
void store(std::byte* to, Number number) {
  number = big_endian(number);
  std::memcpy(to, &number, sizeof number);
}

}  // namespace librds::wire
