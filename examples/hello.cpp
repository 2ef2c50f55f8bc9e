#include <iostream>
#include <rds/rds.hpp>

int main() {
  rds::Socket server({"127.0.0.1", 4000});
  rds::Socket client({"127.0.0.2", 4000});
  client.send(server.address(), "hello");
  const rds::Message message = server.receive();
  std::cout << message.text() << " from " << message.from << '\n';
}
