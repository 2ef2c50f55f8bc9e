// Part of <rds/rds.hpp>: the library as a whole, with its settings, log and information.
#ifndef LIBRDS_CPP_LIBRARY_HPP
#define LIBRDS_CPP_LIBRARY_HPP

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <rds/cpp/descriptor.hpp>
#include <string>
#include <vector>

namespace rds {

// The version of the library that is loaded, such as "0.2.0".
inline std::string_view version() { return rds_version(); }

// Call this before the first socket. The value wins over the environment, and std::nullopt takes it
// back.
inline void set_setting(const std::string& name, const std::optional<std::string>& value) {
  if (name.find('\0') != std::string::npos || (value && value->find('\0') != std::string::npos)) {
    detail::check(detail::fail(EINVAL, "a setting's name or value contains a NUL"));
  }
  detail::check(rds_set_setting(name.c_str(), value ? value->c_str() : nullptr));
}

enum class LogLevel {
  kError = RDS_LOG_ERROR,
  kWarning = RDS_LOG_WARNING,
  kInfo = RDS_LOG_INFO,
  kDebug = RDS_LOG_DEBUG,
};

// Sends the lines that RDS_LOG lets through to `callback`, or with nullptr to stderr again. It runs
// on any thread, one line at a time, and cannot call librds. What it throws is dropped.
inline void set_log_callback(std::function<void(LogLevel, std::string_view line)> callback) {
  using Callback = decltype(callback);
  rds_log_callback* const forward = [](int level, const char* line, void* user_data) {
    try {
      (*static_cast<Callback*>(user_data))(LogLevel(level), line);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the library is in the middle of its work.
    }
  };
  // The last callback is never destroyed, because the library still logs while the process exits.
  static Callback* installed = nullptr;
  static std::mutex mutex;
  auto next = callback ? std::make_unique<Callback>(std::move(callback)) : nullptr;
  const std::lock_guard lock(mutex);
  detail::check(rds_set_log_callback(next ? forward : nullptr, next.get()));
  delete std::exchange(installed, next.release());
}

// The records of an information option, such as info<rds_info_link>(RDS_INFO_LINKS).
template <typename Record>
std::vector<Record> info(int option) {
  detail::Descriptor socket;
  detail::check(socket.open());
  std::vector<char> bytes;
  socklen_t size = 0;
  int stride = 0;
  do {  // The snapshot can grow between two calls.
    bytes.resize(size *= 2);
    stride = rds_getsockopt(socket.fd(), SOL_RDS, option, bytes.data(), &size);
  } while (stride < 0 && errno == ENOSPC);
  detail::check(stride);
  const auto step = static_cast<std::size_t>(stride);
  std::vector<Record> records(step == 0 ? 0 : size / step);
  for (std::size_t i = 0; i < records.size(); ++i) {
    std::memcpy(&records[i], &bytes[i * step], std::min(step, sizeof(Record)));
  }
  return records;
}

inline std::map<std::string, std::uint64_t> counters() {
  std::map<std::string, std::uint64_t> by_name;
  for (const rds_info_counter& counter : info<rds_info_counter>(RDS_INFO_COUNTERS)) {
    const char* name = reinterpret_cast<const char*>(counter.name);
    by_name[std::string(name, strnlen(name, sizeof counter.name))] = counter.value;
  }
  return by_name;
}

}  // namespace rds

#endif  // LIBRDS_CPP_LIBRARY_HPP
