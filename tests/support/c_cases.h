/* Checks and child processes, for the test programs that are written in C. */
#pragma once

#include <errno.h>
#include <sys/types.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define CHECK_FAILS(call, code) CHECK((call) == -1 && errno == (code))

/* Longer than anything takes on a loaded machine. It bounds every wait. */
enum { kPatienceSeconds = 90, kPatienceMs = 1000 * kPatienceSeconds };

/* Reports a check that has failed, and exits. Each program defines it, to say where reports go. */
_Noreturn void fail(const char* file, int line, const char* condition);

/* As fork, but the child ends itself if it hangs. */
pid_t start_child(void);
void expect_success(pid_t child);
