#include "rds/api/library.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "rds/api/adoption.hpp"
#include "rds/api/configuration.hpp"
#include "rds/api/inheritance.hpp"
#include "rds/api/unbound_note.hpp"
#include "rds/base/allocation.hpp"
#include "rds/client/shortcut_table.hpp"
#include "rds/core/node.hpp"
#include "rds/core/socket.hpp"
#include "rds/host/host.hpp"
#include "rds/io/clock.hpp"
#include "rds/io/process.hpp"
#include "rds/io/unforked_memory.hpp"
#include "transport/transports.hpp"

namespace librds {
namespace {

using namespace std::chrono_literals;

constexpr Duration kDrainPoll = 200us;
// Another thread may have been stopped inside the library.
constexpr Duration kPatienceForLockAtExit = 500ms;
// Other processes may never stop sending, and their messages wait for the next host.
constexpr Duration kPatienceForOthersAtExit = 1s;

// This runs at load time, because a handler that is registered during another thread's fork misses
// that fork.
// It runs early, so that the program's own fork handlers can still use their sockets.
__attribute__((constructor(101))) void prepare_for_forks() {
  ::pthread_atfork(
      Library::prepare_to_fork, [] { Library::mutex().unlock_in_parent(); },
      Library::handle_fork_in_child);
}

// Runs the step with the lock, if the library has started and the lock can be had.
void run_at_exit(void (*step)(Library&)) {
  // exit() may come from a signal handler that interrupted this very thread inside the library.
  if (LaneLock::is_held_here()) return;
  const Uncancellable uncancellable;
  std::unique_lock lock(Library::mutex(), std::try_to_lock);
  for (const Time end = clock_now() + kPatienceForLockAtExit; !lock && clock_now() < end;) {
    std::this_thread::yield();
    static_cast<void>(lock.try_lock());
  }
  if (!lock) return;
  Library::check_descriptors();
  if (Library* library = Library::current()) step(*library);
}

// A destructor function runs after the application's own exit handlers, which may still send.
__attribute__((destructor)) void drain_at_exit() {
  run_at_exit([](Library& library) {
    library.drain();
    // Valgrind reports the memory of a thread that is still running as possibly lost.
    if (runs_under_valgrind()) library.lane().stop_background();
  });
}

void wait_for_acks_before_tls_ends() {
  run_at_exit([](Library& library) { library.wait_for_acks(); });
}

// The nodes' sockets include those of attached processes, and closed ones that still linger.
void for_each_undrained(const Context& context, auto visit) {
  for (const auto& [address, node] : context.nodes()) {
    for (const auto& [id, socket] : node->sockets()) {
      if (!socket->is_drained()) visit(*socket);
    }
  }
}

// The descriptor, and its duplicates. `inherited` may be null.
std::vector<int> descriptors_like(int fd, std::uint64_t inode, const OpenSocket* inherited) {
  std::vector<int> found{fd};
  const auto consider = [&](int other) {
    const Result<std::uint64_t> others = socket_inode(other);
    if (others.ok() && *others == inode && std::ranges::count(found, other) == 0) {
      found.push_back(other);
    }
  };
  // The program may have made some with a plain dup, which no table lists.
  for (int other = 0; other < FD_SETSIZE; ++other) consider(other);
  if (inherited != nullptr) std::ranges::for_each(inherited->listed_descriptors, consider);
  for (int other = 0; (other = next_untabled_descriptor(other, INT_MAX)) >= 0; ++other) {
    consider(other);
  }
  return found;
}

}  // namespace

Result<Library*> Library::get() {
  if (current_ != nullptr) return current_;
  check_descriptors();
  Result<Settings> settings = read_configured_settings();
  if (!settings.ok()) return settings.status();
  call_before_tls_ends(wait_for_acks_before_tls_ends);
  Result<std::unique_ptr<Lane>> lane = Lane::start(std::move(*settings), mutex_, handle_bulk_close);
  if (!lane.ok()) return lane.status();
  return current_ = new Library(std::move(*lane));
}

Library::Library(std::unique_ptr<Lane> started)
    : Client(std::move(started), attach::release_children),
      lifeline_watch_(lane().reactor(), [this](std::uint32_t) {
        lifeline_watch_.stop();
        attach::settle_inheritance();
      }) {
  if (parent_ != nullptr) inherit_attach_group(*parent_);
  const int lifeline = attach::parents_lifeline();
  if (lifeline >= 0) static_cast<void>(lifeline_watch_.start(lifeline, 0));
}

void Library::check_descriptors() {
  if (current_ != nullptr) return current_->lane().check_descriptors();
  // A forked child inherits descriptors of librds before it has a library of its own.
  if (attach::parents_lifeline() >= 0 && library_descriptors_were_closed()) {
    abandon_library_descriptors();
  }
}

void Library::handle_bulk_close() {
  if (current_ == nullptr) return;
  for (const auto& [inode, socket] : current_->table().sockets()) {
    const Binding* binding = socket->binding();
    socket->was_hosted_before_bulk_close |= binding != nullptr && binding->is_hosted_here();
    socket->notify(ChangeSignal::Sleepers::kAll);
  }
  ShortcutTable::abandon();
  pass_on_tls_settings();
  parent_ = std::exchange(current_, nullptr);
}

void Library::prepare_to_fork() {
  mutex_.lock_for_fork();
  if (LaneLock::fork_has_interrupted_call()) return;
  const int saved = errno;
  const Uncancellable uncancellable;
  check_descriptors();
  attach::prepare_inheritance(current_);
  errno = saved;
}

void Library::handle_fork_in_child() {
  const int saved = errno;
  const Uncancellable uncancellable;
  if (LaneLock::fork_has_interrupted_call()) {
    abandon_library_descriptors();
  } else {
    attach::receive_inheritance(current_);
  }
  ShortcutTable::abandon();
  if (current_ != nullptr) parent_ = std::exchange(current_, nullptr);
  if (LaneLock::fork_has_interrupted_call()) {
    UnforkedMemory::replace_all_in_child();
    Waiter::interrupt_in_child();
  }
  Binding::is_locked_here = false;
  mutex_.unlock_in_child();
  attach::start_watching_lifeline();
  errno = saved;
}

void Library::reset() { delete std::exchange(current_, nullptr); }

Library::~Library() {
  while (!table().sockets().empty()) {
    const SocketRef socket = table().sockets().begin()->second;
    for (int fd = 0; (fd = SocketTable::any_descriptor_of(*socket)) >= 0; ::close(fd)) {
      table().remove_descriptor(fd);
    }
    socket->close();
  }
}

Result<SocketRef> Library::add_socket(Descriptor::Pair& pair) {
  const Result<std::uint64_t> inode = socket_inode(pair.their_end.get());
  if (!inode.ok()) return inode.status();
  SocketRef socket = new OpenSocket(*this, std::move(pair.descriptor), *inode);
  if (Status watched = socket->watch_holders(); !watched.ok()) return watched;
  table().add(*socket);
  return socket;
}

Result<int> Library::open_socket(int flags) {
  Result<Descriptor::Pair> pair = Descriptor::open(flags & SOCK_NONBLOCK);
  const Result<SocketRef> added = pair.ok() ? add_socket(*pair) : pair.status();
  if (!added.ok()) return added.status();
  const SocketRef& socket = *added;
  write_unbound_note(pair->their_end.get(), *socket);
  const int fd = pair->their_end.give_to_program((flags & SOCK_CLOEXEC) != 0);
  if (try_allocating([&] { table().add_descriptor(fd, *socket); })) return fd;
  ::syscall(SYS_close, fd);
  socket->close();
  return no_memory();
}

const OpenSocket* Library::find_in_ancestors(std::uint64_t inode) {
  for (const Library* ancestor = parent_; ancestor != nullptr; ancestor = ancestor->own_parent_) {
    if (const OpenSocket* socket = ancestor->table().find_by_inode(inode)) return socket;
  }
  return nullptr;
}

// An unbound socket has no host through which two processes could share it, so this one gets a copy
// under the same numbers.
Result<OpenSocket*> Library::replace_unbound(int fd, const UnboundSocket& original,
                                             const std::vector<int>& numbers) {
  Result<Descriptor::Pair> pair = no_memory();
  Status entered = run_in_namespace_of(fd, [&] {
    pair = or_no_memory([&] { return Descriptor::open(is_nonblocking(fd) ? SOCK_NONBLOCK : 0); });
  });
  if (!entered.ok()) return entered;
  const Result<SocketRef> added = pair.ok() ? add_socket(*pair) : pair.status();
  if (!added.ok()) return added.status();
  const SocketRef& socket = *added;
  socket->options = original.options;
  socket->descriptor().state()->has_exact_pollout = original.has_exact_pollout ? 1 : 0;
  socket->descriptor().state()->gives_every_edge = original.gives_every_edge ? 1 : 0;
  write_unbound_note(pair->their_end.get(), *socket);
  for (const int number : numbers) {
    const bool closes_on_exec = (::syscall(SYS_fcntl, number, F_GETFD) & FD_CLOEXEC) != 0;
    if (::syscall(SYS_dup3, pair->their_end.get(), number, closes_on_exec ? O_CLOEXEC : 0) < 0) {
      return system_failure("cannot take over the inherited socket");
    }
    table().add_descriptor(number, *socket);
  }
  return socket.get();
}

Result<OpenSocket*> Library::identify(int fd) {
  const Result<std::uint64_t> inode = socket_inode(fd);
  if (!inode.ok()) return inode.status();
  if (OpenSocket* duplicate = table().find_by_inode(*inode)) {
    if (is_listed_descriptor(fd)) table().add_descriptor(fd, *duplicate);
    return duplicate;
  }
  const OpenSocket* inherited = find_in_ancestors(*inode);
  // The socket may have been bound since the fork, and then its hidden end has a name.
  if (Descriptor::name_at_other_end(fd).empty()) {
    std::optional<UnboundSocket> original = read_unbound_note(fd);
    if (inherited != nullptr) {
      if (!original) original.emplace();
      original->options = inherited->options;
    }
    if (original && !original->options.local) {
      return replace_unbound(fd, *original, descriptors_like(fd, *inode, inherited));
    }
  }
  return attach::adopt(*this, fd, *inode, inherited);
}

void Library::pause_while_draining() {
  {
    const Unlocked unlocked(mutex_);
    std::this_thread::sleep_for(kDrainPoll);
  }
  lane().step();
}

bool Library::outlives_process(const Socket& socket) {
  const attach::Host* host = existing_host();
  const attach::Channel* channel =
      host != nullptr ? host->find_channel(socket.label.inode) : nullptr;
  return channel != nullptr && channel->has_sessions() && !socket.is_closed();
}

void Library::wait_for_acks() {
  Context& context = lane().context();
  const Lane::Settled settled(lane());
  lane().step();
  const Time start = context.now();
  const auto lingers = [&](const PortOptions& options) {
    return context.now() - start < std::chrono::milliseconds(options.linger_ms);
  };
  // This wait allocates nothing, so that messages drain even when memory has run out.
  const auto for_each_attached = [&](auto visit) {
    for (const auto& [inode, socket] : table().sockets()) {
      if (socket->port() != nullptr && !socket->binding()->is_hosted_here()) visit(*socket);
    }
  };
  for_each_attached([](OpenSocket& socket) { socket.binding()->request_acks(); });
  for_each_undrained(context, [](Socket& socket) {
    static_cast<void>(try_allocating([&] { socket.request_acks(); }));
  });
  while (!lane().is_abandoned()) {
    static_cast<void>(try_allocating([&] { context.volunteer_acks(); }));
    lane().flush();
    bool waits = false;
    for_each_attached([&](const OpenSocket& socket) {
      waits |= !socket.binding()->is_drained() && lingers(socket.options.port);
    });
    for_each_undrained(context, [&](const Socket& socket) {
      waits |= lingers(socket.options()) &&
               (!outlives_process(socket) || context.now() - start < kPatienceForOthersAtExit);
    });
    if (!waits) break;
    pause_while_draining();
  }
}

void Library::drain() {
  wait_for_acks();
  Context& context = lane().context();
  for (const Time end = clock_now() + kPatienceForOthersAtExit;
       existing_host() != nullptr && !lane().is_abandoned() && !host().wind_down() &&
       clock_now() < end;) {
    lane().flush();
    pause_while_draining();
  }
  for_each_undrained(context, [&](const Socket& socket) {
    if (socket.options().linger_ms == 0 || outlives_process(socket)) return;
    context.log().warning("exiting with ", socket.queued().messages, " messages from ",
                          socket.local(),
                          " unacknowledged; SO_LINGER or RDS_LINGER_MS gives them longer");
  });
}

}  // namespace librds
