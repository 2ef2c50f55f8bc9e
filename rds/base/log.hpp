// The library's log, rate-limited so that no peer can flood it.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "rds/base/text.hpp"
#include "rds/base/types.hpp"

namespace librds {

enum class LogLevel : std::uint8_t { kOff, kError, kWarning, kInfo, kDebug };

class Log {
 public:
  using Sink = std::function<void(LogLevel, std::string_view line)>;

  // `now` is read at each line, and has to outlive the log.
  Log(LogLevel level, Sink sink, const Time& now)
      : level_(level), sink_(std::move(sink)), now_(&now) {}

  void set_sink(Sink sink) { sink_ = std::move(sink); }

  // The program's own destination for the lines of every log in the process, in place of its sink.
  struct Diversion {
    void (*callback)(int level, const char* line, void* user_data);  // Null for none
    void* user_data;
  };
  // The caller holds the lock under which lines are written.
  static void divert_all(Diversion diversion) { diversion_ = diversion; }

  void error(const auto&... pieces) { line(LogLevel::kError, pieces...); }
  void warning(const auto&... pieces) { line(LogLevel::kWarning, pieces...); }
  void info(const auto&... pieces) { line(LogLevel::kInfo, pieces...); }
  void debug(const auto&... pieces) { line(LogLevel::kDebug, pieces...); }
  bool shows(LogLevel level) const { return level <= level_; }

 private:
  void line(LogLevel level, const auto&... pieces) {
    if (shows(level) && admit(level)) write(level, concat(pieces...));
  }
  bool admit(LogLevel level);
  void write(LogLevel level, const Text& text);

  static inline constinit Diversion diversion_{};

  LogLevel level_;
  Sink sink_;
  const Time* now_;
  Time window_end_;
  unsigned lines_in_window_ = 0;
};

void log_to_stderr(LogLevel level, std::string_view line);

}  // namespace librds
