// What a socket has last been told of each peer by RDS_PEER_EVENTS, so that its next host goes on
// watching those peers and tells it only what is new. Only the host uses the notes, and it trusts
// none. They lie in the mailbox's file, ahead of the arenas.
#pragma once

#include <map>

#include "rds/core/peer_history.hpp"
#include "rds/mailbox/mailbox.hpp"

namespace librds {

class PeerNotes {
 public:
  struct Note {
    ConnectionKey connection;
    PeerEvent reported = PeerEvent::kNone;
  };

  explicit PeerNotes(Mailbox& mailbox) : mailbox_(mailbox) {}

  // For a new host, before it writes. It may throw.
  Status restore();
  // Without room or memory the note is left out, and the next host reports that peer anew.
  void write(ConnectionKey connection, PeerEvent event);
  void clear();
  void for_each(auto visit) const {
    for (const auto& [peer, index] : index_of_peer_) visit(copy_of(notes()[index]));
  }

 private:
  Note* notes() const { return reinterpret_cast<Note*>(mapping_.bytes().data()); }
  Status reach(std::uint32_t count);

  Mailbox& mailbox_;
  Mapping mapping_;
  std::uint32_t count_ = 0;
  std::map<Address, std::uint32_t> index_of_peer_;
};

}  // namespace librds
