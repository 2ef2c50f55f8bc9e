/* A program that knows only AF_RDS, built as a distribution would: fortified, with 64-bit offsets.
 * Its cases pass on the kernel's RDS, and have to under rds-run.
 *
 * usage: unmodified ADDRESS [CASE]
 *        unmodified ADDRESS --echo DESCRIPTOR | --send-and-die PEER | --receive | --await-ready
 * PATH */
#include "unmodified.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { kKnownPort = 4000 };

static char** words;
static struct in_addr address;

void fail(const char* file, int line, const char* condition) {
  fprintf(stderr, "%s:%d: false: %s (errno: %s)\n", file, line, condition, strerror(errno));
  _exit(1);
}

size_t opaque(size_t size) {
  const volatile size_t hidden = size;
  return hidden;
}

int unbound_socket(void) {
  const int fd = socket(AF_RDS, SOCK_SEQPACKET, 0);
  CHECK(fd >= 0);
  return fd;
}

int try_bind(int fd, in_port_t port) {
  const struct sockaddr_in name = {AF_INET, port, address};
  return bind(fd, (const struct sockaddr*)&name, sizeof name);
}

int bound_socket(void) {
  const int fd = unbound_socket();
  CHECK(try_bind(fd, 0) == 0);
  return fd;
}

in_port_t port_of(int fd) {
  struct sockaddr_in name = {0};
  socklen_t length = sizeof name;
  CHECK(getsockname(fd, (struct sockaddr*)&name, &length) == 0);
  CHECK(name.sin_family == AF_INET && name.sin_addr.s_addr == address.s_addr);
  return name.sin_port;
}

bool port_is_free(in_port_t port) {
  const int fd = unbound_socket();
  const bool is_free = try_bind(fd, port) == 0;
  CHECK(is_free || errno == EADDRINUSE);
  CHECK(close(fd) == 0);
  return is_free;
}

void send_text(int fd, in_port_t port, const char* text) {
  const struct sockaddr_in to = {AF_INET, port, address};
  const size_t size = strlen(text) + 1;
  CHECK(sendto(fd, text, size, 0, (const struct sockaddr*)&to, sizeof to) == (ssize_t)size);
}

void expect_text(int fd, const char* text) {
  char got[64];
  CHECK(recv(fd, got, opaque(sizeof got), 0) == (ssize_t)strlen(text) + 1);
  CHECK(strcmp(got, text) == 0);
}

void expect_working(int fd) {
  send_text(fd, port_of(fd), "to myself");
  expect_text(fd, "to myself");
}

void echo_once(int fd) {
  char text[64];
  struct sockaddr_in from = {0};
  socklen_t length = sizeof from;
  CHECK(recvfrom(fd, text, opaque(sizeof text), 0, (struct sockaddr*)&from, &length) > 0);
  send_text(fd, from.sin_port, text);
}

void exec_echo(int fd) {
  char number[16];
  snprintf(number, sizeof number, "%d", fd);
  execl("/proc/self/exe", words[0], words[1], "--echo", number, NULL);
  fail(__FILE__, __LINE__, "exec");
}

/* Leaves a message with the host, without the lingering of a normal exit. */
static void send_and_die(const char* peer) {
  const int fd = bound_socket();
  CHECK(inet_pton(AF_INET, peer, &address) == 1);
  send_text(fd, htons(kKnownPort), "last words");
  raise(SIGKILL);
}

static void receive(const char* unused) {
  (void)unused;
  const int fd = unbound_socket();
  CHECK(try_bind(fd, htons(kKnownPort)) == 0);
  expect_text(fd, "last words");
}

/* Stands in for systemd. */
static void await_ready(const char* path) {
  struct sockaddr_un name = {AF_UNIX};
  snprintf(name.sun_path, sizeof name.sun_path, "%s", path);
  const int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
  char text[16] = "";
  CHECK(bind(fd, (struct sockaddr*)&name, sizeof name) == 0);
  CHECK(recv(fd, text, sizeof text - 1, 0) > 0 && strcmp(text, "READY=1") == 0);
}

static void echo(const char* descriptor) { echo_once(atoi(descriptor)); }

/* Parts that it plays for other processes. */
static const struct {
  const char* option;
  void (*play)(const char* argument);
} roles[] = {{"--echo", echo},
             {"--send-and-die", send_and_die},
             {"--receive", receive},
             {"--await-ready", await_ready}};

/* Each case has a process of its own. */
static int run_cases(const struct test_case* cases, const char* only) {
  int count = 0;
  for (; cases->name != NULL; ++cases) {
    if (only != NULL && strcmp(only, cases->name) != 0) continue;
    fprintf(stderr, "%s\n", cases->name);
    const pid_t child = start_child();
    if (child == 0) {
      cases->run();
      exit(0);
    }
    expect_success(child);
    ++count;
  }
  return count;
}

int main(int argc, char** argv) {
  words = argv;
  CHECK(argc >= 2 && inet_pton(AF_INET, argv[1], &address) == 1);
  for (size_t i = 0; argc > 2 && i < sizeof roles / sizeof *roles; ++i) {
    if (strcmp(argv[2], roles[i].option) != 0) continue;
    alarm(kPatienceSeconds);
    roles[i].play(argv[3]);
    return 0;
  }
  const int count = run_cases(descriptor_cases, argv[2]);
  CHECK(count + run_cases(process_cases, argv[2]) > 0);
  return 0;
}
