#include "rds/core/peer_watch.hpp"

#include <algorithm>

#include "rds/core/connection.hpp"
#include "rds/core/socket.hpp"

namespace librds {
namespace {

constexpr int kHeartbeatsPerTimeout = 4;

}  // namespace

PeerWatch::PeerWatch(Connection& connection, TimerQueue& timers)
    : connection_(connection), timers_(timers), timer_(timers, [this] { handle_timer(); }) {}

void PeerWatch::add(Flow& flow) {
  if (!flow.ListHook<PeerWatch>::is_linked()) flows_.push_back(flow);
  flow.watched_since = timers_.now();
  flows_await_peer_ = true;
  if (!timer_.running() || due_ > timers_.now()) due_ = timers_.now();
  timer_.start(Duration::zero());
}

RDS_COLD void PeerWatch::report_up() {
  flows_await_peer_ = false;
  for (Flow& flow : flows_) flow.socket.report_peer(flow, PeerEvent::kUp);
}

void PeerWatch::handle_restart() {
  for (Flow& flow : flows_) flow.socket.report_peer(flow, PeerEvent::kRestarted);
}

void PeerWatch::handle_timer() {
  const Time now = timers_.now();
  // While this node has stopped reading from the peer, the silence is not the peer's.
  if (connection_.is_paused()) last_heard_ = now;
  const Time heard = std::max(last_heard_, heard_on_other_path_);
  Duration interval = Duration::max();
  Duration next_check = Duration::max();
  for (Flow& flow : flows_) {
    const Duration timeout = flow.socket.peer_timeout();
    if (timeout == Duration::zero()) continue;
    interval = std::min(interval, timeout / kHeartbeatsPerTimeout);
    // While this process was stopped it asked nothing, so that time is not the peer's silence.
    if (const Duration late = now - due_; late > timeout / kHeartbeatsPerTimeout) {
      flow.watched_since = std::min(now, std::max(heard, flow.watched_since) + late);
      flows_await_peer_ = true;
    }
    const Duration left = std::max(heard, flow.watched_since) + timeout - now;
    if (left > Duration::zero()) {
      next_check = std::min(next_check, left);
    } else {
      flow.socket.report_peer(flow, PeerEvent::kDown);
    }
    flows_await_peer_ |= flow.reported != PeerEvent::kUp;
  }
  if (interval == Duration::max()) return;
  timer_.start(std::min(interval, next_check));
  due_ = timer_.deadline();
  if (flows_await_peer_ || now - last_heard_ >= interval) connection_.request_ack();
}

}  // namespace librds
