#include "rds/base/log.hpp"

#include <poll.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace librds {
namespace {

constexpr std::chrono::seconds kWindow{5};
constexpr unsigned kLinesPerWindow = 10;

}  // namespace

bool Log::admit(LogLevel level) {
  // Whoever asks for more than warnings wants to see everything.
  if (level_ > LogLevel::kWarning) return true;
  if (*now_ >= window_end_) {
    window_end_ = *now_ + kWindow;
    lines_in_window_ = 0;
  }
  if (lines_in_window_ > kLinesPerWindow) return false;
  if (++lines_in_window_ <= kLinesPerWindow) return true;
  write(level,
        concat("further warnings are suppressed for a few seconds; RDS_LOG=info shows them all"));
  return false;
}

void Log::write(LogLevel level, const Text& text) {
  if (diversion_.callback == nullptr) return sink_(level, text);
  const int saved = errno;
  diversion_.callback(static_cast<int>(level), text.c_str(), diversion_.user_data);
  errno = saved;
}

void log_to_stderr(LogLevel level, std::string_view line) {
  static constexpr std::array kNames{"", "error", "warning", "info", "debug"};
  // A closed pipe would raise SIGPIPE in the application, and a full one would stall every peer.
  pollfd target{STDERR_FILENO, POLLOUT, 0};
  if (::poll(&target, 1, 0) != 1 || target.revents != POLLOUT) return;
  const Text start = concat("librds: ", kNames[static_cast<int>(level)], ": ");
  const auto piece = [](std::string_view text) {
    return iovec{const_cast<char*>(text.data()), text.size()};
  };
  const std::array pieces{piece(start), piece(line), piece("\n")};
  [[maybe_unused]] const ssize_t written = ::writev(STDERR_FILENO, pieces.data(), pieces.size());
}

}  // namespace librds
