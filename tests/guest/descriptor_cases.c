/* The table of descriptors is the program's. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest.h"

enum { kDescriptorLimit = 256 };

static atomic_bool stops_printing;

static void* print_to_closed_numbers(void* unused) {
  char letter = 0;
  while (!stops_printing) {
    CHECK_FAILS(read(STDIN_FILENO, &letter, 1), EBADF);
    CHECK_FAILS(write(STDOUT_FILENO, "progress", 8), EBADF);
    CHECK_FAILS(write(STDERR_FILENO, "progress", 8), EBADF);
  }
  return unused;
}

static void close_standard_numbers(void) {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) close(fd);
}

static void expect_standard_numbers_closed(void) {
  /* The background thread may hold a placeholder for a moment. */
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) EVENTUALLY(fcntl(fd, F_GETFD) == -1);
}

static void bind_to(int fd, struct in_addr address) {
  const struct sockaddr_in name = {AF_INET, 0, address};
  CHECK(RDS(bind)(fd, (const struct sockaddr*)&name, sizeof name) == 0);
}

/* Covers the engine's descriptors, listeners, and streams that are opened and accepted. */
static void leaves_standard_numbers(void) {
  close_standard_numbers();
  /* The socket itself is the program's, and gets the lowest number as it would from the kernel. */
  CHECK(unbound_socket() == STDIN_FILENO);
  const int one = RDS(fcntl)(STDIN_FILENO, F_DUPFD, 10);
  CHECK(RDS(close)(STDIN_FILENO) == 0 && unbound_socket() == STDIN_FILENO);
  const int other = RDS(fcntl)(STDIN_FILENO, F_DUPFD, 10);
  CHECK(RDS(close)(STDIN_FILENO) == 0);
  bind_to(one, first_address);
  bind_to(other, second_address);
  expect_exchange(one, other);
  expect_standard_numbers_closed();
}

/* Covers both ends of an attachment, whose descriptors are accepted, created and passed. */
static void prints_while_others_attach(void) {
  const int hosted = bound_socket(first_address);
  pthread_t printer;
  close_standard_numbers();
  CHECK(pthread_create(&printer, NULL, print_to_closed_numbers, NULL) == 0);
  for (int i = 0; i < 30; ++i) {
    const pid_t child = start_child();
    if (child == 0) {
      close_standard_numbers();
      CHECK(pthread_create(&printer, NULL, print_to_closed_numbers, NULL) == 0);
      expect_exchange(hosted, hosted);
      _exit(0);
    }
    expect_success(child);
  }
  stops_printing = true;
  CHECK(pthread_join(printer, NULL) == 0);
  expect_standard_numbers_closed();
}

static void limit_descriptors(void) {
  const struct rlimit files = {kDescriptorLimit, kDescriptorLimit};
  CHECK(setrlimit(RLIMIT_NOFILE, &files) == 0);
}

/* Sockets of the program's own. Each holds one letter, so any read, write or close of it shows. */
static int witnesses[kDescriptorLimit];
static int witness_count;

static void open_witnesses(int most) {
  for (witness_count = 0; witness_count < most; witness_count += 2) {
    int* pair = &witnesses[witness_count];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) != 0) break;
    CHECK(write(pair[0], "w", 1) == 1 && write(pair[1], "w", 1) == 1);
  }
  CHECK(witness_count > 0);
}

static void expect_witnesses_untouched(void) {
  for (int i = 0; i < witness_count; ++i) {
    char letters[2];
    CHECK(recv(witnesses[i], letters, sizeof letters, MSG_PEEK) == 1 && letters[0] == 'w');
  }
}

static void close_witnesses(void) {
  for (int i = 0; i < witness_count; ++i) CHECK(close(witnesses[i]) == 0);
}

static void close_upwards(int first) {
  for (int fd = first; fd < kDescriptorLimit; ++fd) close(fd);
}

static void close_downwards(int first) {
  for (int fd = kDescriptorLimit - 1; fd >= first; --fd) close(fd);
}

static void close_behind_libc(int first) {
  for (int fd = first; fd < kDescriptorLimit; ++fd) syscall(SYS_close, fd);
}

static void (*const ways_to_close[])(int) = {closefrom, close_upwards, close_downwards,
                                             close_behind_libc};

static void use_new_sockets(void) {
  expect_exchange(bound_socket(first_address), bound_socket(second_address));
}

static void recovers_from_bulk_close(void) {
  limit_descriptors();
  use_new_sockets();
  for (size_t way = 0; way < sizeof ways_to_close / sizeof *ways_to_close; ++way) {
    ways_to_close[way](3);
    open_witnesses(40);
    use_new_sockets();
    expect_witnesses_untouched();
  }
}

/* The program takes every number that the library had, and then forks, waits and starts again. */
static void reuses_every_number(void) {
  limit_descriptors();
  const int fd = bound_socket(first_address);
  expect_exchange(fd, fd);
  close_behind_libc(3);
  open_witnesses(kDescriptorLimit - 2);
  const pid_t child = start_child();
  expect_witnesses_untouched();
  if (child == 0) _exit(0);
  expect_success(child);
  sleep(1);
  CHECK_FAILS(RDS(socket)(AF_RDS, SOCK_SEQPACKET, 0), EMFILE);
  expect_witnesses_untouched();
  close_witnesses();
  use_new_sockets();
}

static void closes_in_bulk_after_fork(void) {
  limit_descriptors();
  const int one = bound_socket(first_address);
  const int other = bound_socket(second_address);
  expect_exchange(one, other);
  const pid_t child = start_child();
  if (child == 0) {
    closefrom(other + 1);
    open_witnesses(40);
    expect_exchange(one, other);
    expect_witnesses_untouched();
    _exit(0);
  }
  expect_success(child);
  expect_exchange(one, other);
}

/* For a socket that another process hosts. */
static void keeps_attached_socket(void) {
  limit_descriptors();
  const int fd = bound_socket(first_address);
  send_number(fd, fd, 5);
  close_behind_libc(fd + 1);
  open_witnesses(40);
  const int other = bound_socket(second_address);
  CHECK(receive_number(fd) == 5);
  expect_exchange(fd, other);
  expect_witnesses_untouched();
}

#ifdef GUEST_IS_LINKED
static atomic_int receiver;

static void* receive_until_ended(void* fd) {
  char letter = 0;
  receiver = gettid();
  CHECK_FAILS(rds_recv(*(int*)fd, &letter, 1, 0), EINTR);
  CHECK_FAILS(rds_recv(*(int*)fd, &letter, 1, 0), EHOSTDOWN);
  CHECK(strstr(rds_last_error(), "closed descriptors that belong to librds") != NULL);
  return NULL;
}

/* The library's streams get low numbers, and the program closes and reuses only those. */
static void closes_low_numbers_only(void) {
  enum { kLowNumbers = 32 };
  limit_descriptors();
  const int one = bound_socket(first_address);
  const int other = bound_socket(second_address);
  while (fcntl(STDERR_FILENO, F_DUPFD, kLowNumbers) >= 0) {
  }
  expect_exchange(one, other);
  /* The last acks go out meanwhile, so that the background thread is not in the middle of one. */
  sleep(1);
  for (int fd = other + 1; fd < kLowNumbers; ++fd) close(fd);
  open_witnesses(kLowNumbers);
  struct sockaddr_in name = {AF_INET, htons(4000), second_address};
  EVENTUALLY(rds_sendto(one, "x", 1, 0, (struct sockaddr*)&name, sizeof name) < 0);
  CHECK(strstr(rds_last_error(), "closed descriptors that belong to librds") != NULL);
  expect_witnesses_untouched();
}

static void explains_ended_socket(void) {
  int fd = bound_socket(first_address);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, receive_until_ended, &fd) == 0);
  EVENTUALLY(receiver != 0);
  wait_until_asleep(receiver);
  closefrom(fd + 1);
  CHECK(pthread_join(thread, NULL) == 0);
  CHECK(rds_close(fd) == 0);
  use_new_sockets();
}
#endif

const struct guest_case descriptor_cases[] = {
    {"leaves_standard_numbers", leaves_standard_numbers},
    {"prints_while_others_attach", prints_while_others_attach},
    {"recovers_from_bulk_close", recovers_from_bulk_close},
    {"reuses_every_number", reuses_every_number},
    {"closes_in_bulk_after_fork", closes_in_bulk_after_fork},
    {"keeps_attached_socket", keeps_attached_socket},
#ifdef GUEST_IS_LINKED
    {"closes_low_numbers_only", closes_low_numbers_only},
    {"explains_ended_socket", explains_ended_socket},
#endif
    {0}};
