// Joins values into messages without allocating, so that a failure can be described when memory has
// run out. The library links no formatting library, because it runs inside programs that may bring
// another version of it.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

#include "rds/base/hints.hpp"

namespace librds {

// A line of at most kCapacity bytes. What does not fit is cut off.
template <std::size_t kCapacity>
class BoundedText {
 public:
  BoundedText() { letters_[0] = '\0'; }
  BoundedText(std::string_view text) { *this = text; }
  BoundedText(const BoundedText& other) { *this = other.view(); }
  BoundedText& operator=(const BoundedText& other) {
    if (this != &other) *this = other.view();
    return *this;
  }
  BoundedText& operator=(std::string_view text) {
    size_ = 0;
    return *this += text;
  }
  BoundedText& operator+=(std::string_view more) {
    size_ += more.copy(&letters_[size_], kCapacity - size_);
    letters_[size_] = '\0';
    return *this;
  }

  bool empty() const { return size_ == 0; }
  const char* c_str() const { return letters_.data(); }
  std::string_view view() const { return {letters_.data(), size_}; }
  operator std::string_view() const { return view(); }
  operator std::string() const { return std::string(view()); }

  friend bool operator==(const BoundedText& a, std::string_view b) { return a.view() == b; }
  template <typename Traits>
  friend auto& operator<<(std::basic_ostream<char, Traits>& stream, const BoundedText& text) {
    return stream << text.view();
  }

 private:
  std::uint16_t size_ = 0;
  std::array<char, kCapacity + 1> letters_;
};

// A Text is as long as what rds_last_error can return.
using Text = BoundedText<511>;

inline void append_text(Text& text, std::string_view piece) { text += piece; }

template <std::integral Number>
void append_text(Text& text, Number number) {
  std::array<char, 24> digits;
  // The plus makes a number of a bool or a char.
  text += {digits.data(), std::to_chars(digits.begin(), digits.end(), +number).ptr};
}

template <typename Value>
requires requires(const Value& value) { value.to_string(); }
void append_text(Text& text, const Value& value) { text += value.to_string(); }

template <typename... Pieces>
RDS_COLD Text concat(const Pieces&... pieces) {
  Text text;
  (append_text(text, pieces), ...);
  return text;
}

// The system's words for an errno.
Text errno_text(int code);

}  // namespace librds
