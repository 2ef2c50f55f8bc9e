// Sends every datagram back, to any number of clients, from one socket.
//
// usage: echo_server ADDRESS
#include <iostream>
#include <rds/rds.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: echo_server ADDRESS");
  rds::Socket socket({argv[1], 4000});
  std::cout << "ready" << std::endl;

  std::vector<std::byte> buffer(rds::kMaxMessage);
  for (;;) {
    const rds::Message request = socket.receive(buffer);
    socket.send(request.from, request.data);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
