/* Sends every datagram back, to any number of clients, from one socket.
 *
 * usage: echo_server_c IPV4_ADDRESS */
#include <arpa/inet.h>
#include <rds/rds.h>
#include <stdio.h>

enum { kPort = 4000, kMaxMessage = 1 << 20 };

static int fail(const char* call) {
  fprintf(stderr, "%s: %s\n", call, rds_last_error());
  return 1;
}

int main(int argc, char** argv) {
  struct sockaddr_in local = {.sin_family = AF_INET, .sin_port = htons(kPort)};
  if (argc != 2 || inet_pton(AF_INET, argv[1], &local.sin_addr) != 1) {
    fprintf(stderr, "usage: %s IPV4_ADDRESS\n", argv[0]);
    return 2;
  }

  const int fd = rds_socket(AF_RDS, SOCK_SEQPACKET, 0);
  if (fd < 0) return fail("rds_socket");
  /* As in the kernel, the default send buffer refuses a message above 104 KiB. */
  const int room = kMaxMessage;
  if (rds_setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &room, sizeof room) < 0) return fail("SO_SNDBUF");
  if (rds_bind(fd, (struct sockaddr*)&local, sizeof local) < 0) return fail("rds_bind");
  puts("ready");
  fflush(stdout);

  for (;;) {
    static char data[kMaxMessage];
    struct sockaddr_in client;
    socklen_t length = sizeof client;
    const ssize_t size = rds_recvfrom(fd, data, sizeof data, 0, (struct sockaddr*)&client, &length);
    if (size < 0) return fail("rds_recvfrom");
    if (rds_sendto(fd, data, (size_t)size, 0, (struct sockaddr*)&client, length) < 0) {
      return fail("rds_sendto");
    }
  }
}
