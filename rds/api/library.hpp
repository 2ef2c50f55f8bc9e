// All of librds in one process. It starts with the first socket, and lets messages drain when the
// process exits. It starts again in a forked child, and after the program has closed its
// descriptors.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "rds/client/client.hpp"

namespace librds {

struct UnboundSocket;

class Library final : public Client {
 public:
  // Guards everything but a Shortcut. All the other calls need it.
  static LaneLock& mutex() { return mutex_; }
  // Null before the first socket.
  static Library* current() { return current_; }
  // Fails if a setting is bad.
  static Result<Library*> get();
  // Abandons the current library if the program has closed its descriptors. It makes system calls,
  // so it is not for a message's path.
  static void check_descriptors();
  // For pthread_atfork.
  static void prepare_to_fork();
  static void handle_fork_in_child();
  // Looks for the socket in the libraries that a fork or a bulk close has abandoned. Null if none
  // has it.
  static const OpenSocket* find_in_ancestors(std::uint64_t inode);
  // Ends every node and socket without lingering.
  static void reset();

  Result<int> open_socket(int flags);
  // For a descriptor that the table does not list: a duplicate, or one from another process.
  Result<OpenSocket*> identify(int fd);

  // Waits until every socket's messages are acknowledged, or it has lingered long enough.
  void wait_for_acks();
  // Calls `wait_for_acks`, and then gives up the addresses that this process hosts.
  void drain();

 private:
  void pause_while_draining();
  bool outlives_process(const Socket& socket);

  explicit Library(std::unique_ptr<Lane> started);
  ~Library() override;

  static void handle_bulk_close();
  Result<SocketRef> add_socket(Descriptor::Pair& pair);
  Result<OpenSocket*> replace_unbound(int fd, const UnboundSocket& original,
                                      const std::vector<int>& numbers);

  static inline constinit LaneLock mutex_;
  static inline Library* current_ = nullptr;
  // The library that was abandoned last, at a fork or a bulk close. It is never destroyed, and only
  // its table of sockets is read.
  static inline const Library* parent_ = nullptr;

  const Library* own_parent_ = parent_;
  Watch lifeline_watch_;
};

}  // namespace librds
