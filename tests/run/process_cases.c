/* An RDS socket that goes from one process to another. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "unmodified.h"

static void expect_echo(in_port_t port) {
  const int fd = bound_socket();
  send_text(fd, port, "echo");
  expect_text(fd, "echo");
  CHECK(close(fd) == 0);
}

static void child_closes(void) {
  const int fd = bound_socket();
  for (int uses_it = 0; uses_it < 2; ++uses_it) {
    send_text(fd, port_of(fd), "for the parent");
    const pid_t child = start_child();
    if (child == 0) {
      if (uses_it) port_of(fd);
      exit(close(fd));
    }
    expect_success(child);
    expect_text(fd, "for the parent");
  }
}

static void parent_and_child_take_turns(void) {
  const int fd = bound_socket();
  send_text(fd, port_of(fd), "first");
  send_text(fd, port_of(fd), "second");
  send_text(fd, port_of(fd), "third");
  expect_text(fd, "first");
  const pid_t child = start_child();
  if (child == 0) {
    expect_text(fd, "second");
    exit(0);
  }
  expect_success(child);
  expect_text(fd, "third");
}

/* As a daemon does: the process that bound the socket exits, and its child tidies up. */
static void parent_exits(void) {
  int report[2];
  CHECK(pipe(report) == 0);
  const pid_t parent = start_child();
  if (parent == 0) {
    const int fd = dup2(bound_socket(), 40);
    const pid_t binder = getpid();
    if (start_child() != 0) exit(0);
    CHECK(setsid() > 0 && dup2(report[1], 41) == 41);
    CHECK(close_range(3, 39, 0) == 0);
    closefrom(42);
    while (getppid() == binder) usleep(1000);
    const in_port_t port = port_of(fd);
    CHECK(write(41, &port, sizeof port) == sizeof port);
    echo_once(fd);
    exit(0);
  }
  expect_success(parent);
  in_port_t port = 0;
  CHECK(close(report[1]) == 0 && read(report[0], &port, sizeof port) == sizeof port);
  expect_echo(port);
}

static void eight_children_bind(void) {
  const int fd = bound_socket();
  const in_port_t port = port_of(fd);
  pid_t children[8];
  for (int i = 0; i < 8; ++i) {
    if ((children[i] = start_child()) != 0) continue;
    const int own = bound_socket();
    send_text(own, port, "hello");
    expect_text(own, "hello");
    exit(0);
  }
  for (int i = 0; i < 8; ++i) echo_once(fd);
  for (int i = 0; i < 8; ++i) expect_success(children[i]);
}

/* The set is filled before the child's first socket call, and a duplicate made. */
static void child_binds_inherited_socket(void) {
  const int fd = unbound_socket();
  const int copy = dup(fd);
  const pid_t child = start_child();
  if (child == 0) {
    const int epoll = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0 && try_bind(fd, 0) == 0);
    send_text(copy, port_of(fd), "seen");
    CHECK(epoll_wait(epoll, &event, 1, kPatienceMs) == 1 && event.events == EPOLLIN);
    expect_text(fd, "seen");
    exit(0);
  }
  CHECK(close(fd) == 0 && close(copy) == 0);
  expect_success(child);
}

static void survives_exec(void) {
  const int fd = bound_socket();
  const in_port_t port = port_of(fd);
  const pid_t child = start_child();
  if (child == 0) exec_echo(fd);
  CHECK(close(fd) == 0);
  expect_echo(port);
  expect_success(child);
}

/* What a child of vfork does to its descriptors leaves its parent's alone. */
static void vfork_child_tidies_up(void) {
  const int fd = bound_socket();
  const int other = bound_socket();
  int ends[2];
  CHECK(pipe(ends) == 0);
  const pid_t child = vfork();
  if (child == 0) {
    dup2(fd, ends[0]);
    dup2(fd, 0);
    close(other);
    close_range(3, ~0U, 0);
    exec_echo(0);
  }
  send_text(other, port_of(fd), "echo");
  expect_text(other, "echo");
  expect_success(child);
  expect_working(fd);
  CHECK_FAILS(send(ends[0], "p", 1, 0), ENOTSOCK);
}

static void passed_over_unix_socket(void) {
  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
  union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
  } control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
  char byte = 0;
  struct msghdr message = {NULL, 0, &(struct iovec){&byte, 1}, 1, &control, sizeof control};
  int fd = -1;
  const pid_t child = start_child();
  if (child == 0) {
    CHECK(recvmsg(ends[1], &message, 0) == 1);
    memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
    echo_once(fd);
    exit(0);
  }
  fd = bound_socket();
  const in_port_t port = port_of(fd);
  memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
  CHECK(sendmsg(ends[0], &message, 0) == 1 && close(fd) == 0);
  expect_echo(port);
  expect_success(child);
}

static void killed_child_frees_its_port(void) {
  const int fd = bound_socket();
  const in_port_t port = port_of(fd);
  const pid_t child = start_child();
  if (child == 0) {
    send_text(bound_socket(), port, "bound");
    pause();
  }
  char text[8];
  struct sockaddr_in from = {0};
  CHECK(recvfrom(fd, text, sizeof text, 0, (struct sockaddr*)&from, &(socklen_t){sizeof from}) > 0);
  CHECK(!port_is_free(from.sin_port));
  CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
  CHECK(port_is_free(from.sin_port));
}

static void has_no_other_children(void) {
  expect_working(bound_socket());
  CHECK_FAILS(waitpid(-1, NULL, WNOHANG), ECHILD);
}

const struct test_case process_cases[] = {
    {"child_closes", child_closes},
    {"parent_and_child_take_turns", parent_and_child_take_turns},
    {"parent_exits", parent_exits},
    {"eight_children_bind", eight_children_bind},
    {"child_binds_inherited_socket", child_binds_inherited_socket},
    {"survives_exec", survives_exec},
    {"vfork_child_tidies_up", vfork_child_tidies_up},
    {"passed_over_unix_socket", passed_over_unix_socket},
    {"killed_child_frees_its_port", killed_child_frees_its_port},
    {"has_no_other_children", has_no_other_children},
    {NULL, NULL},
};
