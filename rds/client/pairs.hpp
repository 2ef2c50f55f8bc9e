// The ports of a socket's own address that it sends to, and its rings (see mailbox/ring.hpp) to
// those that it talks to a lot. It is handed the time.
#pragma once

#include <memory>
#include <vector>

#include "rds/mailbox/ring_writer.hpp"

namespace librds {

class Pairs {
 public:
  struct Pair {
    std::uint16_t port = 0;
    std::unique_ptr<RingWriter> ring;
    bool may_grow = true;
    // A ring's first message goes through the host, which then watches the port if it should.
    bool is_introduced = false;
    // If this process holds the receiver too: its inode, and one of its descriptors.
    std::uint64_t receiver = 0;
    int receivers_descriptor = -1;

    Time since;  // When the count began, or the ring was last used
    std::uint32_t weight = 0;
    std::uint32_t attempts = 0;  // Those since a ring last proved worth its while
  };

  // Counts a message for that port. True if it is time to ask for a ring.
  bool count(std::uint16_t port, std::uint32_t length, Time now);
  // Null unless there is a ring to the port that may be written, which then counts as used.
  Pair* find_ring(std::uint16_t port, Time now);
  // Does nothing if the port is no longer counted.
  void add_ring(Pair opened, Time now);
  static void drop_ring(Pair& pair);
  void drop_idle_rings(Time now);
  void drop_rings();
  bool has_rings() const;

  // Whether to wait until the host has delivered the socket's earlier messages, so that this one
  // can take its ring. A socket that keeps sending through the host must not wait each time.
  bool should_wait_for_host(std::uint32_t length);
  void handle_sent_through_host(std::uint16_t port);
  void handle_written(Pair& pair, std::uint32_t length);

 private:
  Pair* find(std::uint16_t port);

  std::vector<Pair> pairs_;
  std::uint64_t weight_before_wait_ = 0;
};

}  // namespace librds
