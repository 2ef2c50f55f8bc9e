// `rdsd --transient`: a small process that stands between one launcher, which is rds-run, and the
// user's transient daemon. It starts the daemon if need be, and again if it dies; holds a lease on
// it while the launcher or a descendant holds the other end of standard input; and copies the
// daemon's log to the launcher's stderr while the launcher lives.
//
// So the launcher is free to become another program, which has neither a child nor a thread that it
// does not know of, and the daemon holds nobody's pipes open.
#pragma once

namespace librds::tools::rdsd {

// Returns at once in the calling process, and in its detached child when the work is done.
int keep_transient_host();

}  // namespace librds::tools::rdsd
