/* A C program that sends itself a datagram, and prints it. */
#include <rds/rds.h>
#include <rds/testing.h>
#include <stdio.h>

int main(void) {
  struct sockaddr_in self = {.sin_family = AF_INET, .sin_port = htons(4000)};
  self.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  char text[16] = "";
  const int fd = rds_socket(AF_RDS, SOCK_SEQPACKET, 0);
  if (fd < 0 || rds_bind(fd, (struct sockaddr*)&self, sizeof self) < 0 ||
      rds_sendto(fd, "hello from C", 12, 0, (struct sockaddr*)&self, sizeof self) < 0 ||
      rds_recv(fd, text, sizeof text - 1, 0) < 0 || rds_close(fd) < 0) {
    fprintf(stderr, "%s\n", rds_last_error());
    return 1;
  }
  puts(text);
  return 0;
}
