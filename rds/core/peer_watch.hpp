// Tells the sockets that have asked for RDS_PEER_EVENTS whether one connection's peer is up.
//
// A peer is up whenever it is heard, and down once it has been silent for a socket's timeout. While
// anyone watches, a quiet peer is asked for an ack a few times in each timeout.
#pragma once

#include "rds/core/flow.hpp"
#include "rds/core/timer.hpp"

namespace librds {

class PeerWatch : Pinned {
 public:
  PeerWatch(Connection& connection, TimerQueue& timers);

  // The flow's socket has turned its events on, or has changed their timeout.
  void add(Flow& flow);
  bool is_running() const { return timer_.running(); }
  Time last_heard() const { return last_heard_; }

  void handle_heard() {
    last_heard_ = timers_.now();
    if (flows_await_peer_) report_up();
  }
  void handle_heard_on_other_path() {
    heard_on_other_path_ = timers_.now();
    if (flows_await_peer_) report_up();
  }
  void handle_restart();
  // A socket had no room for its event, so it is tried again when the peer is next heard.
  void report_when_heard() { flows_await_peer_ = true; }

 private:
  void report_up();
  void handle_timer();

  Connection& connection_;
  TimerQueue& timers_;
  List<Flow, PeerWatch> flows_;
  bool flows_await_peer_ = false;  // Some flow is to report the peer as up when it is heard.
  Time last_heard_;
  Time heard_on_other_path_;
  Time due_;  // When the timer should have fired
  Timer timer_;
};

}  // namespace librds
