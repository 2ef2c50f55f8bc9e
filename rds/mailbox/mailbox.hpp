// One process's view of a mailbox. layout.hpp says what is in it.
#pragma once

#include <memory>

#include "rds/mailbox/arena.hpp"

namespace librds {

class Mailbox : Pinned {
 public:
  // What an idle mailbox takes at most: its page of state, and the first page of each arena.
  static constexpr std::size_t kIdleSize = 12 << 10;

  static Result<std::shared_ptr<Mailbox>> create(const PortOptions& options);
  // Maps a file from another process. The file is left with the caller if this fails.
  static Result<std::shared_ptr<Mailbox>> open(UniqueFd& file);
  Mailbox(UniqueFd&& file, Mapping page, std::uint64_t inode);

  UniqueFd& file() { return file_; }
  std::uint64_t inode() const { return inode_; }
  MailboxPage& page() const { return page_; }
  Arena& outbox() { return outbox_; }
  Arena& inbox() { return inbox_; }
  void set_may_map(bool may_map) {
    outbox_.set_may_map(may_map);
    inbox_.set_may_map(may_map);
  }

  // A holder calls this, with the mutex, to pass the socket's settings to the host.
  void show_settings(const PortOptions& options, const Endpoint& connected);

 private:
  UniqueFd file_;
  Mapping mapping_;
  std::uint64_t inode_;
  MailboxPage& page_;
  Arena outbox_{file_, Arena::Side::kOutbox, page_.holders.arena};
  Arena inbox_{file_, Arena::Side::kInbox, page_.host.arena};
};

// The returned pointer keeps the mailbox mapped.
inline std::shared_ptr<DescriptorState> descriptor_state_in(const std::shared_ptr<Mailbox>& box) {
  return {box, &box->page().descriptor};
}

template <typename Record>
std::byte* payload_of(Record& record) {
  return reinterpret_cast<std::byte*>(&record + 1);
}

// Why a socket fails whose mailbox holds garbage.
inline Status written_over() { return {EHOSTDOWN, "its shared memory has been written over"}; }

}  // namespace librds
