// How a process recognises an unbound socket that it has been passed, and learns its options.
//
// Such a socket has no host and no mailbox, and its maker may be gone. So a note of its options
// travels in the descriptor itself, as the constants of a socket filter that lets everything
// through. A filter is the one thing of some size that the kernel stores with a socket and gives
// back to any holder.
#pragma once

#include <optional>

#include "rds/client/open_socket.hpp"

namespace librds {

struct UnboundSocket {
  SocketOptions options;
  bool has_exact_pollout = false;
  bool gives_every_edge = false;
};

// Where the system forbids filters, the socket works but cannot be passed before it is bound.
void write_unbound_note(int fd, OpenSocket& socket);
void remove_unbound_note(int fd);
// Nothing if the descriptor has no note.
std::optional<UnboundSocket> read_unbound_note(int fd);

}  // namespace librds
