/* usage: guest-linked | guest-plain  FIRST_ADDRESS SECOND_ADDRESS CASE */
#include "guest.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

struct in_addr first_address, second_address;

void fail(const char* file, int line, const char* condition) {
  const char* cause = strerror(errno);
  /* A file, because some cases close their standard error. */
  FILE* report = fopen("failure", "a");
  if (report != NULL) {
    fprintf(report, "%s:%d: false: %s (errno: %s)\n", file, line, condition, cause);
    fclose(report);
  }
  _exit(1);
}

int unbound_socket(void) {
  const int fd = RDS(socket)(AF_RDS, SOCK_SEQPACKET, 0);
  CHECK(fd >= 0);
  return fd;
}

int bound_socket(struct in_addr address) {
  const int fd = unbound_socket();
  const struct sockaddr_in name = {AF_INET, 0, address};
  CHECK(RDS(bind)(fd, (const struct sockaddr*)&name, sizeof name) == 0);
  return fd;
}

void send_number(int from, int to, int number) {
  struct sockaddr_in name = {0};
  socklen_t length = sizeof name;
  CHECK(RDS(getsockname)(to, (struct sockaddr*)&name, &length) == 0);
  CHECK(RDS(sendto)(from, &number, sizeof number, 0, (struct sockaddr*)&name, length) ==
        sizeof number);
}

int receive_number(int fd) {
  int number = 0;
  CHECK(RDS(recv)(fd, &number, sizeof number, MSG_TRUNC) == sizeof number);
  return number;
}

void expect_exchange(int one, int other) {
  send_number(one, other, 1);
  CHECK(receive_number(other) == 1);
  send_number(other, one, 2);
  CHECK(receive_number(one) == 2);
}

static bool is_in_futex_wait(pid_t thread) {
  char text[64];
  snprintf(text, sizeof text, "/proc/self/task/%d/syscall", thread);
  FILE* file = fopen(text, "r");
  CHECK(file != NULL && fgets(text, sizeof text, file) != NULL);
  fclose(file);
  return atoi(text) == SYS_futex;
}

void wait_until_asleep(pid_t thread) {
  for (int looks = 0; looks < 20; usleep(5000)) looks = is_in_futex_wait(thread) ? looks + 1 : 0;
}

static bool run_case(const struct guest_case* cases, const char* name) {
  while (cases->name != NULL && strcmp(cases->name, name) != 0) ++cases;
  if (cases->name != NULL) cases->run();
  return cases->name != NULL;
}

int main(int argc, char** argv) {
  CHECK(argc == 4 && inet_aton(argv[1], &first_address) && inet_aton(argv[2], &second_address));
  alarm(kPatienceSeconds);
  CHECK(run_case(descriptor_cases, argv[3]) || run_case(process_cases, argv[3]));
  return 0;
}
