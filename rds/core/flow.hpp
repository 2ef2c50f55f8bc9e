// What ties a socket to a connection.
#pragma once

#include <cstdint>

#include "rds/core/list.hpp"
#include "rds/core/message.hpp"
#include "rds/core/port.hpp"

namespace librds {

class Socket;

// One socket's dealings with one peer address. The socket owns it, and the connection lists it.
struct Flow : ListHook<> {
  Flow(Socket& owner, Connection& carrier) : socket(owner), connection(&carrier) {}

  Socket& socket;
  Connection* connection;
  Unacked unacked;
  bool has_sent = false;
  bool hit_peer_limit = false;
  bool restart_is_news = false;
  PeerEvent reported = PeerEvent::kNone;
  Time watched_since;
};

// A transfer from sendmsg until it has been reported. The socket owns it, and the connection lists
// it while the link has it.
struct PendingTransfer : Transfer, ListHook<Connection> {
  PendingTransfer(const Transfer& transfer, Socket& owner, Connection& carrier)
      : Transfer(transfer), socket(owner), connection(carrier) {}

  Socket& socket;
  Connection& connection;
  bool reports_errors = false;
  // The two let go in either order: the message when it is acknowledged or dropped, the link when
  // the device has finished.
  bool message_done = false;
  bool reported = false;
};

}  // namespace librds
