// What rds-run, rdsd and the preload library agree on about a transient host.
//
// The lease is a Unix socket that rds-run's program inherits. Its other end is the standard input
// of `rdsd --transient`, which sends one message: kLeaseReady, or why there is no host.
#pragma once

#include <string_view>

namespace librds::tools {

inline constexpr std::string_view kTransientOption = "--transient";
inline constexpr std::string_view kLeaseReady = "ready";
// How the abstract name of rdsd's end begins.
inline constexpr std::string_view kLeaseNamePrefix = "rdsd-lease/";

}  // namespace librds::tools
