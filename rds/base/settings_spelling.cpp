#include "rds/base/settings_spelling.hpp"

#include "rds/base/settings_environment.hpp"

namespace librds::setting {
namespace {

struct Unit {
  std::array<std::string_view, 5> names;
  std::uint64_t worth;
};

constexpr std::uint64_t kSecond = 1'000'000;

constexpr std::array<Unit, 3> kMultiples{{{{"k"}, 1 << 10}, {{"m"}, 1 << 20}, {{"g"}, 1 << 30}}};
constexpr std::array<Unit, 5> kByteUnits{{
    {{"b", "byte", "bytes"}, 1},
    {{"k", "kb", "ki", "kib"}, 1 << 10},
    {{"m", "mb", "mi", "mib"}, 1 << 20},
    {{"g", "gb", "gi", "gib"}, 1 << 30},
    {{"t", "tb", "ti", "tib"}, std::uint64_t{1} << 40},
}};
// Each unit's worth is in microseconds.
constexpr std::array<Unit, 6> kTimeUnits{{
    {{"us", "usec", "\u00b5s", "\u03bcs"}, 1},
    {{"ms", "msec"}, 1000},
    {{"s", "sec", "secs", "second", "seconds"}, kSecond},
    {{"min", "mins", "minute", "minutes"}, 60 * kSecond},
    {{"h", "hr", "hour", "hours"}, 3600 * kSecond},
    {{"d", "day", "days"}, 86'400 * kSecond},
}};

// "1.25 s" is 125 / 100 of the unit "s".
struct Quantity {
  std::uint64_t numerator = 0;
  std::uint64_t denominator = 1;
  std::string_view unit;

  static std::optional<Quantity> parse(std::string_view text) {
    const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
    if (number.empty() || number.back() == '.') return std::nullopt;
    Quantity quantity{.unit = trimmed(text.substr(number.size()))};
    bool in_fraction = false;
    for (const char digit : number) {
      if (digit == '.') {
        if (in_fraction) return std::nullopt;
        in_fraction = true;
      } else if (!append(quantity.numerator, digit) ||
                 (in_fraction && !append(quantity.denominator, '0'))) {
        return std::nullopt;
      }
    }
    // In much of the world a bare 1.000 is a thousand.
    if (in_fraction && quantity.unit.empty()) return std::nullopt;
    return quantity;
  }

  // The numerator, multiplied by the unit's worth. Nothing for an unknown unit or an overflow.
  std::optional<std::uint64_t> scaled_by(std::span<const Unit> units) const {
    if (unit.empty()) return numerator;
    for (const Unit& known : units) {
      if (std::ranges::none_of(known.names, [&](auto name) { return same_word(name, unit); })) {
        continue;
      }
      std::uint64_t product = 0;
      if (!__builtin_mul_overflow(numerator, known.worth, &product)) return product;
    }
    return std::nullopt;
  }

 private:
  static bool append(std::uint64_t& number, char digit) {
    return !__builtin_mul_overflow(number, 10, &number) &&
           !__builtin_add_overflow(number, digit - '0', &number);
  }
};

std::optional<std::uint64_t> divide_exactly(std::optional<std::uint64_t> number,
                                            std::uint64_t divisor) {
  if (!number || *number % divisor != 0) return std::nullopt;
  return *number / divisor;
}

}  // namespace

std::optional<std::uint64_t> parse_count(std::string_view text) {
  const std::optional<Quantity> quantity = Quantity::parse(text);
  if (!quantity) return std::nullopt;
  return divide_exactly(quantity->scaled_by(kMultiples), quantity->denominator);
}

std::optional<std::uint64_t> parse_bytes(std::string_view text) {
  const std::optional<Quantity> quantity = Quantity::parse(text);
  if (!quantity) return std::nullopt;
  const std::optional<std::uint64_t> scaled = quantity->scaled_by(kByteUnits);
  if (!scaled) return std::nullopt;
  return *scaled / quantity->denominator;
}

std::optional<std::uint64_t> parse_time(std::string_view text, std::chrono::microseconds tick) {
  const std::optional<Quantity> quantity = Quantity::parse(text);
  if (!quantity) return std::nullopt;
  if (const std::optional<std::uint64_t> ticks = parse_count(text)) {
    // Whoever types 1.5m means minutes, and must not get something else.
    return quantity->denominator == 1 ? ticks : std::nullopt;
  }
  const std::optional<std::uint64_t> microseconds =
      divide_exactly(quantity->scaled_by(kTimeUnits), quantity->denominator);
  return divide_exactly(microseconds, tick.count());
}

bool has_unit_m(std::string_view text) {
  const std::optional<Quantity> quantity = Quantity::parse(text);
  return quantity && same_word(quantity->unit, "m");
}

// NOLINTNEXTLINE(misc-no-recursion): it goes no deeper than `slips`.
bool is_within_slips(std::string_view typed, std::string_view meant, unsigned slips) {
  while (!typed.empty() && !meant.empty() && upper_case(typed[0]) == upper_case(meant[0])) {
    typed.remove_prefix(1);
    meant.remove_prefix(1);
  }
  if (typed.empty() || meant.empty()) return typed.size() + meant.size() <= slips;
  if (slips-- == 0) return false;
  const bool is_swap = typed.size() >= 2 && meant.size() >= 2 &&
                       upper_case(typed[0]) == upper_case(meant[1]) &&
                       upper_case(typed[1]) == upper_case(meant[0]);
  return is_within_slips(typed.substr(1), meant, slips) ||
         is_within_slips(typed, meant.substr(1), slips) ||
         is_within_slips(typed.substr(1), meant.substr(1), slips) ||
         (is_swap && is_within_slips(typed.substr(2), meant.substr(2), slips));
}

}  // namespace librds::setting
