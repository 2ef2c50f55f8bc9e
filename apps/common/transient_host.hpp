// What rds-run, rdsd and the preload library agree on about a transient rdsd, which runs only while
// programs under rds-run need it.
//
// The lease keeps that rdsd running. It is a Unix socket that rds-run's program inherits. Its other
// end is the standard input of `rdsd --transient`, which sends one message: kLeaseReady, or why
// there is no host.
#pragma once

#include <string_view>

namespace librds::tools {

inline constexpr std::string_view kTransientOption = "--transient";
inline constexpr std::string_view kLeaseReady = "ready";
// rdsd's end of the lease has an abstract socket name that begins with this.
inline constexpr std::string_view kLeaseNamePrefix = "rdsd-lease/";

}  // namespace librds::tools
