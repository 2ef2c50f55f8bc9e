#include "rds/socket/socket_table.hpp"

#include "rds/base/descriptor_set.hpp"

namespace librds {
namespace {

constinit DescriptorSet listed;

}  // namespace

bool is_listed_descriptor(int fd) { return listed.contains(fd); }

int next_listed_descriptor(int first, int last) { return listed.next(first, last); }

void list_descriptor(int fd) { listed.insert(fd); }

void unlist_descriptor(int fd) { listed.erase(fd); }

OpenSocket* SocketTable::find_by_inode(std::uint64_t inode) const {
  const auto found = by_inode_.find(inode);
  return found == by_inode_.end() ? nullptr : found->second.get();
}

int SocketTable::any_descriptor_of(const OpenSocket& socket) const {
  for (int fd = 0; fd < static_cast<int>(by_descriptor_.size()); ++fd) {
    if (by_descriptor_[fd] != &socket) continue;
    // The application may have closed it behind our back, and opened something else.
    const Result<std::uint64_t> inode = socket_inode(fd);
    if (inode.ok() && *inode == socket.inode()) return fd;
  }
  return -1;
}

void SocketTable::add_descriptor(int fd, OpenSocket& socket) {
  if (static_cast<std::size_t>(fd) >= by_descriptor_.size()) by_descriptor_.resize(fd + 1);
  remove_descriptor(fd);
  by_descriptor_[fd] = &socket;
  ++socket.listed_descriptors;
  listed.insert(fd);
}

void SocketTable::remove_descriptor(int fd) {
  listed.erase(fd);
  if (find(fd) != nullptr) --std::exchange(by_descriptor_[fd], nullptr)->listed_descriptors;
}

void SocketTable::remove(OpenSocket& socket) {
  for (int fd = 0; socket.listed_descriptors > 0; ++fd) {
    if (by_descriptor_[fd] == &socket) remove_descriptor(fd);
  }
  by_inode_.erase(socket.inode());
}

}  // namespace librds
