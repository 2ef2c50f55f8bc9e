// The host's side of the rings (see mailbox/ring.hpp) that lead to one socket. The host opens and
// ends them, and reads only their cursors, never their messages.
#pragma once

#include <vector>

#include "rds/core/socket.hpp"
#include "rds/mailbox/mailbox.hpp"

namespace librds::attach {

class Rings : Pinned {
 public:
  // `hosts_bytes` counts the memory of all the rings of this host.
  Rings(Mailbox& mailbox, Socket& socket, std::uint64_t& hosts_bytes);
  ~Rings();

  bool empty() const { return rings_.empty(); }
  // Ends the rings that an earlier host has left. Their messages can still be read. It may throw.
  Status restore();
  // Returns the ring's id. `pushed` is the number of messages that the inbox has had. It may throw.
  Result<std::uint32_t> open(std::uint16_t port, std::uint32_t area, std::uint64_t pushed);
  Status add_area(std::uint16_t port, std::uint32_t id, std::uint32_t area);
  void end_from(std::uint16_t port);
  void end_all();
  // Ends the rings that have been idle since the last call.
  void end_idle();
  // Frees the rings that have ended and been read, and those in which a holder has found garbage.
  void free_finished();

  // The inbox has taken the message under this serial, and the socket is about to count it.
  void handle_arrival(const Message& message, std::uint64_t serial);
  // Tells the socket what is unread, and the senders and the holders what follows from that.
  void count_unread();
  void arm_bells();
  // Whether any message has been read since the last call.
  bool take_progress();
  // The socket is closing.
  void count_drops();

 private:
  struct Ring {
    RingHead& head() const { return *reinterpret_cast<RingHead*>(head_memory.bytes().data()); }

    std::size_t slot = 0;
    std::uint32_t id = 0;
    std::uint16_t port = 0;
    Mapping head_memory;
    std::uint64_t bytes = 0;  // Of memory
    std::uint64_t end = 0;
    std::uint64_t written_at_last_look = 0;
    Unacked unread;
  };

  Status allocate(Ring& ring, std::uint32_t area);
  void end(Ring& ring);
  void punch(std::uint32_t first_id, std::uint64_t count) const;
  Unacked unread_in(const Ring& ring) const;

  Mailbox& mailbox_;
  RingTable& table_;
  Socket& socket_;
  Context& context_;
  std::uint64_t& hosts_bytes_;
  std::vector<Ring> rings_;
  std::uint64_t reads_counted_;
  std::uint64_t reads_at_last_look_ = 0;
};

}  // namespace librds::attach
