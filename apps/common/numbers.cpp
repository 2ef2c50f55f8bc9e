#include "apps/common/numbers.hpp"

#include <charconv>
#include <cmath>

namespace librds::tools {
namespace {

std::optional<double> seconds_per(std::string_view unit) {
  if (unit.empty() || unit == "s" || unit == "sec") return 1;
  if (unit == "ms" || unit == "msec") return 1e-3;
  if (unit == "us" || unit == "usec") return 1e-6;
  return std::nullopt;
}

}  // namespace

std::optional<std::uint64_t> parse_number(std::string_view text) {
  int base = text.starts_with('0') ? 8 : 10;
  if (text.starts_with("0x") || text.starts_with("0X")) {
    base = 16;
    text.remove_prefix(2);
  }
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  if (error != std::errc{}) return std::nullopt;

  const std::string_view suffix = text.substr(end - text.data());
  if (suffix.empty()) return number;
  const std::size_t place = std::string_view("kKmMgG").find(suffix[0]);
  if (suffix.size() != 1 || place == std::string_view::npos) return std::nullopt;
  const std::size_t shift = 10 * (place / 2 + 1);
  if (number > (UINT64_MAX >> shift)) return std::nullopt;
  return number << shift;
}

std::optional<Duration> parse_duration(std::string_view text) {
  constexpr double kYearSeconds = 366 * 86'400;
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), number, std::chars_format::fixed);
  if (error != std::errc{}) return std::nullopt;
  const std::optional<double> unit = seconds_per(text.substr(end - text.data()));
  if (!unit) return std::nullopt;
  const double seconds = number * *unit;
  if (std::isnan(seconds) || seconds < 0 || seconds > kYearSeconds) return std::nullopt;
  return Duration(std::llround(seconds * 1e9));
}

}  // namespace librds::tools
