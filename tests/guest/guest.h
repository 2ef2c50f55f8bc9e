/* What the cases share. Each is a program that does something ordinary which a library with a
 * thread, a lock and descriptors of its own could break. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#include "../support/c_cases.h"

#ifdef GUEST_IS_LINKED
#include <rds/rds.h>
#define RDS(call) rds_##call
#else
#define RDS(call) call
#endif

#define EVENTUALLY(condition) \
  while (!(condition)) usleep(1000)

struct guest_case {
  const char* name;
  void (*run)(void);
};
/* Both end with an empty entry. */
extern const struct guest_case descriptor_cases[];
extern const struct guest_case process_cases[];

/* Two local addresses, of which the first is the smaller. */
extern struct in_addr first_address, second_address;

int unbound_socket(void);
int bound_socket(struct in_addr address);
void send_number(int from, int to, int number);
int receive_number(int fd);
/* Sends a message each way. */
void expect_exchange(int one, int other);

/* Returns once the thread has been in the same futex wait for a while. */
void wait_until_asleep(pid_t thread);
