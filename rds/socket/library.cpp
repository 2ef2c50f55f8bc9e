#include "rds/socket/library.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "rds/attach/client.hpp"
#include "rds/attach/host.hpp"
#include "rds/core/node.hpp"
#include "rds/core/socket.hpp"
#include "rds/engine/clock.hpp"

namespace librds {
namespace {

using namespace std::chrono_literals;

constexpr Duration kDrainPoll = 200us;
// Another thread may have been stopped inside the library.
constexpr Duration kPatienceForLockAtExit = 500ms;

// A destructor function runs after the application's own exit handlers, which may still send.
__attribute__((destructor)) void drain_at_exit() {
  // exit() may come from a signal handler that interrupted this very thread inside the library.
  if (EngineLock::is_held_here()) return;
  const Uncancellable uncancellable;
  std::unique_lock lock(Library::mutex(), std::try_to_lock);
  for (const Time end = clock_now() + kPatienceForLockAtExit; !lock && clock_now() < end;) {
    std::this_thread::yield();
    static_cast<void>(lock.try_lock());
  }
  if (!lock || Library::current() == nullptr) return;
  try {
    Library::current()->drain();
  } catch (const std::bad_alloc&) {
    return;
  }
}

// The descriptor, and its listed duplicates.
std::vector<int> descriptors_like(int fd, std::uint64_t inode) {
  std::vector<int> found{fd};
  for (int other = 0; (other = next_listed_descriptor(other, INT_MAX)) >= 0; ++other) {
    const Result<std::uint64_t> other_inode = socket_inode(other);
    if (other != fd && other_inode.ok() && *other_inode == inode) found.push_back(other);
  }
  return found;
}

}  // namespace

Result<Library*> Library::get() {
  if (current_ != nullptr) return current_;
  Result<Settings> settings = read_settings();
  if (!settings.ok()) return settings.status();
  Result<std::unique_ptr<Engine>> engine = Engine::start(std::move(*settings), mutex_);
  if (!engine.ok()) return engine.status();
  [[maybe_unused]] static const int registered =
      ::pthread_atfork([] { mutex_.lock(); }, [] { mutex_.unlock(); }, handle_fork_in_child);
  return current_ = new Library(std::move(*engine));
}

Library::Library(std::unique_ptr<Engine> engine) : engine_(std::move(engine)) {}

attach::Host& Library::host() {
  if (!host_) host_ = std::make_unique<attach::Host>(*this);
  return *host_;
}

void Library::handle_fork_in_child() {
  close_descriptors_after_fork();
  if (current_ != nullptr) parent_ = std::exchange(current_, nullptr);
  mutex_.unlock_in_child();
}

void Library::reset() { delete std::exchange(current_, nullptr); }

Library::~Library() {
  while (!table_.sockets().empty()) {
    const SocketRef socket = table_.sockets().begin()->second;
    for (int fd = 0; (fd = table_.any_descriptor_of(*socket)) >= 0; ::close(fd)) {
      table_.remove_descriptor(fd);
    }
    socket->close();
  }
}

Result<Descriptor::Pair> Library::open_pair(int flags, SocketRef& socket) {
  Result<Descriptor::Pair> pair = Descriptor::open(flags);
  if (!pair.ok()) return pair;
  const Result<std::uint64_t> inode = socket_inode(pair->their_end.get());
  if (!inode.ok()) return inode.status();
  socket = new OpenSocket(*this, std::move(pair->descriptor), *inode);
  if (Status watched = socket->watch_holders(); !watched.ok()) return watched;
  table_.add(*socket);
  return pair;
}

Result<int> Library::open_socket(int flags) {
  SocketRef socket;
  Result<Descriptor::Pair> pair = open_pair(flags, socket);
  if (!pair.ok()) return pair.status();
  table_.add_descriptor(pair->their_end.get(), *socket);
  return pair->their_end.release();
}

const OpenSocket* Library::find_in_ancestors(std::uint64_t inode) {
  for (const Library* ancestor = parent_; ancestor != nullptr; ancestor = ancestor->own_parent_) {
    if (const OpenSocket* socket = ancestor->table_.find_by_inode(inode)) return socket;
  }
  return nullptr;
}

// An unbound socket has no host through which two processes could share it, so the child gets a
// copy under the same numbers.
Result<OpenSocket*> Library::replace_unbound(int fd, std::uint64_t inode,
                                             const SocketOptions& options) {
  SocketRef socket;
  const Result<Descriptor::Pair> pair = open_pair(is_nonblocking(fd) ? SOCK_NONBLOCK : 0, socket);
  if (!pair.ok()) return pair.status();
  socket->options = options;
  for (const int number : descriptors_like(fd, inode)) {
    const bool closes_on_exec = (::syscall(SYS_fcntl, number, F_GETFD) & FD_CLOEXEC) != 0;
    if (::syscall(SYS_dup3, pair->their_end.get(), number, closes_on_exec ? O_CLOEXEC : 0) < 0) {
      return system_failure("cannot take over the inherited socket");
    }
    table_.add_descriptor(number, *socket);
  }
  return socket.get();
}

Result<OpenSocket*> Library::identify(int fd) {
  const Result<std::uint64_t> inode = socket_inode(fd);
  if (!inode.ok()) return inode.status();
  if (OpenSocket* duplicate = table_.find_by_inode(*inode)) {
    if (is_listed_descriptor(fd)) table_.add_descriptor(fd, *duplicate);
    return duplicate;
  }
  const OpenSocket* inherited = find_in_ancestors(*inode);
  // It may have been bound since the fork.
  if (inherited != nullptr && !inherited->options.local &&
      Descriptor::name_at_other_end(fd).empty())
    return replace_unbound(fd, *inode, inherited->options);
  return attach::adopt(*this, fd, *inode, inherited != nullptr ? &inherited->options : nullptr);
}

void Library::drain() {
  Context& context = engine_->context();
  engine_->step();
  const Time start = context.now();
  const auto lingers = [&](const PortOptions& options) {
    return context.now() - start < std::chrono::milliseconds(options.linger_ms);
  };
  std::vector<SocketRef> attached;
  for (const auto& [inode, socket] : table_.sockets()) {
    if (socket->port() != nullptr && !socket->binding()->is_hosted_here())
      attached.push_back(socket);
  }
  for (const SocketRef& socket : attached) socket->binding()->request_acks();

  // The nodes' sockets include those of attached processes, and closed ones that still linger.
  const auto for_each_undrained = [&](auto visit) {
    for (const auto& [address, node] : context.nodes()) {
      for (const auto& [id, socket] : node->sockets()) {
        if (!socket->is_drained()) visit(*socket);
      }
    }
  };
  for_each_undrained([](Socket& socket) { socket.request_acks(); });
  for (;;) {
    context.volunteer_acks();
    engine_->flush();
    bool waits = std::ranges::any_of(attached, [&](const SocketRef& socket) {
      return !socket->binding()->is_drained() && lingers(socket->options.port);
    });
    for_each_undrained([&](const Socket& socket) { waits |= lingers(socket.options()); });
    if (!waits) break;
    {
      const Unlocked unlocked(mutex_);
      std::this_thread::sleep_for(kDrainPoll);
    }
    engine_->step();
  }
  for_each_undrained([&](const Socket& socket) {
    if (socket.options().linger_ms == 0) return;
    context.log().warning("exiting with ", socket.queued().messages, " messages from ",
                          socket.local(),
                          " unacknowledged; SO_LINGER or RDS_LINGER_MS gives them longer");
  });
}

}  // namespace librds
