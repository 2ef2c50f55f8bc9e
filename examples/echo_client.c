/* Sends a text to an echo server, and prints the answer.
 *
 * usage: echo_client_c LOCAL_IPV4_ADDRESS SERVER_IPV4_ADDRESS TEXT */
#include <arpa/inet.h>
#include <rds/rds.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>

enum { kPort = 4000, kMaxMessage = 1 << 20 };

static int fail(const char* call) {
  fprintf(stderr, "%s: %s\n", call, rds_last_error());
  return 1;
}

int main(int argc, char** argv) {
  struct sockaddr_in local = {.sin_family = AF_INET}; /* Port 0 picks a free one. */
  struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(kPort)};
  if (argc != 4 || inet_pton(AF_INET, argv[1], &local.sin_addr) != 1 ||
      inet_pton(AF_INET, argv[2], &server.sin_addr) != 1) {
    fprintf(stderr, "usage: %s LOCAL_IPV4_ADDRESS SERVER_IPV4_ADDRESS TEXT\n", argv[0]);
    return 2;
  }

  const int fd = rds_socket(AF_RDS, SOCK_SEQPACKET, 0);
  if (fd < 0) return fail("rds_socket");
  /* A send only queues, so a missing server shows as a missing answer. */
  const struct timeval patience = {.tv_sec = 10};
  if (rds_setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) < 0) {
    return fail("SO_RCVTIMEO");
  }
  if (rds_bind(fd, (struct sockaddr*)&local, sizeof local) < 0) return fail("rds_bind");

  if (rds_sendto(fd, argv[3], strlen(argv[3]), 0, (struct sockaddr*)&server, sizeof server) < 0) {
    return fail("rds_sendto");
  }
  static char answer[kMaxMessage];
  const ssize_t size = rds_recv(fd, answer, sizeof answer, 0);
  if (size < 0) return fail("rds_recv");
  printf("%.*s\n", (int)size, answer);
  return rds_close(fd) < 0 ? fail("rds_close") : 0;
}
