// One socket reads another's memory, with no copy and no help from its owner.
//
// usage: rdma_read ADDRESS_ON_AN_RDMA_DEVICE
//        RDS_TRANSPORT=loop rdma_read 10.0.0.1      without a device
#include <iostream>
#include <rds/rds.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: rdma_read ADDRESS");
  rds::Socket owner({argv[1], 0}, rds::Transport::kRdma);
  rds::Socket reader({argv[1], 0}, rds::Transport::kRdma);

  // The owner registers its memory, and sends the cookie and the size.
  std::string page = "read in place";
  const rds::Region region = owner.register_memory(page);
  owner.send(reader.address(), std::to_string(page.size()),
             {.operation = rds::Share{region.cookie()}});

  // The reader fetches the bytes. Its message follows the read, and tells the owner so.
  const rds::Message offer = reader.receive();
  std::string copy(std::stoul(std::string(offer.text())), '\0');
  reader.send(offer.from, "done", {.operation = rds::Read{offer.cookie.value(), copy}});
  if (reader.receive().completions.at(0).status != rds::Completion::kSuccess) {
    throw std::runtime_error("the read failed");
  }
  std::cout << "reader: " << copy << '\n';

  // Only now may the region go.
  std::cout << "owner: " << owner.receive().text() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
