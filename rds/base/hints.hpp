// Hints that keep a message's path short and on few pages. The system call at each end of it
// evicts the code from the caches, so its layout counts for more than its instructions.
#pragma once

// Marks a function on a message's path. All that it calls is inlined, except what has one of these
// hints.
#ifdef NDEBUG
#define RDS_HOT [[gnu::hot, gnu::flatten, gnu::noinline]]
#else
#define RDS_HOT
#endif

// Marks a function that seldom runs. The compiler takes any branch that calls it for rare too.
#define RDS_COLD [[gnu::cold, gnu::noinline]]
