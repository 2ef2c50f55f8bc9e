// The socket as a descriptor: dup, fork, and the libc calls that have no rds_ form.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "tests/conformance/harness/socket.hpp"

namespace conformance {
namespace {

Socket adopt(long fd) {
  must(fd, "duplicate");
  Socket socket;
  socket.close();
  socket.fd = static_cast<int>(fd);
  return socket;
}

const Group kDuplicate("dup", [] {
  const Socket peer(net.far, 4001);
  Socket original(net.near, 4000);
  struct stat status {};
  must(outcome(fstat(original.fd, &status)), "fstat");
  see_whether("is_a_socket", S_ISSOCK(status.st_mode));

  Socket copy = adopt(outcome(dup(original.fd)));
  see("name", copy.name().describe());
  must(copy.send(peer.name(), "copy"), "send");
  see("sends_from_the_same_port", peer.await().from.describe());
  must(peer.send(net.near, "once"), "send");
  see("receives", copy.await().describe());
  see("shares_the_queue", original.receive().describe());
  must(copy.set(SOL_RDS, RDS_RECVERR, 1), "RDS_RECVERR");
  see("shares_options", original.get(SOL_RDS, RDS_RECVERR));
  must(outcome(rds_fcntl(copy.fd, F_SETFL, O_NONBLOCK)), "F_SETFL");
  see("shares_nonblock", original.receive({}).describe());

  Socket high = adopt(outcome(rds_fcntl(original.fd, F_DUPFD_CLOEXEC, 200)));
  see("fcntl_descriptor", high.fd);
  see("fcntl_cloexec", outcome(rds_fcntl(high.fd, F_GETFD)));
  must(original.close(), "close");
  must(copy.close(), "close");
  see("port_is_held_by_the_last", Socket().bind(net.near));
  must(peer.send(net.near, "still"), "send");
  see("last_still_receives", high.await().describe());
  must(high.close(), "close");
  see("last_close_frees_the_port", Socket().bind(net.near));

  Socket abandoned(net.near, 4002);
  close(std::exchange(abandoned.fd, -1));
  see("system_close_frees_the_port", Socket().bind(net.near.with_port(4002)));
});

// Runs `work` in a child, and returns its result, which has to fit an exit status.
long in_child(const std::function<long()>& work) {
  const pid_t child = must(outcome(fork()), "fork");
  if (child == 0) {
    alarm(2 * kPatience.count());
    try {
      _exit(static_cast<std::int8_t>(work()));
    } catch (const std::exception& error) {
      std::printf("in a child: %s\n", error.what());
      _exit(-ECHILD);
    }
  }
  int status = 0;
  must(outcome(waitpid(child, &status, 0)), "waitpid");
  return WIFEXITED(status) ? static_cast<std::int8_t>(WEXITSTATUS(status)) : -ECHILD;
}

void observe_fork() {
  const Socket peer(net.far, 4001);
  const Socket shared(net.near, 4000);
  see("child_closes", in_child([&] { return outcome(rds_close(shared.fd)); }));
  must(peer.send(net.near, "parent"), "send");
  see("parent_goes_on", shared.await().describe());
  see("child_sends", in_child([&] { return shared.send(peer.name(), "child"); }));
  see("from_the_shared_port", peer.await().from.describe());
  must(peer.send(net.near, "child"), "send");
  see("child_receives", in_child([&] { return shared.await().result; }));
  see("parent_does_not_as_well", shared.receive().describe());
  see("child_finds_the_port_taken", in_child([] { return Socket().bind(net.near); }));
  see("child_binds_another", in_child([] { return Socket().bind(net.near.with_port(4002)); }));
}
const Group kFork("fork", observe_fork, "!memory");

void observe_libc() {
  const Socket sender(net.near);
  const Socket receiver(net.far, 4000);
  int ends[2];
  see("listen", outcome(listen(receiver.fd, 1)));
  see("accept", outcome(accept(receiver.fd, nullptr, nullptr)));
  see("accept4", outcome(accept4(receiver.fd, nullptr, nullptr, 0)));
  see("shutdown", outcome(shutdown(receiver.fd, SHUT_RDWR)));
  see("socketpair", outcome(socketpair(AF_RDS, SOCK_SEQPACKET, 0, ends)));
  see("mmap",
      mmap(nullptr, 4096, PROT_READ, MAP_SHARED, receiver.fd, 0) == MAP_FAILED ? -errno : 0);
  see("lseek", outcome(lseek(receiver.fd, 0, SEEK_SET)));

  const Socket replaced(net.near, 4002);
  const Socket replacement(net.near, 4003);
  must(outcome(dup2(replacement.fd, replaced.fd)), "dup2");
  see("dup2_name", replaced.name().describe());
  see("dup2_frees_the_old_port", Socket().bind(net.near.with_port(4002)));

  char data[4] = {};
  iovec pieces[] = {{data, 2}, {data + 2, 2}};
  must(sender.connect(net.far), "connect");
  see("write", outcome(write(sender.fd, "x", 1)));
  see("writev", outcome(writev(sender.fd, pieces, 2)));
  for (const char* text : {"one", "longer"}) must(sender.send({}, text), "send");
  sender.flush(net.far);
  see("read_nothing", outcome(read(receiver.fd, data, 0)));
  see("read", outcome(read(receiver.fd, data, sizeof data)));
  see("readv", outcome(readv(receiver.fd, pieces, 2)));
  see("readv_holds", std::string(data, sizeof data));
  must(outcome(fcntl(receiver.fd, F_SETFL, O_NONBLOCK)), "F_SETFL");
  see("read_nonblocking", outcome(read(receiver.fd, data, sizeof data)));
}
const Group kLibc("libc", observe_libc, "kernel,preload");

}  // namespace
}  // namespace conformance
