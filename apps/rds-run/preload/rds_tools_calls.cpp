// What Oracle's rds-tools need besides sockets.
#include <sys/ipc.h>

#include <array>
#include <cstring>

#include "apps/rds-run/preload/wrap.hpp"

namespace librds::preload {
namespace {

// The last argument is the auxiliary vector, on the architectures that pass it.
using Main = int(int, char**, char**, void*);

Main* programs_main = nullptr;

[[gnu::noinline, gnu::no_sanitize_address]] void clear_stack() {
  std::array<char, 8192> below;
  ::explicit_bzero(below.data(), below.size());
}

// Loading this library and libstdc++ leaves other bytes on the stack than the program would have
// found. The passive side of rds-stress 2.3 reads two options there that it never sets, and works
// only if they are 0.
[[maybe_unused]] int main_on_clear_stack(int count, char** words, char** environment,
                                         void* auxiliary) {
  clear_stack();
  return programs_main(count, words, environment, auxiliary);
}

}  // namespace

// PowerPC passes main inside a structure, so this wraps only the architectures that do not.
#if defined(__x86_64__) || defined(__aarch64__)
RDS_WRAP(int, __libc_start_main,
         (Main * main, int count, char** words, void* init, void* fini, void* loader_fini,
          void* stack_end)) {
  programs_main = main;
  return libc___libc_start_main(main_on_clear_stack, count, words, init, fini, loader_fini,
                                stack_end);
}
#endif

// `rds-stress --sync-always-bursty` names its semaphores after the kernel module's folder.
RDS_WRAP(key_t, ftok, (const char* path, int project)) {
  const key_t key = libc_ftok(path, project);
  if (key != -1 || errno != ENOENT || std::strcmp(path, "/sys/module/rds") != 0) return key;
  // As in any key, the project has the top byte. The rest spells "RDS".
  return static_cast<key_t>(static_cast<unsigned>(project) << 24 | 0x524453U);
}

}  // namespace librds::preload
