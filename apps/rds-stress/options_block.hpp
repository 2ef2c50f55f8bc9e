// The parameters as they cross the control connection, in the three forms of Oracle's rds-stress:
// short; versioned, which adds the TOS; and IPv6, which adds the long addresses to that.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "apps/rds-stress/parameters.hpp"

namespace librds::tools::stress {

inline constexpr std::size_t kVersionFieldSize = 16;

// The shortest form that holds the parameters. Oracle's passive side understands the longer two
// only if `version` is exactly its own.
std::vector<std::byte> encode_options_block(const Parameters& parameters, std::string_view version);

// The size of the block that starts with this byte, on a control connection of that family.
std::size_t options_block_size(std::byte first, bool ipv6);

// Whether the active side will send its options again as JSON, as Oracle's does for its newest
// flags.
bool asks_for_json(std::span<const std::byte> block);

// `block` has the size that options_block_size gave.
Parameters decode_options_block(std::span<const std::byte> block);

}  // namespace librds::tools::stress
