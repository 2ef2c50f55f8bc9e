/* What the cases of the unmodified AF_RDS program share. */
#pragma once

#include <errno.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define CHECK_FAILS(call, code) CHECK((call) == -1 && errno == (code))

/* Longer than anything takes on a loaded machine. */
enum { kPatienceSeconds = 60, kPatienceMs = 1000 * kPatienceSeconds };

struct test_case {
  const char* name;
  void (*run)(void);
};
/* Both end with an empty entry. */
extern const struct test_case descriptor_cases[];
extern const struct test_case process_cases[];

_Noreturn void fail(const char* file, int line, const char* condition);
/* Hides a size from the compiler, which then calls libc's checking form of a function. */
size_t opaque(size_t size);

int unbound_socket(void);
/* `port` is in network order, and 0 for any. */
int try_bind(int fd, in_port_t port);
int bound_socket(void);
in_port_t port_of(int fd);
bool port_is_free(in_port_t port);
void send_text(int fd, in_port_t port, const char* text);
void expect_text(int fd, const char* text);
/* Sends to its own port, and receives that. */
void expect_working(int fd);

pid_t start_child(void);
void expect_success(pid_t child);
/* Becomes this program again, to echo one message on the socket. */
_Noreturn void exec_echo(int fd);
void echo_once(int fd);
