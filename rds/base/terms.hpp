// The settings that protect a process from the network. Only the host of an address applies them,
// so a process uses a host, or is followed by one, only if that meets its own terms.
#pragma once

#include <array>
#include <cstdint>

#include "rds/base/settings.hpp"

namespace librds {

// It is passed between processes as it is, so no field can be trusted.
struct Terms {
  enum class Lack : std::uint8_t { kNothing, kAllow, kTls };

  static Terms of(const Settings& settings);

  // What a host with these terms lacks of the `demanded` ones.
  Lack lack(const Terms& demanded) const;

  // Each digest stands for a setting's ranges, whatever their order and spelling. 0 is none.
  std::uint64_t allow_digest = 0;
  std::uint64_t exempt_digest = 0;
  std::uint32_t uses_tls = 0;
  // Longer lists of exempt ranges can only be compared by their digests.
  std::uint32_t exempt_count = 0;
  std::array<AddressRange, 8> exempt{};
};

// "RDS_ALLOW" or "RDS_TLS_*".
const char* name_of(Terms::Lack lack);

}  // namespace librds
