// What the library finds out about the process that it runs in.
#pragma once

namespace librds {

// Whether the main thread has left with pthread_exit, and no thread but the caller remains. It
// needs no free descriptor. Without /proc the answer is always no.
bool is_last_thread();

bool runs_under_valgrind();

// How many processors the main thread may run on.
int count_processors();

// For each turn of a loop that spins.
inline void relax_processor() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace librds
