#include "rds/io/process.hpp"

#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace librds {

bool is_last_thread() {
  // A main thread that has left is still listed, but has no working directory any more.
  char first_letter = 0;
  if (::readlink("/proc/self/cwd", &first_letter, 1) >= 0 || errno != ENOENT) return false;
  // The folder has the usual two links, and one for each thread.
  constexpr nlink_t kLinksWithTwoThreads = 4;
  struct stat threads {};
  return ::stat("/proc/self/task", &threads) == 0 && threads.st_nlink == kLinksWithTwoThreads;
}

bool runs_under_valgrind() {
  const char* preloaded = std::getenv("LD_PRELOAD");
  return preloaded != nullptr && std::strstr(preloaded, "/vgpreload_core") != nullptr;
}

int count_processors() {
  cpu_set_t allowed;
  // The call fails only on a machine with more processors than the set has room for.
  return ::sched_getaffinity(::getpid(), sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                        : CPU_SETSIZE;
}

}  // namespace librds
