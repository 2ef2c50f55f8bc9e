#include "rds/api/inheritance.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <thread>

#include "rds/api/library.hpp"
#include "rds/base/allocation.hpp"
#include "rds/client/mailbox_port.hpp"
#include "rds/host/host.hpp"
#include "rds/io/process.hpp"
#include "rds/io/signals.hpp"

// NOLINTNEXTLINE(*-reserved-identifier,readability-identifier-naming): the sanitizer's own name.
extern "C" [[gnu::weak]] void __tsan_init();

namespace librds::attach {
namespace {

constexpr timespec kTimeBetweenLooksAtLifeline{0, 500'000'000};

struct Inheritance {
  std::map<std::uint64_t, BoundSocket> sockets;  // By inode.
  std::map<NodeKey, PassedDescriptors> deeds;
  bool watches_with_thread = true;
  UniqueFd parents_lifeline;
  std::array<UniqueFd, 2> own_lifeline;  // The end that children watch, and the one that they lack.
};

// It is never destroyed, because a thread may watch it while the process exits.
Inheritance* inheritance = nullptr;

MailboxPort* mailbox_port_of(const OpenSocket& socket) {
  Binding* binding = socket.binding();
  if (binding == nullptr || !binding->has_mailbox()) return nullptr;
  auto* port = static_cast<MailboxPort*>(binding);
  return port->has_failed() ? nullptr : port;
}

// A mailbox takes a descriptor, and the program has to keep room of its own. A socket that gets
// none now gets one when the child first uses it, if this process is still there.
void share_hosted_sockets(Library& library) {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  std::uint64_t in_use = 0;
  for (const auto& [inode, socket] : library.table().sockets()) {
    in_use += mailbox_port_of(*socket) != nullptr ? 3 : 2;
  }
  library.lane().update_time();
  for (const auto& [inode, socket] : library.table().sockets()) {
    if (socket->port() == nullptr || socket->binding()->has_mailbox() ||
        !library.host().hosts(socket->port()->local().address)) {
      continue;
    }
    if (++in_use > files.rlim_cur / 4 * 3 || !socket->share(socket->port()->local().address).ok())
      break;
  }
  library.lane().flush();
}

void drop_unused_deeds() {
  std::erase_if(inheritance->deeds, [](const auto& deeds) {
    return std::ranges::none_of(inheritance->sockets, [&](const auto& socket) {
      return socket.second.local.address == deeds.first.second;
    });
  });
}

// The parent's objects are never used again, so their descriptors can be moved.
void collect_from(Library& parents) {
  for (const auto& [inode, socket] : parents.table().sockets()) {
    MailboxPort* port = mailbox_port_of(*socket);
    if (port == nullptr || socket->listed_descriptors.empty()) continue;
    inheritance->sockets[inode] = {port->local(), port->transport(),
                                   std::move(port->mailbox()->file()),
                                   std::move(socket->descriptor().our_end_for_child())};
  }
  for (const auto& [node, link] : parents.links().all()) {
    if (link->deeds()) inheritance->deeds[node] = std::move(link->deeds()->files());
  }
}

// -1 if this process does not seem to hold the socket. `low` is filled when it is first needed.
int find_descriptor(std::uint64_t inode, std::map<std::uint64_t, int>& low) {
  const OpenSocket* parents = Library::find_in_ancestors(inode);
  const int inherited = parents != nullptr ? SocketTable::any_descriptor_of(*parents) : -1;
  if (inherited >= 0) return inherited;
  // The child may have moved the descriptor with dup2.
  if (low.try_emplace(0, -1).second) {
    for (int fd = 0; fd < FD_SETSIZE; ++fd) {
      if (const Result<std::uint64_t> found = socket_inode(fd); found.ok()) low.emplace(*found, fd);
    }
  }
  const auto found = low.find(inode);
  return found != low.end() ? found->second : -1;
}

// Runs on a thread of its own until the child has a library, whose background thread takes over.
void watch_lifeline() {
  ::pthread_setname_np(::pthread_self(), "librds");
  const std::lock_guard lock(Library::mutex());
  while (Library::current() == nullptr && parents_lifeline() >= 0 && !is_last_thread()) {
    pollfd state{parents_lifeline(), 0, 0};
    {
      const Unlocked unlocked(Library::mutex());
      timespec wait = kTimeBetweenLooksAtLifeline;
      if (::syscall(SYS_ppoll, &state, 1, &wait, nullptr, 0) < 0 && errno != EINTR) return;
    }
    if (state.revents == 0 || Library::current() != nullptr) continue;
    Library::check_descriptors();
    settle_inheritance();
  }
}

}  // namespace

void prepare_inheritance(Library* library) {
  static_cast<void>(try_allocating([&] {
    if (library != nullptr && library->lane().hosts_network()) share_hosted_sockets(*library);
    const bool has_sockets = (library != nullptr && !library->links().all().empty()) ||
                             (inheritance != nullptr && !inheritance->sockets.empty());
    if (!has_sockets) return;
    if (inheritance == nullptr) inheritance = new Inheritance;
    if (library != nullptr)
      inheritance->watches_with_thread = library->lane().settings().watch_parent;
    if (inheritance->own_lifeline[0]) return;
    const StandardNumbersReserved reserved;
    if (std::array<int, 2> ends{}; ::pipe2(ends.data(), O_CLOEXEC) == 0) {
      inheritance->own_lifeline = {UniqueFd(ends[0]), UniqueFd(ends[1])};
    }
  }));
}

void receive_inheritance(Library* parents) {
  std::vector<std::pair<UniqueFd*, int>> kept;
  const bool has_memory =
      inheritance != nullptr && try_allocating([&] {
        if (parents != nullptr) collect_from(*parents);
        drop_unused_deeds();
        kept.reserve(2 * (inheritance->sockets.size() + inheritance->deeds.size()) + 1);
      });
  if (has_memory && !inheritance->sockets.empty()) {
    const auto keep = [&](UniqueFd& owner) { kept.emplace_back(&owner, owner.release()); };
    for (auto& [inode, socket] : inheritance->sockets) {
      keep(socket.mailbox);
      keep(socket.hidden_end);
    }
    for (auto& [node, files] : inheritance->deeds) std::ranges::for_each(files, keep);
    inheritance->parents_lifeline = std::move(inheritance->own_lifeline[0]);
    keep(inheritance->parents_lifeline);
  }
  abandon_library_descriptors();
  for (const auto& [owner, fd] : kept) *owner = UniqueFd(fd);
}

void start_watching_lifeline() {
  // ThreadSanitizer ends a forked child that starts a thread, and most children only call exec.
  if (parents_lifeline() < 0 || !inheritance->watches_with_thread || __tsan_init != nullptr) return;
  const BlockedSignals inherited_by_thread;
  try {
    std::thread([mask = inherited_by_thread.mask_before()] {
      watch_lifeline();
      // If it is the last thread, the exit handlers run on it.
      if (is_last_thread()) ::pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    }).detach();
  } catch (const std::exception&) {
    // The child's first call on each socket still adopts it.
  }
}

std::optional<BoundSocket> take_inherited_socket(std::uint64_t inode) {
  if (inheritance == nullptr) return std::nullopt;
  auto entry = inheritance->sockets.extract(inode);
  // The program may have closed the socket's inherited descriptors in bulk.
  if (!entry || !entry.mapped().mailbox || !entry.mapped().hidden_end) return std::nullopt;
  return std::move(entry.mapped());
}

PassedDescriptors take_inherited_deeds(const NodeKey& node) {
  auto entry = inheritance->deeds.extract(node);
  return entry ? std::move(entry.mapped()) : PassedDescriptors{};
}

void drop_inherited_socket(std::uint64_t inode) {
  if (inheritance != nullptr && inheritance->sockets.erase(inode) > 0) drop_unused_deeds();
}

int parents_lifeline() { return inheritance != nullptr ? inheritance->parents_lifeline.get() : -1; }

void settle_inheritance() {
  if (parents_lifeline() < 0) return;
  inheritance->parents_lifeline.reset();
  std::map<std::uint64_t, int> low_descriptors;
  while (!inheritance->sockets.empty()) {
    const std::uint64_t inode = inheritance->sockets.begin()->first;
    const int hidden_end = inheritance->sockets.begin()->second.hidden_end.get();
    static_cast<void>(try_allocating([&] {
      const bool is_held = hidden_end >= 0 && !has_hung_up(hidden_end);
      const int fd = is_held ? find_descriptor(inode, low_descriptors) : -1;
      const Result<Library*> library = fd >= 0 ? Library::get() : Status(EBADF, "it is closed");
      if (library.ok()) static_cast<void>((*library)->identify(fd));
    }));
    inheritance->sockets.erase(inode);
  }
  inheritance->deeds.clear();
  if (Library::current() != nullptr) Library::current()->lane().ensure_round();
  release_children();
}

void release_children() {
  if (inheritance != nullptr) inheritance->own_lifeline = {};
}

}  // namespace librds::attach
