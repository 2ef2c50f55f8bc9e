// A host for the program that rds-run starts. An unmodified program may call exec or close its
// descriptors in bulk at any time. Either would end an address that it hosted itself, and lose what
// its sockets had queued.
#pragma once

#include "apps/common/descriptor.hpp"

namespace librds::tools::run {

// Makes sure that an rdsd will host whatever this process and its children bind, and sets
// LIBRDS_DEFAULT_HOST=never. It returns the lease (see transient_host.hpp), which stays open across
// exec. A transient rdsd stays while any process holds the lease, and warns on this process's
// stderr while this process lives.
//
// It does nothing if RDS_TRANSPORT is loop or the user has set RDS_HOST. Throws Failure.
[[nodiscard]] Descriptor use_transient_daemon();

}  // namespace librds::tools::run
