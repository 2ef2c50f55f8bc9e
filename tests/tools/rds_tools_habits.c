/* Does the two things besides socket calls on which Oracle's rds-stress depends. */
#include <stdio.h>
#include <sys/ipc.h>

enum { kUnsetBytes = 4096, kSavedRegisterBytes = 128 };

int main(void) {
  volatile unsigned char unset[kUnsetBytes];
  int dirty = 0;
  for (int i = 0; i < kUnsetBytes - kSavedRegisterBytes; ++i) {
    dirty += unset[i] != 0; /* NOLINT(clang-analyzer-core.*): reading it unset is the point. */
  }
  printf("dirty bytes: %d\n", dirty);
  printf("module: %x\n", (unsigned)ftok("/sys/module/rds", 'S'));
  printf("others: %d %d\n", ftok("/", 'S'), ftok("/sys/module/rds/none", 'S'));
  return 0;
}
