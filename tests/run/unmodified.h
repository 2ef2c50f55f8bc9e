/* What the cases of the unmodified AF_RDS program share. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>

#include "../support/c_cases.h"

struct test_case {
  const char* name;
  void (*run)(void);
};
/* Both end with an empty entry. */
extern const struct test_case descriptor_cases[];
extern const struct test_case process_cases[];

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

/* Becomes this program again, to echo one message on the socket. */
_Noreturn void exec_echo(int fd);
void echo_once(int fd);
