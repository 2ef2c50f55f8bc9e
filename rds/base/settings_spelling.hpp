// Numbers with units, and slips of the finger, as people type them in settings.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

namespace librds::setting {

// Each takes a decimal number and perhaps a unit, in any letter case. A number with a unit may have
// a fraction. The units k, m and g are powers of 1024 in all three.

std::optional<std::uint64_t> parse_count(std::string_view text);
// Also takes B, KB, KiB and so on up to TiB, all powers of 1024. Part of a byte is dropped.
std::optional<std::uint64_t> parse_bytes(std::string_view text);
// Also takes us, ms, s, min, h and d. The result counts ticks, and so does a number without a unit.
std::optional<std::uint64_t> parse_time(std::string_view text, std::chrono::microseconds tick);

// Whether the unit is a bare m, which in a time looks like minutes.
bool has_unit_m(std::string_view text);

// Whether at most `slips` letters were added, dropped, replaced, or swapped with their neighbour.
// Letter case is ignored.
bool is_within_slips(std::string_view typed, std::string_view meant, unsigned slips);

}  // namespace librds::setting
