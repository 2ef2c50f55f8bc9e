// Failures as values: an errno, and words that name the cause and the remedy.
#pragma once

#include <cerrno>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "rds/base/text.hpp"

namespace librds {

class [[nodiscard]] Status {
 public:
  Status() = default;
  // Takes a literal and does not allocate, so that EAGAIN is cheap. A constant made with it is
  // ready before any static constructor runs.
  constexpr Status(int code, const char* literal) : code_(code), text_(literal) {}
  RDS_COLD Status(int code, std::string text)
      : code_(code), owned_(std::make_shared<std::string>(std::move(text))) {}

  bool ok() const { return code_ == 0; }
  int code() const { return code_; }
  const char* text() const { return owned_ ? owned_->c_str() : text_; }

 private:
  int code_ = 0;
  const char* text_ = "";
  std::shared_ptr<const std::string> owned_;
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
  Result(Status failure) : status_(std::move(failure)) {}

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
