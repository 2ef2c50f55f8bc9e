// A process's terms are the settings that protect it from the network: RDS_ALLOW and RDS_TLS_*.
// Only the host of an address applies them, so a process uses a host, or is followed by one, only
// if that meets its own terms.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "rds/base/settings.hpp"
#include "rds/base/status.hpp"

namespace librds {

// This structure is passed between processes as it is, so no field can be trusted.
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

// The terms of one socket's host and of all its holders, in memory that they share. A holder's
// messages leave through whichever host serves the socket, even one that another holder has brought
// it to, so it is not enough that each process checks its own requests.
//
// Each side stores its own terms and then reads the other's. So if a new host and a new holder come
// at once, at least one of them sees the other. New memory is all zero.
class SharedTerms {
 public:
  // For a host, before it takes any message. EPERM if it lacks what a holder has ever demanded.
  Status offer(const Terms& own);
  // For a holder, before it sends. EPERM if the socket's latest host lacks these terms.
  Status demand(const Terms& own);

 private:
  struct Demand {
    std::atomic<std::uint32_t> is_written;
    Terms terms;
  };

  Status check_host(const Terms& demanded) const;
  bool add_demand(const Terms& own);

  Terms host_;
  std::atomic<std::uint32_t> demands_taken_;
  std::array<Demand, 8> demands_;
};

// "RDS_ALLOW" or "RDS_TLS_*".
const char* name_of(Terms::Lack lack);

}  // namespace librds
