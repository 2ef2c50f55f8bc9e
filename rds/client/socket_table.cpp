#include "rds/client/socket_table.hpp"

#include <algorithm>

#include "rds/base/descriptor_set.hpp"
#include "rds/client/shortcut_table.hpp"

namespace librds {
namespace {

constinit DescriptorSet listed;
constinit DescriptorSet untabled;

}  // namespace

bool is_listed_descriptor(int fd) { return listed.contains(fd); }

int next_listed_descriptor(int first, int last) { return listed.next(first, last); }

int next_untabled_descriptor(int first, int last) { return untabled.next(first, last); }

void list_descriptor(int fd) {
  listed.insert(fd);
  untabled.insert(fd);
}

void unlist_descriptor(int fd) {
  listed.erase(fd);
  untabled.erase(fd);
}

OpenSocket* SocketTable::find_by_inode(std::uint64_t inode) const {
  const auto found = by_inode_.find(inode);
  return found == by_inode_.end() ? nullptr : found->second.get();
}

int SocketTable::any_descriptor_of(const OpenSocket& socket) {
  for (const int fd : socket.listed_descriptors) {
    // The application may have closed it behind our back, and opened something else.
    const Result<std::uint64_t> inode = socket_inode(fd);
    if (inode.ok() && *inode == socket.inode()) return fd;
  }
  return -1;
}

void SocketTable::add_descriptor(int fd, OpenSocket& socket) {
  if (static_cast<std::size_t>(fd) >= by_descriptor_.size()) by_descriptor_.resize(fd + 1);
  socket.listed_descriptors.push_back(fd);
  remove_descriptor(fd);
  by_descriptor_[fd] = &socket;
  listed.insert(fd);
}

void SocketTable::remove_descriptor(int fd) {
  unlist_descriptor(fd);
  if (find(fd) == nullptr) return;
  ShortcutTable::close(fd);
  auto& numbers = std::exchange(by_descriptor_[fd], nullptr)->listed_descriptors;
  numbers.erase(std::ranges::find(numbers, fd));
}

void SocketTable::remove(OpenSocket& socket) {
  while (!socket.listed_descriptors.empty()) remove_descriptor(socket.listed_descriptors.front());
  by_inode_.erase(socket.inode());
}

}  // namespace librds
