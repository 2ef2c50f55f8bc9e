// poll, select and epoll, and signals during a blocked call.
#include <sys/epoll.h>
#include <sys/select.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "tests/conformance/harness/socket.hpp"

namespace conformance {
namespace {

constexpr int kPatienceMs = kPatience.count() * 1000;
constexpr short kEveryEvent =
    POLLIN | POLLPRI | POLLOUT | POLLRDNORM | POLLRDBAND | POLLWRNORM | POLLWRBAND | POLLRDHUP;

// Each waits for some of POLLIN and POLLOUT, and returns those that hold.
using Waiter = int (*)(int fd, short wanted, int timeout_ms);

int with_rds_poll(int fd, short wanted, int timeout_ms) {
  pollfd watched{fd, wanted, 0};
  must(outcome(rds_poll(&watched, 1, timeout_ms)), "rds_poll");
  return watched.revents;
}

int with_poll(int fd, short wanted, int timeout_ms) {
  pollfd watched{fd, wanted, 0};
  must(outcome(poll(&watched, 1, timeout_ms)), "poll");
  return watched.revents;
}

int with_select(int fd, short wanted, int timeout_ms) {
  fd_set readable{};
  fd_set writable{};
  if ((wanted & POLLIN) != 0) FD_SET(fd, &readable);
  if ((wanted & POLLOUT) != 0) FD_SET(fd, &writable);
  timeval timeout{timeout_ms / 1000, timeout_ms % 1000 * 1000};
  must(outcome(select(fd + 1, &readable, &writable, nullptr, &timeout)), "select");
  return (FD_ISSET(fd, &readable) ? POLLIN : 0) | (FD_ISSET(fd, &writable) ? POLLOUT : 0);
}

struct Epoll {
  Epoll(int watched, std::uint32_t events) {
    epoll_event event{events, {}};
    must(outcome(epoll_ctl(fd, EPOLL_CTL_ADD, watched, &event)), "epoll_ctl");
  }
  ~Epoll() { close(fd); }
  int wait(int timeout_ms) const {
    epoll_event event{};
    must(outcome(epoll_wait(fd, &event, 1, timeout_ms)), "epoll_wait");
    return event.events;
  }

  int fd = epoll_create1(EPOLL_CLOEXEC);
};

int with_epoll(int fd, short wanted, int timeout_ms) { return Epoll(fd, wanted).wait(timeout_ms); }

void observe_waiter(Waiter wait) {
  const Socket sender = quiet_socket(net.near);
  const Socket receiver = quiet_socket(net.far, 4000);
  const auto now = [&](const Socket& socket) {
    return events_text(wait(socket.fd, POLLIN | POLLOUT, 0));
  };
  const Socket unbound;
  must(unbound.set(SOL_RDS, RDS_CONG_MONITOR, 1), "monitor");
  see("unbound", now(unbound));
  see("idle", now(receiver));
  see("times_out", events_text(wait(receiver.fd, POLLIN, 10)));
  {
    const std::jthread later([&] {
      pause_briefly();
      sender.send(net.far, "first");
    });
    see("wakes_for_a_message", events_text(wait(receiver.fd, POLLIN, kPatienceMs)));
  }
  must(sender.send(net.far, ""), "send");
  sender.flush(net.far);
  must(receiver.await({.flags = MSG_PEEK}).result, "peek");
  see("after_peek", now(receiver));
  must(receiver.await().result, "receive");
  see("empty_message_left", now(receiver));
  must(receiver.await().result, "receive");
  see("all_read", now(receiver));

  if (running("loop")) return;
  fill_send_buffer(sender);
  see("send_buffer_full", now(sender));
  const std::jthread later([&] {
    pause_briefly();
    sender.cancel(net.absent);
  });
  see("wakes_for_room", events_text(wait(sender.fd, POLLOUT, kPatienceMs)));
}

const Group kRdsPoll("rds_poll", [] { observe_waiter(with_rds_poll); });
const Group kSystemPoll("system_poll", [] { observe_waiter(with_poll); });
const Group kSelect("select", [] { observe_waiter(with_select); });
const Group kEpoll("epoll", [] { observe_waiter(with_epoll); });

const Group kPollDetails("poll_detail", [] {
  const Socket sender(net.near);
  Socket receiver = quiet_socket(net.far, 4000);
  const Epoll edges(receiver.fd, EPOLLIN | EPOLLET);
  see("every_event_idle", receiver.events(kEveryEvent));
  must(sender.send(net.far, "x"), "send");
  see("edge", events_text(edges.wait(kPatienceMs)));
  see("every_event_readable", receiver.events(kEveryEvent));
  see("no_event_wanted", receiver.events(0));
  see("only_rdnorm_wanted", receiver.events(POLLRDNORM));

  int pipe_ends[2];
  must(outcome(pipe(pipe_ends)), "pipe");
  pollfd mixed[] = {{pipe_ends[0], POLLIN, 0},
                    {receiver.fd, POLLIN, 0},
                    {pipe_ends[1], POLLOUT, 0},
                    {-1, POLLIN, POLLIN},
                    {900, POLLIN, 0}};
  std::string text = text_of(outcome(rds_poll(mixed, std::size(mixed), kPatienceMs)));
  for (const pollfd& entry : mixed) text += " " + events_text(entry.revents);
  see("with_other_descriptors", text);
  drain(receiver);
  {
    const std::jthread later([&] {
      pause_briefly();
      close(pipe_ends[1]);
    });
    must(outcome(rds_poll(mixed, 2, kPatienceMs)), "poll");
    see("wakes_for_another_descriptor",
        events_text(mixed[0].revents) + " " + events_text(mixed[1].revents));
  }
  close(pipe_ends[0]);
  see("no_descriptors", outcome(rds_poll(nullptr, 0, 1)));

  must(sender.send(net.far, "x"), "send");
  see("edge_after_draining", events_text(edges.wait(kPatienceMs)));
  must(receiver.close(), "close");
  see("close_leaves_epoll", events_text(edges.wait(0)));
});

// Signals the calling thread again and again while it is in `call`, with a handler that has these
// flags. A call that the signals do not end is ended by `release`.
long under_signals(int flags, const std::function<long()>& call,
                   const std::function<void()>& release) {
  static std::atomic<int> handled;
  handled = 0;
  struct sigaction action {};
  action.sa_handler = [](int) { ++handled; };
  action.sa_flags = flags;
  sigaction(SIGUSR1, &action, nullptr);

  const int enough = flags == SA_RESTART && release ? 5 : 500;
  const std::jthread signaller([&, caller = pthread_self()](const std::stop_token& returned) {
    while (handled < enough) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      if (returned.stop_requested()) return;
      pthread_kill(caller, SIGUSR1);
    }
    if (release) release();
  });
  return call();
}

void observe_signals(int flags) {
  const FarThatWakesSenders far;
  const Socket sender(net.near);
  const Socket receiver = quiet_socket(net.far, 4000);
  const auto receive = [&] { return receiver.receive({}).result; };
  const auto send = [&] { return sender.send(net.far, "sent", 0); };
  const auto deliver = [&] { sender.send(net.far, "hello"); };
  see("receive", under_signals(flags, receive, deliver));
  must(receiver.set(SOL_SOCKET, SO_RCVTIMEO, timeval{kPatience.count(), 0}), "SO_RCVTIMEO");
  see("receive_with_timeout", under_signals(flags, receive, deliver));
  mmsghdr message{};
  see("recvmmsg",
      under_signals(
          flags, [&] { return outcome(rds_recvmmsg(receiver.fd, &message, 1, 0, nullptr)); },
          deliver));
  pollfd watched{receiver.fd, POLLIN, 0};
  see("poll",
      under_signals(flags, [&] { return outcome(rds_poll(&watched, 1, kPatienceMs)); }, {}));

  if (running("loop")) return;
  fill_send_buffer(sender);
  see("send_when_full", under_signals(flags, send, [&] { sender.cancel(net.absent); }));
  must(sender.cancel(net.absent), "cancel");
  must(sender.set(SOL_SOCKET, SO_SNDBUF, 65536), "SO_SNDBUF");
  must(sender.send(net.far, "end"), "send");
  std::string arrived;
  while (!arrived.ends_with("end")) {
    const Received received = receiver.await();
    must(received.result, "receive");
    arrived += (arrived.empty() ? "" : " ") + received.data;
  }
  see("arrived", arrived);
  congest(sender, receiver);
  see("send_when_congested", under_signals(flags, send, [&] { drain(receiver); }));
  drain(receiver);
  eventually([&] { return sender.send(net.far, "") == 0; });
  sender.flush(net.far);
}

const Group kSignal("signal", [] { observe_signals(0); });
const Group kRestart(
    "signal_restart", [] { observe_signals(SA_RESTART); }, "prompt-handlers");

}  // namespace
}  // namespace conformance
