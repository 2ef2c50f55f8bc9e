// All of librds in one process. It starts with the first socket, starts again in a forked child,
// and lets messages drain when the process exits.
#pragma once

#include <memory>
#include <mutex>

#include "rds/engine/engine.hpp"
#include "rds/socket/socket_table.hpp"

namespace librds {

namespace attach {
class Host;
}

class Library : Pinned {
 public:
  // Guards everything. All the other calls need it.
  static EngineLock& mutex() { return mutex_; }
  // Null before the first socket.
  static Library* current() { return current_; }
  // Fails if a setting is bad.
  static Result<Library*> get();
  // Ends every node and socket without lingering.
  static void reset();

  Engine& engine() { return *engine_; }
  SocketTable& table() { return table_; }
  attach::Host& host();

  Result<int> open_socket(int flags);
  // For a descriptor that the table does not list: a duplicate, or one from another process.
  Result<OpenSocket*> identify(int fd);

  // Waits until every socket's messages are acknowledged, or it has lingered long enough.
  void drain();

 private:
  explicit Library(std::unique_ptr<Engine> engine);
  ~Library();

  static void handle_fork_in_child();
  static const OpenSocket* find_in_ancestors(std::uint64_t inode);
  Result<Descriptor::Pair> open_pair(int flags, SocketRef& socket);
  Result<OpenSocket*> replace_unbound(int fd, std::uint64_t inode, const SocketOptions& options);

  static inline constinit EngineLock mutex_;
  static inline Library* current_ = nullptr;
  // The parent's library at the fork. It is never destroyed, and only its options are read.
  static inline const Library* parent_ = nullptr;

  const Library* own_parent_ = parent_;
  std::unique_ptr<Engine> engine_;
  SocketTable table_;
  std::unique_ptr<attach::Host> host_;
};

}  // namespace librds
