// A replicated key-value store, which docs/guide.md explains. An address is HOST:PORT.
#include <iostream>

#include "client.hpp"
#include "replica.hpp"

namespace {

constexpr const char* kUsage =
    "usage: store serve LOCAL_ADDRESS OTHER_REPLICA...\n"
    "       store put KEY VALUE REPLICA...\n"
    "       store get KEY REPLICA...";

std::vector<rds::Address> resolve_all(std::span<char*> names) {
  std::vector<rds::Address> addresses;
  for (const char* name : names) addresses.push_back(rds::Address::resolve(name));
  return addresses;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::span<char*> words(argv, argc);
  const std::string_view verb = argc > 1 ? words[1] : "";
  if (verb == "serve" && argc >= 3) {
    store::Replica replica(rds::Address::resolve(words[2]), resolve_all(words.subspan(3)));
    std::cout << "ready" << std::endl;
    replica.run();
  } else if (verb == "put" && argc >= 5) {
    store::Client(resolve_all(words.subspan(4))).put(words[2], words[3]);
  } else if (verb == "get" && argc >= 4) {
    std::cout << store::Client(resolve_all(words.subspan(3))).get(words[2]) << '\n';
  } else {
    throw std::invalid_argument(kUsage);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
