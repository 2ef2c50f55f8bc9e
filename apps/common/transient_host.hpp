// A host for a short-lived program, which must not become the host of other processes' sockets.
#pragma once

#include <string_view>

#include "apps/common/descriptor.hpp"

namespace librds::tools {

// Makes sure that an rdsd will host whatever this process and its children bind, and sets
// LIBRDS_DEFAULT_HOST=never. A transient rdsd stays while any process holds the result, and its
// warnings go to this process's stderr while this process lives.
//
// Call it before the first socket and the first thread. It does nothing if RDS_TRANSPORT is loop or
// the user has set RDS_HOST. Throws Failure.
[[nodiscard]] Descriptor use_transient_host();

// The rest is what rdsd and the preload library have to know. The lease is a Unix socket, whose
// other end is the standard input of `rdsd --transient`. One message comes from there: kLeaseReady,
// or why there is no host.
inline constexpr std::string_view kTransientOption = "--transient";
inline constexpr std::string_view kLeaseReady = "ready";
// How the abstract name of rdsd's end begins.
inline constexpr std::string_view kLeaseNamePrefix = "rdsd-lease/";

}  // namespace librds::tools
