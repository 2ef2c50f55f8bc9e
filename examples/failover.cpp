// Asks echo servers in turn, and moves on from each one that is dead.
//
// usage: failover LOCAL_ADDRESS SERVER_ADDRESS...
#include <iostream>
#include <rds/rds.hpp>

namespace {

// A peer event is about an address, which outlives the server if rdsd or another program uses it
// too. A port event is about the server's own socket.
bool says_it_is_gone(const rds::Message& message, const rds::Address& server) {
  if (const auto& event = message.peer_event) {
    return event->peer == server.with_port(0) && event->state != rds::PeerEvent::kUp;
  }
  const auto& event = message.port_event;
  return event && event->peer == server && event->state == rds::PortEvent::kClosed;
}

// The server's answer, or nothing once it is reported gone.
std::optional<rds::Message> ask(rds::Socket& socket, const rds::Address& server) {
  socket.send(server, "request");
  for (;;) {
    rds::Message message = socket.receive();
    if (message.from == server) return message;
    if (says_it_is_gone(message, server)) {
      // Otherwise the request would be delivered when the server comes back. It may have been
      // delivered already, so a request that is sent elsewhere has to be safe to repeat.
      socket.cancel(server);
      return std::nullopt;
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) throw std::invalid_argument("usage: failover LOCAL_ADDRESS SERVER_ADDRESS...");
  rds::Socket socket({argv[1], 0});
  socket.watch_peers(std::chrono::seconds(2));
  socket.watch_ports();
  socket.set_peer_send_buffer(rds::kMaxMessage);  // A dead peer cannot fill the send buffer.

  for (int i = 2; i < argc; ++i) {
    if (const auto answer = ask(socket, {argv[i], 4000})) {
      std::cout << answer->from.host() << " answered\n";
      return 0;
    }
    std::cout << argv[i] << " is down\n";
  }
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
