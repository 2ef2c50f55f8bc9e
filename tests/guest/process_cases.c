/* The threads, the signals and the end of the process are the program's. */
#include <grp.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "guest.h"

static int one, other;

static void bind_both(void) {
  one = bound_socket(first_address);
  other = bound_socket(second_address);
}

static void exchanges(void) {
  bind_both();
  for (int i = 0; i < 50; ++i) expect_exchange(one, other);
  /* Long enough for the background thread to take over and sleep. */
  usleep(100000);
  expect_exchange(one, other);
  CHECK(RDS(close)(one) == 0 && RDS(close)(other) == 0);
}

static int parents_socket;

static void say_last_words(void) {
  sigset_t blocked;
  CHECK(pthread_sigmask(SIG_SETMASK, NULL, &blocked) == 0 && !sigismember(&blocked, SIGTERM));
  send_number(one, parents_socket, 2);
  CHECK(receive_number(one) == 3);
  send_number(one, parents_socket, 4);
}

static void* work_for_a_while(void* unused) {
  /* The library looks for the end twice a second, and must not find it too early. */
  usleep(1200000);
  send_number(one, parents_socket, 1);
  return unused;
}

static void ends_with_last_thread(void) {
  parents_socket = bound_socket(second_address);
  const pid_t child = start_child();
  if (child == 0) {
    pthread_t worker;
    one = bound_socket(first_address);
    CHECK(atexit(say_last_words) == 0);
    CHECK(pthread_create(&worker, NULL, work_for_a_while, NULL) == 0);
    pthread_exit(NULL);
  }
  struct sockaddr_in from = {0};
  socklen_t length = sizeof from;
  int number = 0;
  CHECK(RDS(recvfrom)(parents_socket, &number, sizeof number, 0, (void*)&from, &length) > 0);
  CHECK(number == 1 && receive_number(parents_socket) == 2);
  /* By then the exit handler has left the driving to a background thread. */
  usleep(100000);
  number = 3;
  CHECK(RDS(sendto)(parents_socket, &number, sizeof number, 0, (void*)&from, length) > 0);
  CHECK(receive_number(parents_socket) == 4);
  expect_success(child);
}

/* A thread that spins would use much of the time that this waits. */
static void rests_in_a_sandbox(void) {
  bind_both();
  expect_exchange(one, other);
  CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}) == 0);
  const clock_t before = clock();
  sleep(2);
  CHECK(clock() - before < CLOCKS_PER_SEC / 10);
  expect_exchange(one, other);
}

static void handle(int signal, void (*handler)(int)) {
  const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
  CHECK(sigaction(signal, &action, NULL) == 0);
}

static volatile sig_atomic_t forks, is_child;

/* Some children use the library, and the others return into the call that was interrupted. */
static void fork_in_handler(int signal) {
  (void)signal;
  const int saved = errno;
  const pid_t child = start_child();
  is_child = child == 0;
  if (is_child && forks % 2 == 1) {
    const int fd = bound_socket(second_address);
    expect_exchange(fd, fd);
    _exit(0);
  }
  if (!is_child) expect_success(child);
  ++forks;
  errno = saved;
}

static void forks_in_handler_during_calls(void) {
  const int fd = bound_socket(first_address);
  handle(SIGPROF, fork_in_handler);
  const struct itimerval often = {{0, 2000}, {0, 2000}};
  CHECK(setitimer(ITIMER_PROF, &often, NULL) == 0);
  /* An empty receive stays out of malloc, in which no signal handler may fork. */
  while (forks < 40) {
    int number = 0;
    const ssize_t size = RDS(recv)(fd, &number, sizeof number, MSG_DONTWAIT);
    if (is_child) _exit(0);
    CHECK(size == -1 && errno == EAGAIN);
  }
  handle(SIGPROF, SIG_IGN);
  if (is_child) _exit(0);
  expect_exchange(fd, fd);
}

static pthread_t main_thread;

static void* signal_sleeping_main(void* unused) {
  wait_until_asleep(getpid());
  CHECK(pthread_kill(main_thread, SIGUSR1) == 0);
  return unused;
}

static void* signal_and_send(void* unused) {
  signal_sleeping_main(unused);
  EVENTUALLY(forks == 1);
  send_number(other, one, 9);
  return unused;
}

static void forks_in_handler_during_sleep(void) {
  pthread_t thread;
  int number = 0;
  bind_both();
  handle(SIGUSR1, fork_in_handler);
  main_thread = pthread_self();
  CHECK(pthread_create(&thread, NULL, signal_and_send, NULL) == 0);
  const ssize_t size = RDS(recv)(one, &number, sizeof number, 0);
  if (is_child) {
    CHECK(size == -1 && errno == EINTR);
    _exit(0);
  }
  CHECK(size == sizeof number && number == 9 && pthread_join(thread, NULL) == 0);
}

static atomic_bool fork_has_begun, socket_is_open;

static void* open_first_socket(void* unused) {
  EVENTUALLY(fork_has_begun);
  one = bound_socket(first_address);
  socket_is_open = true;
  for (;;) expect_exchange(one, one);
  return unused;
}

static void let_other_thread_start(void) {
  fork_has_begun = true;
  EVENTUALLY(socket_is_open);
}

/* The first socket is opened after the fork has begun to run its handlers. */
static void forks_beside_first_socket(void) {
  pthread_t thread;
  CHECK(pthread_atfork(let_other_thread_start, NULL, NULL) == 0);
  CHECK(pthread_create(&thread, NULL, open_first_socket, NULL) == 0);
  const pid_t child = start_child();
  if (child == 0) {
    const int fd = bound_socket(first_address);
    expect_exchange(fd, bound_socket(second_address));
    _exit(0);
  }
  expect_success(child);
  _exit(0);
}

static sigjmp_buf before_receive;

static void jump_back(int signal) { siglongjmp(before_receive, signal); }

static void jumps_out_of_sleep(void) {
  static pthread_t thread;
  bind_both();
  handle(SIGUSR1, jump_back);
  main_thread = pthread_self();
  if (sigsetjmp(before_receive, 1) == 0) {
    CHECK(pthread_create(&thread, NULL, signal_sleeping_main, NULL) == 0);
    receive_number(one);
    CHECK(false);
  }
  CHECK(pthread_join(thread, NULL) == 0);
  expect_exchange(one, other);

  struct sockaddr_in name = {0};
  socklen_t length = sizeof name;
  CHECK(RDS(getsockname)(one, (struct sockaddr*)&name, &length) == 0 && RDS(close)(one) == 0);
  CHECK(RDS(bind)(unbound_socket(), (struct sockaddr*)&name, length) == 0);
}

static atomic_int look_ups;

static void* open_and_close(void* unused) {
  CHECK(RDS(close)(unbound_socket()) == 0);
  return unused;
}

/* A name service that answers only after another thread has got through the library. */
int getgrnam_r(const char* name, struct group* entry, char* text, size_t size,
               struct group** found) {
  pthread_t thread;
  (void)name, (void)text, (void)size;
  CHECK(pthread_create(&thread, NULL, open_and_close, NULL) == 0);
  CHECK(pthread_join(thread, NULL) == 0);
  ++look_ups;
  *entry = (struct group){.gr_gid = getgid()};
  *found = entry;
  return 0;
}

static void looks_up_group_without_lock(void) {
  CHECK(setenv("RDS_ATTACH_GROUP", "slow", 1) == 0);
  bind_both();
  const pid_t child = start_child();
  if (child == 0) {
    expect_exchange(one, bound_socket(first_address));
    CHECK(look_ups == 2);
    _exit(0);
  }
  expect_success(child);
  CHECK(look_ups == 1);
}

const struct guest_case process_cases[] = {
    {"exchanges", exchanges},
    {"ends_with_last_thread", ends_with_last_thread},
    {"rests_in_a_sandbox", rests_in_a_sandbox},
    {"forks_in_handler_during_calls", forks_in_handler_during_calls},
    {"forks_in_handler_during_sleep", forks_in_handler_during_sleep},
    {"forks_beside_first_socket", forks_beside_first_socket},
    {"jumps_out_of_sleep", jumps_out_of_sleep},
    {"looks_up_group_without_lock", looks_up_group_without_lock},
    {0}};
