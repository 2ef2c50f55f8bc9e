/* An RDS socket among the other descriptors of one process. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "unmodified.h"

/* Each waits for two descriptors to be readable, and returns a bit for each that is, or -1. */
typedef int waiter(int first, int second, int ms);

static int bits_of(int count, bool first, bool second) {
  if (count < 0) return count;
  CHECK(count == first + second);
  return first | second << 1;
}

static int by_poll(int first, int second, int ms) {
  struct pollfd fds[] = {{first, POLLIN}, {second, POLLIN}};
  const int count = poll(fds, opaque(2), ms);
  return bits_of(count, fds[0].revents == POLLIN, fds[1].revents == POLLIN);
}

static int by_ppoll(int first, int second, int ms) {
  struct pollfd fds[] = {{first, POLLIN | POLLWRBAND}, {second, POLLIN}};
  const int count = ppoll(fds, opaque(2), &(struct timespec){ms / 1000, 0}, NULL);
  return bits_of(count, fds[0].revents & POLLIN, fds[1].revents == POLLIN);
}

static int by_select(int first, int second, int ms) {
  fd_set set;
  FD_ZERO(&set);
  FD_SET(first, &set);
  FD_SET(second, &set);
  const int count = select(FD_SETSIZE, &set, NULL, NULL, &(struct timeval){ms / 1000, 0});
  return bits_of(count, FD_ISSET(first, &set), FD_ISSET(second, &set));
}

static int by_pselect(int first, int second, int ms) {
  fd_set set;
  FD_ZERO(&set);
  FD_SET(first, &set);
  FD_SET(second, &set);
  const int count = pselect(FD_SETSIZE, &set, NULL, NULL, &(struct timespec){ms / 1000, 0}, NULL);
  return bits_of(count, FD_ISSET(first, &set), FD_ISSET(second, &set));
}

static int by_epoll(int first, int second, int ms) {
  const int epoll = epoll_create1(0);
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, first, &(struct epoll_event){EPOLLIN, {.u32 = 1}}) == 0);
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, second, &(struct epoll_event){EPOLLIN, {.u32 = 2}}) == 0);
  struct epoll_event events[2] = {{0}};
  const int count = epoll_wait(epoll, events, 2, ms);
  CHECK(close(epoll) == 0);
  return count < 0 ? count : (int)(events[0].data.u32 | events[1].data.u32);
}

static waiter* const waiters[] = {by_poll, by_ppoll, by_select, by_pselect, by_epoll, NULL};

/* The kernel reports each congestion map as readable once. A new connection brings some, and they
 * can come after its first message. */
static int quiet_socket(void) {
  const int fd = bound_socket();
  expect_working(fd);
  for (int maps = 0; poll(&(struct pollfd){fd, POLLIN}, 1, 100) != 0; ++maps) CHECK(maps < 10);
  return fd;
}

static void socket_and_pipe(void) {
  const int fd = quiet_socket();
  int ends[2];
  CHECK(pipe(ends) == 0);
  for (waiter* const* wait = waiters; *wait != NULL; ++wait) {
    char byte = 0;
    CHECK((*wait)(fd, ends[0], 0) == 0);
    send_text(fd, port_of(fd), "wake up");
    CHECK((*wait)(fd, ends[0], kPatienceMs) == 1);
    CHECK(write(ends[1], "x", 1) == 1);
    CHECK((*wait)(fd, ends[0], kPatienceMs) == 3);
    expect_text(fd, "wake up");
    CHECK((*wait)(fd, ends[0], kPatienceMs) == 2);
    CHECK(read(ends[0], &byte, opaque(1)) == 1 && byte == 'x');
  }
}

static void edge_triggered(void) {
  const int fd = quiet_socket();
  const int epoll = epoll_create1(0);
  struct epoll_event event = {EPOLLIN | EPOLLET};
  CHECK(fcntl(fd, F_SETFL, O_NONBLOCK) == 0);
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0);
  for (int round = 0; round < 200; ++round) {
    char text[8];
    send_text(fd, port_of(fd), "edge");
    // Readable is a hint: the daemon may announce the last message after it has been taken.
    do {
      CHECK(epoll_wait(epoll, &event, 1, kPatienceMs) == 1 && event.events == EPOLLIN);
    } while (recv(fd, text, sizeof text, MSG_PEEK) < 0 && errno == EAGAIN);
    expect_text(fd, "edge");
    CHECK_FAILS(recv(fd, text, sizeof text, 0), EAGAIN);
  }
  // As in the kernel, a message gives an edge even if the one before it is unread.
  for (int round = 0; round < 20; ++round) {
    send_text(fd, port_of(fd), "unread");
    CHECK(epoll_wait(epoll, &event, 1, kPatienceMs) == 1 && event.events == EPOLLIN);
  }
}

static void select_as_in_linux(void) {
  const int fd = quiet_socket();
  int ends[2];
  CHECK(pipe(ends) == 0 && close(ends[1]) == 0);
  fd_set readers;
  fd_set others;
  FD_ZERO(&readers);
  FD_ZERO(&others);
  FD_SET(fd, &readers);
  FD_SET(ends[0], &others);  // Its hang-up is no exceptional condition.
  struct timeval time = {0, 20000};
  CHECK(select(FD_SETSIZE, &readers, NULL, &others, &time) == 0);
  CHECK(time.tv_sec == 0 && time.tv_usec == 0);
  CHECK(!FD_ISSET(fd, &readers) && !FD_ISSET(ends[0], &others));

  send_text(fd, port_of(fd), "ready");
  FD_SET(fd, &readers);
  CHECK(select(FD_SETSIZE, &readers, NULL, NULL, NULL) == 1);
  FD_SET(fd, &others);
  CHECK(select(FD_SETSIZE, &readers, &others, NULL, NULL) == 2);
  CHECK(close(ends[0]) == 0);
  FD_SET(ends[0], &readers);
  CHECK_FAILS(select(FD_SETSIZE, &readers, NULL, NULL, NULL), EBADF);
}

static volatile sig_atomic_t ticks;
static int ticks_pipe[2];

static void tick(int signal) {
  (void)signal;
  ticks += write(ticks_pipe[1], "t", 1) == 1;
}

/* The timer repeats, since a tick may come before the call has begun to wait. */
static void start_ticking(int flags) {
  CHECK(pipe(ticks_pipe) == 0);
  CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = tick, .sa_flags = flags}, NULL) == 0);
  timer_t timer;
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
  CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  const struct timespec period = {0, 50000000};
  CHECK(timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL) == 0);
}

static void signal_interrupts(void) {
  const int fd = quiet_socket();
  int ends[2];
  char text[8];
  CHECK(pipe(ends) == 0);
  start_ticking(0);
  CHECK_FAILS(recv(fd, text, opaque(sizeof text), 0), EINTR);
  CHECK_FAILS(read(fd, text, opaque(sizeof text)), EINTR);
  for (waiter* const* wait = waiters; *wait != NULL; ++wait) {
    CHECK_FAILS((*wait)(fd, ends[0], kPatienceMs), EINTR);
  }
  CHECK(ticks >= 7);
}

static void signal_restarts(void) {
  const int fd = quiet_socket();
  const in_port_t port = port_of(fd);
  start_ticking(SA_RESTART);
  CHECK_FAILS(by_poll(fd, -1, kPatienceMs), EINTR);
  const pid_t sender = start_child();
  if (sender == 0) {
    char byte = 0;
    for (int i = 0; i < 5; ++i) CHECK(read(ticks_pipe[0], &byte, 1) == 1);
    send_text(bound_socket(), port, "late");
    pause();
  }
  expect_text(fd, "late");
  CHECK(ticks >= 5 && kill(sender, SIGKILL) == 0);
}

static void masked_signal_interrupts(void) {
  const int fd = quiet_socket();
  sigset_t none;
  sigset_t blocked;
  sigemptyset(&none);
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR1);
  CHECK(pipe(ticks_pipe) == 0 && signal(SIGUSR1, tick) != SIG_ERR);
  CHECK(sigprocmask(SIG_BLOCK, &blocked, NULL) == 0 && raise(SIGUSR1) == 0);
  CHECK_FAILS(ppoll(&(struct pollfd){fd, POLLIN}, 1, NULL, &none), EINTR);
  CHECK(ticks == 1);
}

static void duplicates(void) {
  const int fd = bound_socket();
  const in_port_t port = port_of(fd);
  const int copies[] = {dup(fd), dup2(fd, 60), dup3(fd, 61, O_CLOEXEC), fcntl(fd, F_DUPFD, 70),
                        fcntl(fd, F_DUPFD_CLOEXEC, 80)};
  CHECK(copies[1] == 60 && copies[2] == 61 && copies[3] == 70 && copies[4] == 80);
  CHECK(fcntl(60, F_GETFD) == 0 && fcntl(61, F_GETFD) == FD_CLOEXEC);
  CHECK(dup2(fd, fd) == fd && close(fd) == 0);
  for (size_t i = 0; i < sizeof copies / sizeof *copies; ++i) {
    CHECK(!port_is_free(port));
    expect_working(copies[i]);
    CHECK(close(copies[i]) == 0);
  }
  CHECK(port_is_free(port));
}

static void expect_pipe_at(int fd, int reader) {
  char byte = 0;
  CHECK(write(fd, "p", 1) == 1 && read(reader, &byte, 1) == 1 && byte == 'p');
  CHECK_FAILS(send(fd, "p", 1, 0), ENOTSOCK);
}

/* However the socket goes, its number belongs to whatever comes next. */
static void number_is_reused(void) {
  int ends[2];
  CHECK(pipe(ends) == 0);
  for (int way = 0; way < 5; ++way) {
    const int fd = bound_socket();
    const in_port_t port = port_of(fd);
    if (way == 0) CHECK(dup2(ends[1], fd) == fd);
    if (way == 1) CHECK(close(fd) == 0);
    if (way == 2) CHECK(close_range(fd, fd, 0) == 0);
    if (way == 3) CHECK(fclose(fdopen(fd, "r")) == 0);
    if (way == 4) CHECK(syscall(SYS_close, fd) == 0);
    CHECK(syscall(SYS_dup3, ends[1], fd, 0) == fd);
    expect_pipe_at(fd, ends[0]);
    CHECK(port_is_free(port) && close(fd) == 0);
  }
}

static void socket_replaces_socket(void) {
  const int kept = bound_socket();
  const int replaced = bound_socket();
  const in_port_t port = port_of(replaced);
  CHECK_FAILS(dup2(999, replaced), EBADF);
  expect_working(replaced);
  CHECK(dup2(kept, replaced) == replaced);
  CHECK(port_of(replaced) == port_of(kept) && port_is_free(port));
}

static void closes_everything_else(void) {
  const int fd = dup2(bound_socket(), 50);
  for (int other = 3; other < 50; ++other) close(other);
  expect_working(fd);
  const int doomed = bound_socket();
  const in_port_t port = port_of(doomed);
  CHECK(dup2(0, 49) == 49 && dup2(0, 51) == 51 && dup2(0, 500) == 500);
  CHECK(close_range(3, 49, 0) == 0);
  closefrom(51);
  CHECK(fcntl(49, F_GETFD) == -1 && fcntl(51, F_GETFD) == -1 && fcntl(500, F_GETFD) == -1);
  CHECK(port_is_free(port));
  expect_working(fd);
}

static void file_calls(void) {
  const int fd = bound_socket();
  char head[3];
  char tail[8];
  const struct iovec pieces[] = {{head, sizeof head}, {tail, sizeof tail}};
  for (int i = 0; i < 3; ++i) send_text(fd, port_of(fd), "abcdef");
  CHECK(read(fd, tail, opaque(0)) == 0 && readv(fd, pieces, 0) == 0);
  CHECK(read(fd, head, opaque(sizeof head)) == 3 && memcmp(head, "abc", 3) == 0);
  CHECK(readv(fd, pieces, 2) == 7 && strcmp(tail, "def") == 0);
  CHECK(preadv2(fd, pieces, 2, -1, 0) == 7);
  CHECK(ioctl(fd, FIONBIO, &(int){1}) == 0 && (fcntl(fd, F_GETFL) & O_NONBLOCK) != 0);
  CHECK_FAILS(read(fd, tail, sizeof tail), EAGAIN);
  CHECK_FAILS(pread(fd, tail, sizeof tail, 0), ESPIPE);
  CHECK_FAILS(ioctl(fd, FIONREAD, &(int){0}), ENOTTY);
  CHECK_FAILS(write(fd, "x", 1), EOPNOTSUPP);
  CHECK_FAILS(writev(fd, pieces, 2), EOPNOTSUPP);
  CHECK_FAILS(pwritev2(fd, pieces, 2, -1, 0), EOPNOTSUPP);
  CHECK(mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0) == MAP_FAILED && errno == ENODEV);
}

static void stream_calls(void) {
  const int fd = bound_socket();
  int ends[2];
  int value = 0;
  socklen_t size = sizeof value;
  CHECK_FAILS(listen(fd, 1), EOPNOTSUPP);
  CHECK_FAILS(accept(fd, NULL, NULL), EOPNOTSUPP);
  CHECK_FAILS(accept4(fd, NULL, NULL, 0), EOPNOTSUPP);
  CHECK_FAILS(shutdown(fd, SHUT_RDWR), EOPNOTSUPP);
  CHECK_FAILS(socketpair(AF_RDS, SOCK_SEQPACKET, 0, ends), EOPNOTSUPP);
  CHECK_FAILS(socket(AF_RDS, SOCK_DGRAM, 0), ESOCKTNOSUPPORT);
  CHECK(getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &value, &size) == 0 && value == AF_RDS);
  expect_working(fd);

  char byte = 0;
  CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
  CHECK(write(ends[0], "u", 1) == 1 && shutdown(ends[0], SHUT_WR) == 0);
  CHECK(recv(ends[1], &byte, opaque(1), 0) == 1);
  CHECK(recv(ends[1], &byte, opaque(1), 0) == 0);
}

const struct test_case descriptor_cases[] = {
    {"socket_and_pipe", socket_and_pipe},
    {"edge_triggered", edge_triggered},
    {"select_as_in_linux", select_as_in_linux},
    {"signal_interrupts", signal_interrupts},
    {"signal_restarts", signal_restarts},
    {"masked_signal_interrupts", masked_signal_interrupts},
    {"duplicates", duplicates},
    {"number_is_reused", number_is_reused},
    {"socket_replaces_socket", socket_replaces_socket},
    {"closes_everything_else", closes_everything_else},
    {"file_calls", file_calls},
    {"stream_calls", stream_calls},
    {NULL, NULL},
};
