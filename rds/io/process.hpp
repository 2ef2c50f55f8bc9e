// What the library finds out about the process that it runs in.
#pragma once

namespace librds {

// Whether the main thread has left with pthread_exit, and no thread but the caller remains. It
// needs no free descriptor. Without /proc the answer is always no.
bool is_last_thread();

bool runs_under_valgrind();

}  // namespace librds
