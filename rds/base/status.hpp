// Failures as values: an errno, and words that name the cause and the remedy.
#pragma once

#include <cerrno>
#include <memory>
#include <optional>
#include <utility>

#include "rds/base/text.hpp"

namespace librds {

// Making or copying one never allocates. A success, or a failure with a literal, touches only the
// first two fields, which keeps EAGAIN cheap.
class [[nodiscard]] Status {
 public:
  constexpr Status() : Status(0, "") {}
  // A constant made with a literal is ready before any static constructor runs.
  template <std::size_t kSize>
  constexpr Status(int code, const char (&literal)[kSize])
      : code_(code), literal_(literal), unused_() {}
  RDS_COLD Status(int code, std::string_view text) : code_(code), text_(text) {}
  Status(const Status& other) : unused_() { *this = other; }
  Status& operator=(const Status& other) {
    code_ = other.code_;
    literal_ = other.literal_;
    if (literal_ == nullptr && this != &other) copy_text(other.text_);
    return *this;
  }

  bool ok() const { return code_ == 0; }
  int code() const { return code_; }
  const char* text() const { return literal_ != nullptr ? literal_ : text_.c_str(); }

 private:
  struct Unused {};

  RDS_COLD void copy_text(const Text& text) { std::construct_at(&text_, text); }

  int code_ = 0;
  const char* literal_ = nullptr;
  union {
    Unused unused_;
    Text text_;  // If there is no literal.
  };
};

// The failure of the system call just made, as "<what>: <the system's words>".
inline Status system_failure(std::string_view what) {
  const int code = errno;
  return {code, concat(what, ": ", errno_text(code))};
}

template <typename Value>
class [[nodiscard]] Result {
 public:
  Result(Value value) : value_(std::move(value)) {}
  Result(const Status& failure) : status_(failure) {}

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }
  Value& operator*() { return *value_; }
  const Value& operator*() const { return *value_; }
  Value* operator->() { return &*value_; }
  const Value* operator->() const { return &*value_; }

 private:
  std::optional<Value> value_;
  Status status_;
};

}  // namespace librds
