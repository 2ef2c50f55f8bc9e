// Sends a text to an echo server, and prints the answer.
//
// usage: echo_client LOCAL_ADDRESS SERVER_ADDRESS TEXT
#include <iostream>
#include <rds/rds.hpp>

int main(int argc, char** argv) try {
  if (argc != 4)
    throw std::invalid_argument("usage: echo_client LOCAL_ADDRESS SERVER_ADDRESS TEXT");
  rds::Socket socket({argv[1], 0});
  // A send only queues, so a missing server shows as a missing answer.
  socket.set_receive_timeout(std::chrono::seconds(10));

  socket.send({argv[2], 4000}, std::string_view(argv[3]));
  std::cout << socket.receive().text() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
