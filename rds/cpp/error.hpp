// Part of <rds/rds.hpp>: how a failure reaches the caller.
#ifndef LIBRDS_CPP_ERROR_HPP
#define LIBRDS_CPP_ERROR_HPP

#include <rds/rds.h>

#include <cerrno>
#include <climits>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace rds {

namespace detail {

// A failure that this layer found itself, and that rds_last_error() knows nothing of. It is the
// thread's last failure until the library reports another.
struct OwnFailure {
  const char* words = nullptr;
  std::size_t library_words_then = 0;
};
inline thread_local OwnFailure own_failure;

inline std::size_t hash_of_library_words() {
  return std::hash<std::string_view>()(rds_last_error());
}

inline const char* last_words() {
  const bool is_own =
      own_failure.words != nullptr && own_failure.library_words_then == hash_of_library_words();
  return is_own ? own_failure.words : rds_last_error();
}

inline std::error_code fail(int code, const char* literal) {
  own_failure = {literal, hash_of_library_words()};
  return {code, std::generic_category()};
}

// The error, if any, that the result of a C call stands for.
inline std::error_code error_of(long result) {
  if (result >= 0) return {};
  own_failure.words = nullptr;
  return {errno, std::generic_category()};
}

inline void check(std::error_code error) {
  if (error) throw std::system_error(error, last_words());
}
inline void check(long result) { check(error_of(result)); }

// Clamps, so that a value too large for an option never wraps to a small one.
template <typename Number>
int saturate(Number number) {
  if (std::in_range<int>(number)) return static_cast<int>(number);
  return number > 0 ? INT_MAX : INT_MIN;
}

}  // namespace detail

// This thread's last failure in words, with the remedy.
inline std::string last_error() { return detail::last_words(); }

}  // namespace rds

#endif  // LIBRDS_CPP_ERROR_HPP
