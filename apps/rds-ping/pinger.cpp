#include "apps/rds-ping/pinger.hpp"

#include <sys/timerfd.h>

#include <cerrno>

#include "apps/common/failure.hpp"
#include "apps/common/info.hpp"

namespace librds::tools::ping {

Pinger::Pinger(const Options& options, Report& report)
    : options_(options), report_(report), timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) {
  if (!timer_) fail_system_call("cannot create a timer");
  while (slots_.size() < options.sockets) slots_.push_back({open_socket()});
}

RdsSocket Pinger::open_socket() const {
  RdsSocket socket(options_.source, options_.tos);
  socket.never_linger();
  return socket;
}

void Pinger::run(const StopSignal& stop) {
  try {
    exchange(stop);
  } catch (const Failure& failure) {
    report_.summary(sent_, failure.what());
    throw;
  }
  report_.summary(sent_, trouble());
}

void Pinger::exchange(const StopSignal& stop) {
  for (;;) {
    for (Slot& slot : slots_) {
      if (slot.waiting && Clock::now() >= slot.sent_at + options_.timeout) give_up(slot);
    }
    if (can_send() && Clock::now() >= next_ping_) send();
    const std::optional<Clock::time_point> deadline = next_deadline();
    if (!deadline || !wait_until(*deadline, stop)) break;
  }
}

bool Pinger::can_send() {
  return (options_.count == 0 || sent_ < options_.count) && !next_slot().waiting;
}

void Pinger::send() {
  Slot& slot = next_slot();
  slot.number = ++sent_;
  slot.sent_at = Clock::now();
  // Pings that were held up do not catch up in a burst.
  next_ping_ += options_.interval;
  if (next_ping_ < slot.sent_at) next_ping_ = slot.sent_at + options_.interval;
  const Endpoint& to = options_.destination;
  slot.waiting = rds_sendto(slot.socket.fd(), nullptr, 0, 0, to.data(), to.size()) == 0;
  if (!slot.waiting) report_.send_failed(slot.number, rds_last_error());
}

void Pinger::receive(Slot& slot) {
  sockaddr_storage name{};
  socklen_t size = sizeof name;
  auto* address = reinterpret_cast<sockaddr*>(&name);
  if (rds_recvfrom(slot.socket.fd(), nullptr, 0, 0, address, &size) < 0) {
    if (errno != EAGAIN) fail_rds_call("cannot receive");
    return;
  }
  const Duration round_trip = Clock::now() - slot.sent_at;
  const Endpoint from(address);
  // A pong comes from port 0. Any other message was meant for this port's previous owner.
  const bool is_pong = size != 0 && from.port() == 0;
  if (!is_pong || slot.number == 0) return;
  report_.reply(slot.number, round_trip, from, !slot.waiting);
  slot.waiting = false;
}

void Pinger::give_up(Slot& slot) {
  // The pong may have come while this process was stopped.
  receive(slot);
  if (!slot.waiting) return;
  report_.lost(slot.number, trouble());
  // The slot gets a new socket, so that a late pong cannot be taken for the next ping's.
  slot.socket.cancel_sent_to(options_.destination);
  slot = {open_socket()};
}

std::optional<Clock::time_point> Pinger::next_deadline() {
  std::optional<Clock::time_point> deadline;
  if (can_send()) deadline = next_ping_;
  for (const Slot& slot : slots_) {
    const Clock::time_point expiry = slot.sent_at + options_.timeout;
    if (slot.waiting && (!deadline || expiry < *deadline)) deadline = expiry;
  }
  return deadline;
}

bool Pinger::wait_until(Clock::time_point deadline, const StopSignal& stop) {
  const std::lldiv_t time =
      std::lldiv(Duration(deadline.time_since_epoch()).count(), 1'000'000'000);
  const itimerspec alarm{.it_value = {.tv_sec = time.quot, .tv_nsec = time.rem}};
  if (timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &alarm, nullptr) != 0) {
    fail_system_call("cannot set a timer");
  }

  std::vector<pollfd> watched;
  watched.reserve(slots_.size() + 2);
  for (const Slot& slot : slots_) watched.push_back({slot.socket.fd(), POLLIN});
  watched.push_back({timer_.get(), POLLIN});
  watched.push_back({stop.fd(), POLLIN});
  if (rds_poll(watched.data(), watched.size(), -1) < 0 && errno != EINTR) {
    fail_rds_call("cannot wait for replies");
  }
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    if (watched[index].revents != 0) receive(slots_[index]);
  }
  return watched.back().revents == 0;
}

std::string Pinger::trouble() const {
  return connection_trouble(slots_.front().socket, options_.source, options_.destination);
}

}  // namespace librds::tools::ping
