// Opening, duplicating and closing sockets.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rds/api/calls.hpp"
#include "rds/api/inheritance.hpp"
#include "rds/base/allocation.hpp"

namespace librds {
namespace {

// A signal ends the wait, and the messages linger on in the background.
void wait_until_closed(OpenSocket& socket) {
  Lane& lane = socket.client().lane();
  lane.flush();
  const Binding* binding = socket.binding();
  if (binding == nullptr || binding->has_finished()) return;
  // The wait has a limit, because the host may have been stopped.
  const Duration limit = std::chrono::milliseconds(socket.options.port.linger_ms) +
                         std::chrono::seconds(binding->has_host() ? 5 : 0);
  Waiter waiter(lane, limit, binding->is_hosted_here(), Cancellable::kNo);
  for (;;) {
    const std::shared_ptr<DescriptorState> state = socket.descriptor().state();
    const std::uint32_t seen = state->changes.count();
    if (binding->has_finished()) return;
    const Waiter::Outcome outcome =
        waiter.wait(state->changes, seen, ChangeSignal::Sleepers::kOthers, socket.alarm());
    // With a transfer the device may still be using the caller's memory.
    if (outcome == Waiter::Outcome::kTimedOut || lane.is_abandoned()) return;
    if (outcome == Waiter::Outcome::kInterrupted && !socket.has_made_transfers) return;
  }
}

// Closing without a linger cancels what a flush leaves behind. No errand can begin for as long as
// the caller then keeps the lock.
void settle_unless_lingering(int fd) {
  Library* library = Library::current();
  if (library == nullptr) return;
  const OpenSocket* socket = library->table().find(fd);
  if (socket == nullptr) {
    const Result<std::uint64_t> inode = socket_inode(fd);
    if (inode.ok()) socket = library->table().find_by_inode(*inode);
  }
  if (socket == nullptr || socket->options.port.linger_ms > 0) return;
  const Lane::Settled settled(library->lane());
}

}  // namespace

Result<int> open_socket(int domain, int type, int protocol) {
  constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
  constexpr int kTypeBits = 0xf;
  if ((type & ~(kFlags | kTypeBits)) != 0) return Status(EINVAL, "the type has an unknown flag");
  if (domain != AF_RDS) return Status(EAFNOSUPPORT, "the domain has to be AF_RDS");
  if ((type & kTypeBits) > SOCK_PACKET) return Status(EINVAL, "the type is no socket type");
  if ((type & kTypeBits) != SOCK_SEQPACKET || protocol != 0) {
    return Status(ESOCKTNOSUPPORT, "the type has to be SOCK_SEQPACKET, and the protocol 0");
  }
  const std::lock_guard lock(Library::mutex());
  Library::check_descriptors();
  const Result<Library*> library = Library::get();
  if (!library.ok()) return library.status();
  return (*library)->open_socket(type & kFlags);
}

Status close_socket(int fd) {
  std::unique_lock lock(Library::mutex());
  settle_unless_lingering(fd);
  Library::check_descriptors();
  Library* library = Library::current();
  const Result<std::uint64_t> inode = socket_inode(fd);
  const SocketRef socket =
      library != nullptr && inode.ok() ? library->table().find_by_inode(*inode) : nullptr;
  if (library != nullptr) library->table().remove_descriptor(fd);
  unlist_descriptor(fd);
  if (!socket && inode.ok()) attach::drop_inherited_socket(*inode);
  if (!socket) lock.unlock();
  if (::close(fd) != 0) return system_failure("cannot close the descriptor");
  if (!socket) return {};

  library->lane().update_time();
  // Without a linger, closing would cancel what is still batched.
  library->lane().flush();
  // Once the node has gone, the hidden end is closed, and cannot tell whether there are other
  // holders.
  const bool has_failed = socket->descriptor().our_end() < 0;
  if (has_failed ? !socket->listed_descriptors.empty() : socket->descriptor().has_holders()) {
    return {};
  }
  socket->close();
  wait_until_closed(*socket);
  return {};
}

Result<int> control_file(int fd, int command, void* argument) {
  if (command != F_DUPFD && command != F_DUPFD_CLOEXEC) {
    const long result = ::syscall(SYS_fcntl, fd, command, argument);
    if (result < 0) return system_failure("fcntl failed");
    return static_cast<int>(result);
  }
  Call call(fd);
  if (!call && call.failure().code() != ENOTSOCK) return call.failure();
  const auto copy = static_cast<int>(::syscall(SYS_fcntl, fd, command, argument));
  if (copy < 0) return system_failure("cannot duplicate the descriptor");
  if (call && !call.socket().is_closed()) {
    // A duplicate works without being listed, only more slowly.
    static_cast<void>(try_allocating(
        [&] { call.socket().client().table().add_descriptor(copy, call.socket()); }));
  }
  return copy;
}

}  // namespace librds
