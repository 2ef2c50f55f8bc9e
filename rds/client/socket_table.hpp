// Finds a socket by one of its descriptors, or by their inode.
#pragma once

#include <unordered_map>
#include <vector>

#include "rds/client/open_socket.hpp"

namespace librds {

class SocketTable : Pinned {
 public:
  using ByInode = std::unordered_map<std::uint64_t, SocketRef>;

  // Knows only the descriptors that were added, and not the application's own duplicates.
  OpenSocket* find(int fd) const {
    return static_cast<std::size_t>(fd) < by_descriptor_.size() ? by_descriptor_[fd] : nullptr;
  }
  OpenSocket* find_by_inode(std::uint64_t inode) const;
  // -1 if the table lists no open descriptor of the socket.
  static int any_descriptor_of(const OpenSocket& socket);
  const ByInode& sockets() const { return by_inode_; }

  void add(OpenSocket& socket) { by_inode_.emplace(socket.inode(), &socket); }
  // It changes nothing if it throws.
  void add_descriptor(int fd, OpenSocket& socket);
  void remove_descriptor(int fd);
  void remove(OpenSocket& socket);

 private:
  std::vector<OpenSocket*> by_descriptor_;
  ByInode by_inode_;
};

// Whether the descriptor is in the table, or was in the parent's at the fork. It needs no lock, so
// a preloaded wrapper can ask about every descriptor, even inside the library or a signal handler.
bool is_listed_descriptor(int fd);
// The first such descriptor from `first` to `last`, or -1.
int next_listed_descriptor(int first, int last);
// Looks only among the descriptors that were listed without being added to any table.
int next_untabled_descriptor(int first, int last);
// Lists a socket from another process, which its first use adds to the table.
void list_descriptor(int fd);
// Works even on a descriptor that only the parent's table has.
void unlist_descriptor(int fd);

}  // namespace librds
