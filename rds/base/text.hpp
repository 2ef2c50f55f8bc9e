// Joins values into messages. The library links no formatting library, because it runs inside
// programs that may bring another version of it.
#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "rds/base/hints.hpp"

namespace librds {

inline void append_text(std::string& text, std::string_view piece) { text += piece; }

template <std::integral Number>
void append_text(std::string& text, Number number) {
  text += std::to_string(number);
}

template <typename Value>
requires requires(const Value& value) { value.to_string(); }
void append_text(std::string& text, const Value& value) { text += value.to_string(); }

template <typename... Pieces>
RDS_COLD std::string concat(const Pieces&... pieces) {
  std::string text;
  (append_text(text, pieces), ...);
  return text;
}

// The system's words for an errno.
std::string errno_text(int code);

}  // namespace librds
