#include "c_cases.h"

#include <sys/wait.h>
#include <unistd.h>

pid_t start_child(void) {
  const pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) alarm(kPatienceSeconds);
  return child;
}

void expect_success(pid_t child) {
  int status = -1;
  CHECK(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child);
  CHECK(status == 0);
}
