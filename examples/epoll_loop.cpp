// An RDS socket in an ordinary epoll loop: a timer sends three pings, and the loop takes the pongs.
//
// usage: epoll_loop [LOCAL_ADDRESS PEER_ADDRESS]
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <iostream>
#include <rds/rds.hpp>

namespace {

template <typename Result>
Result checked(Result result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

void watch(int epoll, int fd) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  checked(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

// Readable is a hint, so the loop never waits in a receive: it reads until EAGAIN.
int take_pongs(rds::Socket& socket) {
  for (int pongs = 0;; ++pongs) {
    std::error_code error;
    const rds::Message pong = socket.receive({.wait = false}, error);
    if (error == std::errc::resource_unavailable_try_again) return pongs;
    if (error) throw std::system_error(error, rds::last_error());
    std::cout << "pong from " << pong.from.host() << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 1 && argc != 3) throw std::invalid_argument("usage: epoll_loop [LOCAL PEER]");
  rds::Socket socket({argc == 3 ? argv[1] : "127.0.0.1", 0});
  const rds::Address peer(argc == 3 ? argv[2] : "127.0.0.1", 0);  // Port 0 answers pings.

  const int timer = checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "timerfd_create");
  const itimerspec every_50_ms{{0, 50'000'000}, {0, 50'000'000}};
  checked(timerfd_settime(timer, 0, &every_50_ms, nullptr), "timerfd_settime");

  const int epoll = checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
  watch(epoll, socket.fd());
  watch(epoll, timer);

  for (int ticks = 0, pongs = 0; pongs < 3;) {
    epoll_event event{};
    checked(epoll_wait(epoll, &event, 1, -1), "epoll_wait");
    if (event.data.fd == socket.fd()) {
      pongs += take_pongs(socket);
      continue;
    }
    std::uint64_t expirations = 0;
    checked(read(timer, &expirations, sizeof expirations), "read");
    if (++ticks <= 3) socket.send(peer, "", {.wait = false});
    if (ticks == 200) throw std::runtime_error("no answer from " + peer.host());
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
