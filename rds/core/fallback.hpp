// Moves sockets that did not choose their transport to TCP, if RDMA has never reached their peer.
//
// Many Ethernet cards do RoCE in networks that do not. So while an RDMA connection waits for its
// first link, TCP is tried beside it. Only once TCP has been up for a while, which shows that the
// peer is there and that RDMA has had its chance, do the sockets move. RDMA is still tried, and if
// it ever comes up they move back.
//
// Invariant: all such sockets with the connection's TOS move at once, and only while none of their
// messages has a number. That keeps their order, and it lets one flag in the ledger tell the next
// host which connection has numbered a message.
#pragma once

#include <cstdint>

#include "rds/core/timer.hpp"

namespace librds {

class Connection;

class Fallback : Pinned {
 public:
  // Every connection has one, but only that of an RDMA connection is ever asked.
  Fallback(Connection& rdma, TimerQueue& timers);
  ~Fallback();

  // The connection for a socket that may fall back, and is about to send.
  Connection& choose();
  void handle_link_up();
  // Whether sockets have moved to TCP. The RDMA connection must not be forgotten meanwhile.
  bool is_in_use() const { return has_fallen_back_ && find_tcp() != nullptr; }
  bool has_fallen_back() const { return has_fallen_back_; }
  void set_fallen_back(bool has_fallen_back);

 private:
  Connection* find_tcp() const;
  void handle_timer();
  void try_tcp();
  void stop_trying_tcp();
  void move_to(Connection& tcp);
  void move_back_from(Connection& tcp);

  Connection& rdma_;
  bool has_fallen_back_ = false;
  bool is_trying_tcp_ = false;
  std::uint8_t ticks_with_tcp_up_ = 0;
  std::uint8_t ticks_held_on_tcp_ = 0;
  Timer timer_;
};

}  // namespace librds
